// Package ranks joins a model of which each rank saved its own share, in a file of a usual format.
package ranks

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/tiles"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Share says where a tensor of one rank's file lies in the whole tensor.
type Share struct {
	// Name is that of the whole tensor.
	Name string
	// Shape is that of the whole tensor. If it is nil, the shares reach exactly to its end.
	Shape []int64
	// Start is the share's first index on each axis. It is nil if Cuts tell that instead.
	Start []int64
	// Cuts has an element for each axis of the mesh of ranks.
	Cuts []Cut
	// Err says why the share cannot be placed, if it cannot.
	Err error
}

// File is one rank's file.
type File struct {
	*model.Container
	// Shares lacks the tensors that every rank has whole.
	Shares map[*model.Tensor]Share
}

// Format returns the row for the files of all ranks, which read parses one at a time.
// Its input names them in Shards.
func Format(name string, read func(model.Input) (File, error)) *model.Format {
	return &model.Format{Name: name, Read: func(in model.Input) (*model.Container, error) {
		files := make([]File, len(in.Shards))
		err := formatkit.ReadShards(in, in.Shards, func(i int, shard model.Input) (_ int, err error) {
			shard.Shards = nil
			if files[i], err = read(shard); err != nil {
				return 0, err
			}
			return len(files[i].Tensors), nil
		})
		if err != nil {
			return nil, err
		}
		return join(name, in.Shards, files)
	}}
}

// piece is a tensor of one rank, and its place.
type piece struct {
	*model.Tensor
	share Share
	// isPlain says that the file does not call it a share, so all ranks should have the same.
	isPlain bool
}

func join(format string, names []string, files []File) (*model.Container, error) {
	if !slices.ContainsFunc(files, func(f File) bool { return len(f.Shares) > 0 }) {
		if causes := files[0].Origin.Incomplete; len(causes) > 0 {
			return nil, errors.New(causes[0])
		}
		return nil, fmt.Errorf("it is one of %d ranks' files, which do not say how the model was split; "+
			"join them with the program that saved them, or name one if each has the whole model", len(files))
	}
	c := &model.Container{Metadata: files[0].Metadata, Origin: model.Origin{Format: format}}
	var order []string
	pieces := map[string][]piece{}
	for i, file := range files {
		for _, t := range file.Tensors {
			share, isShare := file.Shares[t]
			if !isShare {
				share = Share{Name: t.Name, Shape: t.Shape, Start: make([]int64, len(t.Shape))}
			}
			if pieces[share.Name] == nil {
				order = append(order, share.Name)
			}
			pieces[share.Name] = append(pieces[share.Name], piece{t, share, !isShare})
		}
		for _, omission := range file.Origin.LeftOut {
			omission.File = cmp.Or(omission.File, names[i])
			c.Origin.LeftOut = append(c.Origin.LeftOut, omission)
		}
	}
	for _, name := range order {
		t, err := joinTensor(name, pieces[name])
		if err != nil {
			return nil, formatkit.InTensor(name, err)
		}
		c.Tensors = append(c.Tensors, t)
	}
	if pieces[order[0]][0].share.Shape == nil {
		c.Origin.Notices = []string{fmt.Sprintf("joined %d files of ranks, up to %s; "+
			"they do not say how many ranks there were, so check that it is the last", len(names), names[len(names)-1])}
	}
	return c, nil
}

var errDisagree = errors.New("the ranks disagree on its type or shape; use files that were saved together")

