package shardindex

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// hdf5Index matches the index that Keras writes with max_shard_size, which gives a list of
// files for each group of weights, and that of transformers, which gives a file for each weight.
var hdf5Index = regexp.MustCompile(`(?s)^\s*\{.*"weight_map"\s*:\s*\{\s*"[^"]*"\s*:\s*\[?\s*"[^"]*\.h5"`)

// IsOfHDF5 reports whether head starts an index of HDF5 files. Its names are not those of tensors, so [Detect] refuses it.
func IsOfHDF5(head []byte) bool { return hdf5Index.Match(model.ToUTF8(head)) }

// HDF5Shards returns the files that such an index lists, or none for any other input.
func HDF5Shards(in model.Input) ([]string, error) {
	head, err := mmapio.Head(in.Source, model.HeadSize)
	if err != nil || !IsOfHDF5(head) {
		return nil, err
	}
	_, weights, err := parseFields(in)
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, entry := range weights {
		files, isList := entry.Value.([]any)
		if !isList {
			files = []any{entry.Value}
		}
		for _, file := range files {
			name, _ := file.(string)
			if name == "" {
				return nil, fmt.Errorf("the index names no file for %q; download it again", entry.Key)
			}
			names[path.Clean(name)] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), nil
}
