package compute

import (
	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Batch is the number of float32 values in a [Scratch].
const Batch = ScratchBytes / 4

// Float32s returns the values of a plain tensor as float32, if they are floats or ggml's blocks.
func Float32s(t *model.Tensor) (mmapio.Source, bool) {
	if t.DType() == convert.Float32 {
		return t.Data(), t.Plain()
	}
	part, ok := As(t.Parts[0], t.Shape, convert.Float32, nil)
	return part.Data, ok && t.Plain()
}

// ReadFloats fills dst from a source of float32, starting at element first.
func ReadFloats(src mmapio.Source, dst []float32, first int64) error {
	return mmapio.ReadFull(src, vector.Bytes(dst), 4*first)
}

// Floats returns a source of count float32 values, which fill makes at most a [Batch] at a time.
func Floats(count int64, fill func(dst []float32, first int64, scratch *Scratch) error) mmapio.Source {
	return mmapio.Units(4*count, 4, func(dst []byte, first int64) error {
		scratch := Scratches.Get().(*Scratch)
		defer Scratches.Put(scratch)
		for x := vector.Floats(dst); len(x) > 0; {
			n := min(len(x), Batch)
			if err := fill(x[:n], first, scratch); err != nil {
				return err
			}
			x, first = x[n:], first+int64(n)
		}
		return nil
	})
}

// Tiles cuts each matrix of a stack into tiles, which may be cut short at its edges.
type Tiles struct{ Rows, Columns, Height, Width int64 }

// Runs cuts count elements into runs of the given length.
func Runs(count, length int64) Tiles {
	return Tiles{Rows: 1, Columns: count, Height: 1, Width: length}
}

// Across returns the number of tiles side by side.
func (t Tiles) Across() int64 { return (t.Columns-1)/t.Width + 1 }

// Down returns the number of rows of tiles in a matrix.
func (t Tiles) Down() int64 { return (t.Rows-1)/t.Height + 1 }

// first returns the number of the tile in which a row of the stack starts.
func (t Tiles) first(row int64) int64 {
	return (row/t.Rows*t.Down() + row%t.Rows/t.Height) * t.Across()
}

// Operation combines each element of an array with the operand of its tile.
type Operation struct {
	Op vector.Op
	// Operands has a float32 for each tile.
	Operands mmapio.Source
	Tiles    Tiles
	// Scattered, if set, may return an int32 for each column: the tile that the column
	// belongs to, of at most a [Batch] across. If it returns nil, the columns are in order.
	Scattered func() (mmapio.Source, error)
}

// Elementwise returns float32 values after some operations.
func Elementwise(values mmapio.Source, operations ...Operation) mmapio.Source {
	count := values.Size() / 4
	return Floats(count, func(x []float32, first int64, scratch *Scratch) error {
		err := ReadFloats(values, x, first)
		for i := 0; i < len(operations) && err == nil; i++ {
			err = operations[i].apply(x, first, count, vector.Floats(scratch[:]))
		}
		return err
	})
}

func (o Operation) apply(x []float32, first, count int64, room []float32) (err error) {
	var index mmapio.Source
	if o.Scattered != nil {
		if index, err = o.Scattered(); err != nil {
			return err
		}
	}
	if index == nil && o.Tiles.Height == 1 && o.Tiles.Columns%o.Tiles.Width == 0 {
		o.Tiles = Runs(count, o.Tiles.Width) // One read of operands then serves all rows.
	}
	for len(x) > 0 && err == nil {
		r := NextRectangle(first, int64(len(x)), o.Tiles.Columns)
		if index == nil {
			err = o.applyInOrder(x, r, room)
		} else {
			err = o.applyScattered(x, r, room, index)
		}
		x, first = x[r.Height*r.Width:], first+r.Height*r.Width
	}
	return err
}

// Rectangle is some whole rows of a matrix, or a part of one row.
type Rectangle struct{ Row, Column, Height, Width int64 }

// NextRectangle returns the largest rectangle with which count elements start, from element first on.
func NextRectangle(first, count, columns int64) Rectangle {
	row, column := first/columns, first%columns
	if column == 0 && count >= columns {
		return Rectangle{row, 0, count / columns, columns}
	}
	return Rectangle{row, column, 1, min(count, columns-column)}
}

func (o Operation) applyInOrder(x []float32, r Rectangle, room []float32) error {
	t := o.Tiles
	top := t.first(r.Row)
	start, end := top+r.Column/t.Width, t.first(r.Row+r.Height-1)+(r.Column+r.Width-1)/t.Width+1
	if err := ReadFloats(o.Operands, room[:end-start], start); err != nil {
		return err
	}
	head := min(r.Width, t.Width-r.Column%t.Width)
	for i := range r.Height {
		row, operands := x[i*r.Width:][:r.Width], room[t.first(r.Row+i)-top:]
		o.Op.Apply(row[:head], operands, int(head))
		o.Op.Apply(row[head:], operands[1:], int(t.Width))
	}
	return nil
}

func (o Operation) applyScattered(x []float32, r Rectangle, room []float32, index mmapio.Source) error {
	t := o.Tiles
	top := t.first(r.Row)
	if err := ReadFloats(o.Operands, room[:t.first(r.Row+r.Height-1)+t.Across()-top], top); err != nil {
		return err
	}
	tiles, gathered := Scratches.Get().(*Scratch), Scratches.Get().(*Scratch)
	defer Scratches.Put(tiles)
	defer Scratches.Put(gathered)
	if err := mmapio.ReadFull(index, tiles[:4*r.Width], 4*r.Column); err != nil {
		return err
	}
	operands := vector.Floats(gathered[:4*r.Width])
	for i := range r.Height {
		vector.Gather(operands, room[t.first(r.Row+i)-top:][:t.Across()], tiles[:])
		o.Op.Apply(x[i*r.Width:][:r.Width], operands, 1)
	}
	return nil
}
