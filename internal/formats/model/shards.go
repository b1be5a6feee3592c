package model

import (
	"errors"
	"fmt"
	"io/fs"
)

// ShardError names the shard or part that err, from opening or reading it, is about.
func ShardError(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("its shard %q is missing; download or copy it into the same folder", name)
	}
	return fmt.Errorf("its shard %q: %w", name, err)
}
