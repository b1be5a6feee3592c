package pytorch

import (
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// shares records the tensors of which a rank's file has only its own share.
type shares struct {
	names []string
	// missing is the bytes that other ranks have.
	missing int64
}

func (s shares) omission() []model.Omission {
	if len(s.names) == 0 {
		return nil
	}
	return []model.Omission{{
		Name: "the rest of " + printable.Some(s.names), Size: s.missing,
		Reason: "this file has only one rank's share of each; save a full state_dict, or use torch.distributed.checkpoint",
	}}
}

// walkShare shows the local part of a DTensor or a ShardedTensor, and reports whether args rebuild one.
func (w *walker) walkShare(name string, args pickle.Tuple) bool {
	class, _ := at(args, 1).(pickle.Global)
	if !strings.HasPrefix(string(class), "torch.distributed.") {
		return false
	}
	state, before, partial := at(args, 3), len(w.Tensors), false
	switch lastName(class) {
	case "DTensor":
		if slots := sequence(state); slots != nil {
			state = at(slots, 1)
		}
		w.walk(name, lookup(state, "_local_tensor"))
		partial = slices.ContainsFunc(sequence(attribute(lookup(state, "_spec"), "placements")), func(placement any) bool {
			object, _ := placement.(*pickle.Object)
			return w.spend(valueCost) && strings.Contains(lastName(classOf(object)), "Partial")
		})
	case "ShardedTensor":
		shards := sequence(at(sequence(state), 0))
		for i := 0; i < len(shards) && w.err == nil; i++ {
			if len(shards) == 1 {
				w.walk(name, attribute(shards[i], "tensor"))
			} else {
				w.walk(w.join(name, int64(i)), attribute(shards[i], "tensor"))
			}
		}
	default:
		return false
	}
	w.passed = append(w.passed, passedOver{value: state}) // The mesh of ranks is a tensor too.
	wrapper := sequence(at(args, 2))                      // class, dtype, shape of the whole
	shape, _ := integers(at(wrapper, 2))
	missing, _ := convert.Elements(append(shape, elementNamed(lastName(at(wrapper, 1))).size))
	for _, t := range w.Tensors[before:] {
		if !partial { // A partial tensor is one term of a sum.
			missing -= t.Size()
		}
	}
	if missing > 0 {
		w.shares.names, w.shares.missing = append(w.shares.names, name), w.shares.missing+missing
	}
	return true
}
