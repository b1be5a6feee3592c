package ranks

import (
	"errors"
	"slices"

	"ztfs/formats/internal/tiles"
)

// Cut is how one axis of a mesh of ranks divides a DTensor.
type Cut struct {
	// Rank is the coordinate of this rank on the mesh's axis.
	Rank int64
	// Axis is the tensor's axis that is cut, or negative if every rank gets the same.
	Axis int64
	// SplitFactor, unless 0, says that later axes of the mesh had already cut the tensor into so many pieces,
	// as when FSDP shards what tensor parallelism has split.
	SplitFactor int64
}

// ErrPlacement is the error for a DTensor that is no box of its tensor.
var ErrPlacement = errors.New("ztfs cannot join its kind of DTensor; " +
	"save it with torch.distributed.checkpoint, or as a full state_dict")

// meshOf returns the number of ranks on each axis of the mesh. If a file is missing, the pieces will not fit.
func meshOf(pieces []piece) (mesh []int64) {
	for _, p := range pieces {
		for i, cut := range p.share.Cuts {
			if i == len(mesh) {
				mesh = append(mesh, 0)
			}
			mesh[i] = max(mesh[i], cut.Rank+1)
		}
	}
	return mesh
}

// startIn returns the first index of a DTensor's piece on each axis. Each cut is that of torch.chunk.
func startIn(mesh []int64, p piece) ([]int64, error) {
	start, size := make([]int64, len(p.share.Shape)), slices.Clone(p.share.Shape)
	made := slices.Repeat([]int64{1}, len(size)) // pieces that each axis has been cut into
	for _, isStrided := range []bool{false, true} {
		for i, cut := range p.share.Cuts {
			axis := cut.Axis
			if axis < 0 || (cut.SplitFactor != 0) != isStrided {
				continue
			}
			if axis >= int64(len(size)) {
				return nil, ErrPlacement
			}
			isEven := p.share.Shape[axis]%made[axis] == 0 && size[axis]%mesh[i] == 0
			if isStrided && (cut.SplitFactor != made[axis] || !isEven) {
				return nil, ErrPlacement
			}
			full := (size[axis] + mesh[i] - 1) / mesh[i]
			skipped := min(full*cut.Rank, size[axis])
			start[axis] += skipped
			size[axis] = min(full, size[axis]-skipped)
			made[axis] *= mesh[i]
		}
	}
	if !slices.Equal(size, p.Shape) {
		return nil, tiles.ErrUncovered
	}
	return start, nil
}
