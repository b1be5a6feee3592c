package safetensors

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/shardindex"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// updateShards lays out c, an edit of the sharded model old, and returns the files that change.
func updateShards(index *shardindex.Index, old, c *model.Container, block int64) ([]model.Output, error) {
	if len(c.Tensors) == 0 {
		return nil, errors.New("an index cannot describe a model without tensors; write a single file with --output")
	}
	shards := editShards(index.Shards, old.Metadata, c)
	untouched := untouchedNames(old.Tensors, c.Tensors)
	var files []model.Output
	for i, shard := range shards {
		before := index.Shards[i]
		// A second copy of a tensor must not outlive the first: loaders read every shard whole.
		stale := slices.ContainsFunc(before.Shadowed, func(name string) bool { return !untouched[name] })
		// Without an index, only the numbers tell that the set is complete, so an empty shard stays.
		// So does one that showed nothing before, since a stale index may go on naming it.
		if len(shard.Tensors) == 0 && len(before.Tensors) > 0 && index.Name != "" {
			files = append(files, model.Output{Name: shard.Name})
		} else if stale || !slices.EqualFunc(before.Tensors, shard.Tensors, formatkit.Untouched) || !before.Metadata.Equal(shard.Metadata) {
			output, err := layOver(shard.Name, shard.Container, before.Tensors, block)
			if block > 0 && len(before.Shadowed) > 0 {
				err = fmt.Errorf("its second copy of tensor %q would have to be removed", before.Shadowed[0])
			}
			if err != nil {
				return nil, formatkit.ShardError(shard.Name, err)
			}
			files = append(files, output)
		}
	}
	text, err := index.Update(shards)
	if text != nil {
		files = append(files, model.Output{Name: index.Name, Data: mmapio.Bytes(text)})
	}
	return files, err
}

// editShards returns the shards as they should be to hold c. One that is left without tensors is to be removed.
func editShards(old []shardindex.Shard, oldMetadata model.Metadata, c *model.Container) []shardindex.Shard {
	dealt := formatkit.Distribute(c.Tensors, len(old), func(i int) []*model.Tensor { return old[i].Tensors })
	before, after := byKey(oldMetadata), byKey(c.Metadata)
	shards := make([]shardindex.Shard, len(old))
	for i, tensors := range dealt {
		shards[i] = shardindex.Shard{Name: old[i].Name, Container: &model.Container{Tensors: tensors, Origin: old[i].Origin}}
		for _, own := range old[i].Metadata {
			edited, kept := after[own.Key]
			if !kept || len(tensors) == 0 {
				continue
			}
			if !edited.Equal(before[own.Key]) {
				own = edited
			}
			shards[i].Metadata = append(shards[i].Metadata, own)
		}
	}
	// New keys, a new order and the keys of removed shards all go to the first.
	if !shardindex.Metadata(shards).Equal(c.Metadata) {
		shards[slices.IndexFunc(shards, func(s shardindex.Shard) bool { return len(s.Tensors) > 0 })].Metadata = c.Metadata
	}
	return shards
}

func byKey(m model.Metadata) map[string]model.Entry {
	entries := make(map[string]model.Entry, len(m))
	for _, entry := range m {
		entries[entry.Key] = entry
	}
	return entries
}

func untouchedNames(old, edited []*model.Tensor) map[string]bool {
	byName := model.ByName(old)
	untouched := make(map[string]bool, len(edited))
	for _, t := range edited {
		untouched[t.Name] = byName[t.Name] != nil && formatkit.Untouched(byName[t.Name], t)
	}
	return untouched
}
