package hdf5

import (
	"ztfs/formats/internal/shardindex"
	"ztfs/formats/model"
)

// shardNames implements [model.Format.Shards].
func shardNames(in model.Input) []string {
	names, _ := shardindex.HDF5Shards(in) // Reading reports it.
	return names
}

func readModel(in model.Input) (*model.Container, error) {
	readFile := func(file model.Input) (*model.Container, error) { return read(file, false) }
	names, err := shardindex.HDF5Shards(in)
	if err != nil {
		return nil, err
	}
	if names != nil {
		in.Shards = names
	}
	if in.Shards == nil {
		return readFile(in)
	}
	return shardindex.Reader(readFile)(in)
}
