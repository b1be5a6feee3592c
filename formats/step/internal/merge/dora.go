package merge

import (
	"math"

	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/mmapio"
)

// lengthBand is how many elements of rows have their lengths found together.
const lengthBand = 256 << 10

// withLengths scales each row of a matrix, or each column, to the length that DoRA's magnitudes give.
func withLengths(values, magnitudes mmapio.Source, rows, columns int64, ofColumns bool) mmapio.Source {
	tiles := compute.Tiles{Rows: rows, Columns: columns, Height: 1, Width: columns}
	bandRows := max(lengthBand/columns, 1)
	if ofColumns { // A column's length takes the whole matrix.
		tiles.Height, tiles.Width, bandRows = rows, 1, rows
	}
	var bands []mmapio.Source
	for row := int64(0); row < rows; row += bandRows {
		first, count := row, min(bandRows, rows-row)
		band := mmapio.Slice(values, 4*row*columns, 4*count*columns)
		if ofColumns {
			count = columns
		}
		stretches := mmapio.Once(func() ([]float32, error) {
			return stretchesOf(band, mmapio.Slice(magnitudes, 4*first, 4*count), columns, ofColumns)
		})
		bands = append(bands, mmapio.Func(4*count, func(p []byte, off int64) error {
			all, err := stretches()
			if err == nil {
				copy(p, vector.Bytes(all)[off:])
			}
			return err
		}))
	}
	return compute.Elementwise(values, compute.Operation{Op: vector.Multiply, Operands: mmapio.Join(bands...),
		Tiles: tiles})
}

// stretchesOf returns each magnitude over the length of its row or column.
func stretchesOf(values, magnitudes mmapio.Source, columns int64, ofColumns bool) ([]float32, error) {
	scratch := compute.Scratches.Get().(*compute.Scratch)
	defer compute.Scratches.Put(scratch)
	squares := make([]float64, magnitudes.Size()/4)
	for first, end := int64(0), values.Size()/4; first < end; {
		r := compute.NextRectangle(first, min(end-first, compute.Batch), columns)
		x := vector.Floats(scratch[:4*r.Height*r.Width])
		if err := compute.ReadFloats(values, x, first); err != nil {
			return nil, err
		}
		// The square of a float32 is exact in float64, so fusing cannot change a sum.
		for i := range r.Height {
			var sum float64
			for j, value := range x[i*r.Width:][:r.Width] {
				if ofColumns {
					squares[int(r.Column)+j] += float64(value) * float64(value)
				} else {
					sum += float64(value) * float64(value)
				}
			}
			if !ofColumns {
				squares[r.Row+i] += sum
			}
		}
		first += int64(len(x))
	}
	stretches := make([]float32, len(squares))
	err := compute.ReadFloats(magnitudes, stretches, 0)
	for i, square := range squares {
		if square != 0 { // Zeros have no direction, and stay zeros.
			stretches[i] = float32(float64(stretches[i]) / math.Sqrt(square))
		}
	}
	return stretches, err
}
