// Goreader reads a model through the Go API, for the benchmark of interfaces.
//
//	goreader SOURCE VIEW
//
// It prints the XXH3 of each data file in the view's folder, by tensor, as JSON.
package main

import (
	"encoding/json"
	"io"
	"io/fs"
	"log"
	"os"
	"path"
	"strings"

	"github.com/zeebo/xxh3"

	"ztfs"
)

func digests(source, view string) (map[string]uint64, error) {
	model, err := ztfs.Open(source)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	names, err := fs.Glob(model.FS(), path.Join(view, "*.bin"))
	if err != nil {
		return nil, err
	}
	all, buffer := map[string]uint64{}, make([]byte, 1<<20)
	for _, name := range names {
		file, err := model.File(name)
		if err != nil {
			return nil, err
		}
		digest := xxh3.New()
		if _, err := io.CopyBuffer(digest, file, buffer); err != nil {
			return nil, err
		}
		all[strings.TrimSuffix(path.Base(name), ".bin")] = digest.Sum64()
	}
	return all, nil
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: goreader SOURCE VIEW")
	}
	all, err := digests(os.Args[1], os.Args[2])
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(all)
	}
	if err != nil {
		log.Fatal(err)
	}
}
