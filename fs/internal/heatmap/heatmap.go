// Package heatmap draws a tensor as a PNG file whose size is known before any value is read.
package heatmap

import (
	"bytes"
	"image"
	"image/png"
	"sync"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/values"
	"ztfs/mmapio"
)

// Each side of a picture has between these many pixels.
const minSide, maxSide = 32, 512

// File returns the picture of t, which is [Drawable]. The first read goes through all of t.
func File(t *model.Tensor, cache *mmapio.Cache) mmapio.Source {
	rows, columns := axesOf(t.Shape)
	size := fileSize(rows.pixels(), columns.pixels())
	if err := mmapio.Err(t.Data()); err != nil {
		return mmapio.Broken(size, err)
	}
	return cache.Frames([]int64{size}, func(_ int, dst []byte) error {
		g := newGrid(rows, columns)
		if err := g.read(t, cache); err != nil {
			return err
		}
		copy(dst, encode(g.paint()))
		return nil
	})
}

// Drawable reports whether ztfs can tell the values of t.
func Drawable(t *model.Tensor, cache *mmapio.Cache) bool {
	if t.Sparse() {
		return convert.Widen(t.DType(), nil, nil)
	}
	_, err := values.Walkable(t, cache)
	return err == nil
}

// axis says how the rows, or the columns, of a matrix become pixels: pool elements make a cell, which is zoom pixels long.
type axis struct {
	length, pool int64
	cells, zoom  int
}

func (a axis) pixels() int { return a.cells * a.zoom }

// axesOf reshapes a tensor of more than two axes to the squarest matrix.
func axesOf(shape []int64) (rows, columns axis) {
	elements, _ := convert.Elements(shape)
	height, width := int64(1), max(elements, 1)
	for i := 1; i < len(shape) && elements > 0; i++ {
		if leading, _ := convert.Elements(shape[:i]); max(leading, elements/leading) <= max(height, width) {
			height, width = leading, elements/leading
		}
	}
	rows, columns = pooled(height), pooled(width)
	zoom := maxSide / max(rows.cells, columns.cells)
	rows.zoom, columns.zoom = max(zoom, divideUp(minSide, rows.cells)), max(zoom, divideUp(minSide, columns.cells))
	return rows, columns
}

func pooled(length int64) axis {
	pool := divideUp(length, maxSide)
	return axis{length: length, pool: pool, cells: int(divideUp(length, pool))}
}

func divideUp[T int | int64](a, b T) T { return (a-1)/b + 1 }

// encode does not compress, so that all pictures of one height and width have one size.
func encode(picture *image.Paletted) []byte {
	var file bytes.Buffer
	encoder := png.Encoder{CompressionLevel: png.NoCompression}
	if err := encoder.Encode(&file, picture); err != nil {
		panic(err) // Only an empty picture or a failing writer could cause it.
	}
	return file.Bytes()
}

// fileSizes holds an int64 for each image.Point that has been asked for.
var fileSizes sync.Map

func fileSize(height, width int) int64 {
	size, known := fileSizes.Load(image.Pt(width, height))
	if !known {
		size = int64(len(encode(image.NewPaletted(image.Rect(0, 0, width, height), palette))))
		fileSizes.Store(image.Pt(width, height), size)
	}
	return size.(int64)
}
