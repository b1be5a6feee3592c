package pytorch

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/internal/tiles"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// rankChunk is a box of a tensor, whose archive is parsed when it is first read.
type rankChunk struct {
	tiles.Box
	part func() (model.Part, error)
}

func (d *distributed) tensor(name string, saved *savedEntry) (*model.Tensor, error) {
	properties, _ := attribute(saved.description, "properties").(*pickle.Object)
	dtype := attribute(properties, "dtype")
	if dtype == nil && properties != nil {
		dtype = at(sequence(properties.State), 0)
	}
	e := elementNamed(lastName(dtype))
	shape, hasShape := integers(attribute(saved.description, "size"))
	size, err := convert.Elements(append(slices.Clone(shape), e.size))
	if !hasShape || err != nil || size > maxElements {
		return nil, errors.New("its shape is damaged or too large")
	}
	stored := &model.Stored{Encoding: "chunked"}
	t := unpaired(model.NewTensor(name, e.dtype, shape, nil))
	t.Parts[0].Stored = stored
	chunks, err := d.chunks(name, saved.chunks, e, shape, stored)
	if err == nil {
		t.Parts[0].Data, err = joinChunks(append(slices.Clone(shape), e.size), chunks)
	}
	if err != nil {
		t.Parts[0].Data = mmapio.Broken(size, err)
		return t, nil
	}
	stored.Verify = func() error { return verifyChunks(chunks) }
	return t, nil
}

func joinChunks(shape []int64, chunks []rankChunk) (mmapio.Source, error) {
	pieces := make([]tiles.Piece, len(chunks))
	for i, chunk := range chunks {
		pieces[i] = tiles.Piece{Box: chunk.Box, Open: func() (mmapio.Source, error) {
			part, err := chunk.part()
			return part.Data, err
		}}
	}
	return tiles.Join(shape, pieces)
}

var errSafetensors = mmapio.Mark(errors.ErrUnsupported, errors.New("it was saved with SerializationFormat.SAFETENSORS; save the checkpoint in the default format"))

func (d *distributed) chunks(name string, entries []any, e element, shape []int64, stored *model.Stored) (chunks []rankChunk, err error) {
	if e.size == 0 {
		return nil, fmt.Errorf("the size of a %s element is not known; convert the tensor in PyTorch", e.dtype)
	}
	whole := tiles.Box{Start: make([]int64, len(shape)+1), End: append(slices.Clone(shape), e.size)}
	for _, entry := range entries {
		start, _ := integers(attribute(entry, "offsets"))
		sizes, _ := integers(attribute(entry, "sizes"))
		if !d.spend(tensorCost+len(name)) || len(start) != len(shape) || len(sizes) != len(shape) {
			return nil, tiles.ErrUncovered
		}
		if slices.Contains(sizes, 0) { // More ranks than rows.
			continue
		}
		box := tiles.Box{Start: append(start, 0), End: slices.Clone(whole.End)}
		for i, length := range sizes {
			if box.End[i] = start[i] + length; length > shape[i]-start[i] {
				return nil, tiles.ErrUncovered
			}
		}
		s, err := d.span(name, attribute(entry, "offsets"))
		if err != nil {
			return nil, err
		}
		if s.Source.Size() == box.Shared(whole) { // An archive would be longer.
			return nil, errSafetensors
		}
		if stored.Size += s.Source.Size(); len(chunks) == 0 {
			stored.File, stored.Offset = s.Name, s.offset
		}
		want := unpaired(model.NewTensor(name, e.dtype, sizes, nil))
		chunks = append(chunks, rankChunk{box, mmapio.Once(func() (model.Part, error) { return s.part(want) })})
	}
	return chunks, nil
}

// part returns the one tensor that s holds, which must have the dtype and shape of want.
func (s span) part(want *model.Tensor) (model.Part, error) {
	checkpoints, err := load(s.Input)
	var c *model.Container
	if err == nil {
		c, err = newWalker(s.Cache, checkpoints...).finish(formatName)
	}
	if err == nil && (len(c.Tensors) != 1 || !c.Tensors[0].Plain() || c.Tensors[0].DType() != want.DType() || !slices.Equal(c.Tensors[0].Shape, want.Shape)) {
		err = mmapio.Mark(mmapio.ErrCorrupt, errors.New("it is not what .metadata describes; take all files from one save"))
	}
	if err != nil {
		return model.Part{}, fmt.Errorf("its chunk at byte %d of %q: %w", s.offset, s.Name, err)
	}
	return c.Tensors[0].Parts[0], nil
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
