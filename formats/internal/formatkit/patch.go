package formatkit

import (
	"errors"
	"fmt"

	"ztfs/formats/model"
)

// DataStart returns the offset at which the tensors old begin in their file, where each is
// padded to alignment. It fails unless edited can take their places without moving any.
func DataStart(old, edited []*model.Tensor, alignment int64) (int64, error) {
	if len(old) != len(edited) {
		return 0, fmt.Errorf("the file would have %d tensors instead of %d", len(edited), len(old))
	}
	var start, next int64
	for i, t := range old {
		stored := t.Parts[0].Stored
		if !t.Plain() || stored == nil || stored.Encoding != model.Raw {
			return 0, fmt.Errorf("tensor %q is not stored as ztfs would write it", t.Name)
		}
		if i == 0 {
			start = stored.Offset
		}
		if size := edited[i].Size(); size != stored.Size {
			return 0, fmt.Errorf("tensor %q has %d bytes, and its place has %d", edited[i].Name, size, stored.Size)
		}
		if stored.Offset != start+next {
			return 0, errors.New("the file's tensors are out of order, or have gaps between them")
		}
		next += (stored.Size + alignment - 1) / alignment * alignment
	}
	return start, nil
}