func joinTensor(name string, pieces []piece) (*model.Tensor, error) {
	first := pieces[0]
	for _, p := range pieces {
		if p.share.Err != nil {
			return nil, p.share.Err
		}
		if p.DType() != first.DType() || !slices.Equal(p.share.Shape, first.share.Shape) {
			return nil, errDisagree
		}
	}
	if slices.Equal(first.Shape, first.share.Shape) && first.share.Shape != nil || len(first.Shape) == 0 {
		return replicated(name, pieces), nil
	}
	block := first.DType().Block()
	if !first.Plain() || block.Elements != 1 {
		return nil, fmt.Errorf("ztfs cannot join shares of %s; save the whole model", first.DType())
	}
	boxes, shape, err := place(pieces)
	if err != nil {
		return nil, err
	}
	if _, err := convert.Elements(append(slices.Clone(shape), int64(block.Bytes))); err != nil {
		return nil, err
	}
	stored := &model.Stored{Encoding: "chunked"}
	var distinct []tiles.Piece
	seen := map[string]bool{} // A share that several ranks hold is taken from the first.
	for i, p := range pieces {
		key := fmt.Sprint(boxes[i])
		if seen[key] || p.Size() == 0 {
			continue
		}
		seen[key] = true
		if at := p.Parts[0].Stored; at != nil && stored.File == "" {
			stored.File, stored.Offset = at.File, at.Offset
		}
		stored.Size += p.Size()
		box := tiles.Box{Start: append(boxes[i].Start, 0), End: append(boxes[i].End, int64(block.Bytes))}
		distinct = append(distinct, tiles.Piece{Box: box, Open: func() (mmapio.Source, error) { return p.Data(), nil }})
	}
	data, err := tiles.Join(append(slices.Clone(shape), int64(block.Bytes)), distinct)
	if err != nil {
		return nil, err
	}
	t := model.NewTensor(name, first.DType(), shape, data)
	t.Parts[0].Stored = stored
	return t, nil
}

// runningStatistic matches what each rank's batch norm counts for itself. PyTorch keeps the first rank's.
var runningStatistic = regexp.MustCompile(`(running_mean|running_var|num_batches_tracked)$`)

// replicated returns a tensor that the first rank has whole. Plain ones that differ between ranks, as
// experts may, are different tensors under one name, so reading the result compares them first.
func replicated(name string, pieces []piece) *model.Tensor {
	first := pieces[0]
	whole := *first.Tensor
	whole.Name = name
	if !first.isPlain || len(pieces) == 1 || runningStatistic.MatchString(name) {
		return &whole
	}
	whole.Parts = slices.Clone(first.Parts)
	whole.Parts[0].Data = mmapio.Defer(first.Data().Size(), func() (mmapio.Source, error) {
		for _, other := range pieces[1:] {
			same, err := mmapio.Equal(first.Data(), other.Data())
			if err != nil {
				return nil, err
			}
			if !same {
				return nil, fmt.Errorf("the ranks have different values for %q, and do not say how they belong "+
					"together; leave it out with --exclude, or join the files with the program that saved them", name)
			}
		}
		return first.Data(), nil
	})
	return &whole
}

// place returns the box of each piece, in elements, and the shape of the whole.
func place(pieces []piece) (boxes []tiles.Box, shape []int64, err error) {
	stated := pieces[0].share.Shape
	shape = slices.Clone(stated)
	if stated == nil {
		shape = make([]int64, len(pieces[0].Shape))
	}
	mesh := meshOf(pieces)
	boxes = make([]tiles.Box, len(pieces))
	for i, p := range pieces {
		if p.Size() == 0 { // More ranks than rows.
			continue
		}
		if err := p.Validate(); err != nil {
			return nil, nil, err
		}
		start := p.share.Start
		if start == nil {
			if start, err = startIn(mesh, p); err != nil {
				return nil, nil, err
			}
		}
		if len(start) != len(shape) || len(p.Shape) != len(shape) {
			return nil, nil, errDisagree
		}
		boxes[i] = tiles.Box{Start: slices.Clone(start), End: make([]int64, len(shape))}
		for axis, length := range p.Shape {
			end := start[axis] + length
			if start[axis] < 0 || end < length || stated != nil && end > stated[axis] {
				return nil, nil, tiles.ErrUncovered
			}
			boxes[i].End[axis], shape[axis] = end, max(shape[axis], end)
		}
	}
	return boxes, shape, nil
}
