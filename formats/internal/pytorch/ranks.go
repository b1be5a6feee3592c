package pytorch

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/formats/internal/tiles"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// part returns the one tensor that s holds, which must have the dtype and shape of want.
func (s span) part(want *model.Tensor) (model.Part, error) {
	checkpoints, err := load(s.Input)
	var c *model.Container
	if err == nil {
		c, err = flatten(formatName, s.Cache, checkpoints...)
	}
	if err == nil && (len(c.Tensors) != 1 || !c.Tensors[0].Plain() || c.Tensors[0].DType() != want.DType() || !slices.Equal(c.Tensors[0].Shape, want.Shape)) {
		err = mmapio.Mark(mmapio.ErrCorrupt, errors.New("it is not what .metadata describes; take all files from one save"))
	}
	if err != nil {
		return model.Part{}, fmt.Errorf("its chunk at byte %d of %q: %w", s.offset, s.Name, err)
	}
	return c.Tensors[0].Parts[0], nil
}

// coverWith implements [tiles.Cover], and parses only the chunks that it needs.
func coverWith(chunks []rankChunk, wanted tiles.Box, visit func(tiles.Tile) error) error {
	missing := wanted.Shared(wanted)
	for _, chunk := range chunks {
		if shared := chunk.Shared(wanted); shared > 0 {
			part, err := chunk.part()
			if missing -= shared; err == nil {
				err = visit(tiles.Tile{Box: chunk.Box, Data: part.Data})
			}
			if err != nil {
				return err
			}
		}
	}
	if missing != 0 {
		return errUncovered
	}
	return nil
}

func verifyChunks(chunks []rankChunk) error {
	for _, chunk := range chunks {
		part, err := chunk.part()
		if err == nil && part.Stored != nil && part.Stored.Verify != nil {
			err = part.Stored.Verify()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
