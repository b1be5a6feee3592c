package tiles

import (
	"errors"
	"hash/maphash"

	"ztfs/mmapio"
)

// ErrUncovered says that the pieces of an array leave a gap, or overlap.
var ErrUncovered = mmapio.Mark(mmapio.ErrCorrupt,
	errors.New("its chunks do not cover it exactly once; use all the files that the ranks saved together"))

// Piece is a box of an array, whose bytes are found when they are first read.
type Piece struct {
	Box
	Open func() (mmapio.Source, error)
}

// Join returns the array that the pieces make up. They must lie within it.
func Join(shape []int64, pieces []Piece) (mmapio.Source, error) {
	missing := fingerprint(Box{Start: make([]int64, len(shape)), End: shape})
	for _, piece := range pieces {
		missing -= fingerprint(piece.Box)
	}
	if missing != 0 {
		return nil, ErrUncovered
	}
	return Assemble(shape, func(wanted Box, visit func(Tile) error) error {
		for _, piece := range pieces {
			if piece.Shared(wanted) == 0 {
				continue
			}
			data, err := piece.Open()
			if err != nil {
				return err
			}
			if err := visit(Tile{piece.Box, data}); err != nil {
				return err
			}
		}
		return nil
	}), nil
}

var stretchSeed = maphash.MakeSeed()

// fingerprint is the volume of a box, modulo 2^64, once each axis has been stretched at random.
// Those of boxes that cover another exactly once add up to its own. Unlike with plain volumes,
// an overlap does not make up for a gap.
func fingerprint(box Box) uint64 {
	volume := uint64(1)
	for axis := range box.Start {
		stretched := func(index int64) uint64 { return maphash.Comparable(stretchSeed, [2]int64{int64(axis), index}) }
		volume *= stretched(box.End[axis]) - stretched(box.Start[axis])
	}
	return volume
}
