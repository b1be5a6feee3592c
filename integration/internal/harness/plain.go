package harness

import (
	"path/filepath"
	"sync"
)

// PlainBinary returns the path of a ztfs without the race detector, which multiplies the use of memory.
var PlainBinary = sync.OnceValues(func() (string, error) {
	if !Race() {
		return Binary, nil
	}
	path := filepath.Join(filepath.Dir(Binary), "plain", "ztfs")
	return path, Build(path, false)
})
