package ztensor

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
)

var shardName = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}$`)

// shard is a file whose blobs a root refers to. Its own manifest, if it has one, is not read.
type shard struct {
	Size   *uint64 `cbor:"size"`
	Digest string  `cbor:"digest"`
	heap   *heap
}

// shardFile finds shard n of model.zt in model-n.zt.
func shardFile(root, name string) string {
	return strings.TrimSuffix(root, path.Ext(root)) + "-" + name + ".zt"
}

func shardFiles(in model.Input) (files []string) {
	r := &reader2{root: newHeap2(in.Name, in.Source), places: map[*heap][]place{}}
	if manifest, err := r.readManifest(); err == nil && manifest.Shards != nil {
		_ = manifest.Shards.named("shard", func(name string, _ item) error { // Reading the root reports the damage.
			files = append(files, shardFile(in.Name, name))
			return nil
		})
	}
	return files
}

func openShards(in model.Input, table item) (map[string]shard, error) {
	if table == nil {
		return nil, nil
	}
	shards := map[string]shard{}
	err := table.named("shard", func(name string, encoded item) error {
		var s shard
		if !shardName.MatchString(name) {
			return damagedManifest(fmt.Errorf("the shard name %.80q is not up to 64 of A-Z a-z 0-9 . _ - with no dot first", name))
		}
		if decoding.Unmarshal(encoded, &s) != nil || s.Size == nil || !digestForm.MatchString(s.Digest) {
			return damagedManifest(fmt.Errorf("shard %q lacks a size or a digest in lower-case hex", name))
		}
		file := shardFile(in.Name, name)
		if err := s.open(in.Folder, file); err != nil {
			return fmt.Errorf("shard %q: %w", file, err)
		}
		shards[name] = s
		return nil
	})
	return shards, err
}

func (s *shard) open(folder model.Folder, file string) error {
	src, err := folder.Open(file)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("it is missing; put it beside the root file")
	case err != nil:
		return err
	case uint64(src.Size()) != *s.Size:
		return fmt.Errorf("its size is %d bytes, but the root expects %d; download or copy it again", src.Size(), *s.Size)
	}
	s.heap = newHeap2(file, src)
	_, err = readFooter(src)
	return err
}

func verifyShards(shards map[string]shard) error {
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(shards)) {
		s := shards[name]
		if err := verifyDigest(s.Digest, s.heap.source); err != nil {
			problems = append(problems, fmt.Errorf("shard %q: %w", s.heap.name, err))
		}
	}
	return errors.Join(problems...)
}
