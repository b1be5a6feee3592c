package pytorch

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/internal/ranks"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// RanksFormat is the row for the files of all ranks together, each of which has DTensors or ShardedTensors.
var RanksFormat = ranks.Format("pytorch-ranks", func(in model.Input) (ranks.File, error) {
	checkpoints, err := load(in)
	if err != nil {
		return ranks.File{}, err
	}
	w := newWalker(in.Cache, checkpoints...)
	c, err := w.finish(formatName)
	return ranks.File{Container: c, Shares: w.shares}, err
})

// incompleteness says why the file that was walked is only a part of its model, if it is.
func (w *walker) incompleteness() []string {
	if len(w.partial) > 0 {
		return []string{fmt.Sprintf("this file has only one rank's share of %s; "+
			"name the folder that has the files of all ranks", printable.Some(w.partial))}
	}
	if w.Metadata.Get("ds_version") == nil {
		return nil
	}
	// Under ZeRO-3 the weights have no elements. At any stage, the optimizer has a flat share of them.
	isEmpty := func(t *model.Tensor) bool { return t.Size() == 0 && strings.HasPrefix(t.Name, "module.") }
	if slices.ContainsFunc(w.Tensors, isEmpty) || w.Metadata.Get("optimizer_state_dict.partition_count") != nil {
		return []string{"it is one rank's part of a DeepSpeed ZeRO checkpoint, which ztfs does not join; " +
			"run `python zero_to_fp32.py . OUT` in the folder where DeepSpeed saved that script, and name OUT"}
	}
	if parts, _ := w.Metadata.Get("mp_world_size").(int64); parts > 1 {
		return []string{fmt.Sprintf("it is one of %d model-parallel ranks of a DeepSpeed checkpoint; "+
			"join them with the program that saved them", parts)}
	}
	return nil
}

// walkShare shows the local part of a DTensor or a ShardedTensor, and reports whether args rebuild one.
func (w *walker) walkShare(name string, args pickle.Tuple) bool {
	class, _ := at(args, 1).(pickle.Global)
	if !strings.HasPrefix(string(class), "torch.distributed.") {
		return false
	}
	wrapper := sequence(at(args, 2)) // class, dtype, shape of the whole
	shape, _ := integers(at(wrapper, 2))
	missing, _ := convert.Elements(append(slices.Clone(shape), elementNamed(lastName(at(wrapper, 1))).size))
	add := func(localName string, local any, share ranks.Share) {
		share.Name, share.Shape = name, shape
		before := len(w.Tensors)
		w.walk(localName, local)
		for _, t := range w.Tensors[before:] {
			w.shares[t] = share
			if share.Err == nil {
				missing -= t.Size()
			}
		}
	}
	state := at(args, 3)
	switch lastName(class) {
	case "DTensor":
		if slots := sequence(state); slots != nil {
			state = at(slots, 1)
		}
		cuts, err := w.cutsOf(lookup(state, "_spec"))
		add(name, lookup(state, "_local_tensor"), ranks.Share{Cuts: cuts, Err: err})
	case "ShardedTensor":
		shards := sequence(at(sequence(state), 0))
		for i := 0; i < len(shards) && w.err == nil; i++ {
			localName := name
			if len(shards) > 1 {
				localName = w.join(name, int64(i))
			}
			start, _ := integers(attribute(attribute(shards[i], "metadata"), "shard_offsets"))
			add(localName, attribute(shards[i], "tensor"), ranks.Share{Start: start})
		}
	default:
		return false
	}
	w.passed = append(w.passed, passedOver{value: state}) // The mesh of ranks is a tensor too.
	if missing > 0 {
		w.partial = append(w.partial, name)
	}
	return true
}

// cutsOf reads a DTensorSpec.
func (w *walker) cutsOf(spec any) (cuts []ranks.Cut, err error) {
	const maxRanks = 1 << 20
	placements := sequence(attribute(spec, "placements"))
	coordinate, _ := integers(attribute(attribute(spec, "mesh"), "_coordinate_on_dim"))
	if len(placements) > model.MaxRank || !w.spend(valueCost*len(placements)) || !hasUsualOrder(spec) {
		return nil, ranks.ErrPlacement
	}
	for i, placement := range placements {
		object, _ := placement.(*pickle.Object)
		kind := lastName(classOf(object))
		if kind == "Replicate" {
			cuts = append(cuts, ranks.Cut{Axis: -1})
			continue
		}
		axis, hasAxis := attribute(object, "dim").(int64)
		// Any other kind, such as Partial, is not a box of the tensor.
		if kind != "Shard" && kind != "_StridedShard" || !hasAxis || axis < 0 ||
			i >= len(coordinate) || coordinate[i] > maxRanks {
			return nil, ranks.ErrPlacement
		}
		splitFactor, _ := attribute(object, "split_factor").(int64)
		cuts = append(cuts, ranks.Cut{Rank: coordinate[i], Axis: axis, SplitFactor: splitFactor})
	}
	return cuts, nil
}

// hasUsualOrder reports whether the axes of the mesh cut a tensor in their own order.
func hasUsualOrder(spec any) bool {
	entries := sequence(attribute(spec, "shard_order"))
	return len(entries) <= model.MaxRank && !slices.ContainsFunc(entries, func(entry any) bool {
		object, _ := entry.(*pickle.Object)
		if object == nil {
			return true
		}
		meshAxes, _ := integers(at(object.Args, 1))
		return !slices.IsSorted(meshAxes)
	})
}
