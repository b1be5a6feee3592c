package formatkit

import (
	"slices"

	"ztfs/formats/model"
)

// Split cuts tensors, in their order, into runs of at most limit bytes. A limit of 0 is none.
func Split(tensors []*model.Tensor, limit int64) (runs [][]*model.Tensor) {
	start, size := 0, int64(0)
	for i, t := range tensors {
		if limit > 0 && size > 0 && t.Size() > limit-size {
			runs, start, size = append(runs, tensors[start:i]), i, 0
		}
		size += t.Size()
	}
	return append(runs, tensors[start:])
}

// Distribute deals the tensors of an edited model out to its count shards, of
// which old gives the former tensors. A tensor stays in the shard of its name,
// or, if it was renamed, in that of its bytes. New ones go to the last.
func Distribute(tensors []*model.Tensor, count int, old func(shard int) []*model.Tensor) [][]*model.Tensor {
	byName, byBytes := map[string]int{}, map[*model.Stored]int{}
	for i := range count {
		for _, t := range old(i) {
			byName[t.Name], byBytes[t.Parts[0].Stored] = i, i
		}
	}
	shards := make([][]*model.Tensor, count)
	for _, t := range tensors {
		i, found := byName[t.Name]
		if !found {
			i, found = byBytes[t.Parts[0].Stored]
		}
		if !found {
			i = count - 1
		}
		shards[i] = append(shards[i], t)
	}
	return shards
}

// Untouched reports whether t is old, a plain tensor as it was read from its container.
func Untouched(old, t *model.Tensor) bool {
	return t.Name == old.Name && t.Plain() && t.Parts[0].Stored == old.Parts[0].Stored &&
		t.DType() == old.DType() && slices.Equal(t.Shape, old.Shape)
}
