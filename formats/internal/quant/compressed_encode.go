package quant

import (
	"errors"
	"fmt"
	"math"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// An encoder writes what [compressed] reads.
type encoder struct {
	name string
	// format and args are the config group's "format" and, as JSON, its "weights".
	format, args string
	// unit divides the rows and the columns of the matrices that vLLM takes.
	unit block
	// encode returns the codes and helpers of one of the matrices that a runtime fuses into one.
	encode func(w *matrix, fused []*matrix) []*model.Tensor
}

var encoders = []*encoder{
	{
		name: "fp8", format: "float-quantized", unit: block{1, 1},
		args:   `"num_bits": 8, "strategy": "channel"`,
		encode: func(w *matrix, _ []*matrix) []*model.Tensor { return w.asFP8(block{1, w.Shape[1]}) },
	},
	{
		name: "fp8-block", format: "float-quantized", unit: usualBlock,
		args:   `"num_bits": 8, "strategy": "block", "block_structure": [128, 128]`,
		encode: func(w *matrix, _ []*matrix) []*model.Tensor { return w.asFP8(usualBlock) },
	},
	{
		name: "nvfp4", format: "nvfp4-pack-quantized", unit: nvfp4Block,
		args:   `"num_bits": 4, "strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"`,
		encode: (*matrix).asNVFP4,
	},
}

const (
	largestE4M3, smallestE4M3 = 448, 0x1p-9
	largestE2M1               = 6
	// leastMagnitude stands in for that of a run of zeros, since a scale of 0 would make them NaN.
	leastMagnitude = 0x1p-60
	// scaleBand is about how many weights are measured for one entry of the cache.
	scaleBand = 1 << 20
)

// A matrix is a weight that is to be encoded.
type matrix struct {
	*model.Tensor
	values mmapio.Source // float32
	cache  *mmapio.Cache
	// largest takes a pass over all the values, once.
	largest func() (float32, error)
}

func newMatrix(t *model.Tensor, values mmapio.Source, cache *mmapio.Cache) *matrix {
	w := &matrix{Tensor: t, values: values, cache: cache}
	w.largest = mmapio.Once(func() (float32, error) {
		var all [1]float32
		err := w.measure(all[:], w.tiles(block{t.Shape[0], t.Shape[1]}), 0)
		return all[0], err
	})
	return w
}

func (w *matrix) tiles(b block) compute.Tiles {
	return compute.Tiles{Rows: w.Shape[0], Columns: w.Shape[1], Height: b.height, Width: b.width}
}

// measure fills dst with the largest magnitude in each tile of some rows of tiles, from the one numbered top on.
func (w *matrix) measure(dst []float32, t compute.Tiles, top int64) error {
	scratch := compute.Scratches.Get().(*compute.Scratch)
	defer compute.Scratches.Put(scratch)
	for i := range dst {
		dst[i] = leastMagnitude
	}
	across := t.Across()
	end := min((top+int64(len(dst))/across)*t.Height, t.Rows) * t.Columns
	for at := top * t.Height * t.Columns; at < end; {
		r := compute.NextRectangle(at, min(end-at, compute.Batch), t.Columns)
		x := vector.Floats(scratch[:4*r.Height*r.Width])
		if err := compute.ReadFloats(w.values, x, at); err != nil {
			return err
		}
		at += int64(len(x))
		if t.Height == 1 && t.Columns%t.Width == 0 { // The tiles are then one sequence of runs.
			r.Height, r.Width = 1, int64(len(x))
		}
		for i := range r.Height {
			first := ((r.Row+i)/t.Height-top)*across + r.Column/t.Width
			vector.Largest(dst[first:], x[i*r.Width:][:r.Width], int(t.Width))
		}
	}
	var all [1]float32
	vector.Largest(all[:], dst, len(dst))
	if !(all[0] <= math.MaxFloat32) {
		return mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("tensor %q has a NaN or an infinity, which cannot be "+
			"quantized; find the damage with `ztfs stats`, or spare the tensor with --keep", w.Name))
	}
	return nil
}

// asFP8 gives each block the scale that makes its largest magnitude the largest code.
func (w *matrix) asFP8(b block) []*model.Tensor {
	t := w.tiles(b)
	grid, rowBytes := []int64{t.Down(), t.Across()}, 4*t.Across()
	height := max(scaleBand/(t.Height*t.Columns), 1)
	exact := w.cache.Bands(t.Down()*rowBytes, rowBytes, height, func(dst []byte, off int64) error {
		scales := vector.Floats(dst)
		err := w.measure(scales, t, off/rowBytes)
		vector.Divide.Apply(scales, []float32{largestE4M3}, len(scales))
		return err
	})
	// transformers rounds a scale to the model's type, so the codes are made for the rounded one.
	scaleType := convert.Float32
	if w.DType() == convert.BFloat16 {
		scaleType = convert.BFloat16
	}
	scales := rounded(w.Name+"_scale", scaleType, grid, exact)
	divisors, _ := compute.Float32s(scales)
	quotients := compute.Elementwise(w.values, compute.Operation{Op: vector.Divide, Operands: divisors, Tiles: t})
	return []*model.Tensor{rounded(w.Name, convert.Float8E4M3FN, w.Shape, quotients), scales}
}

// rounded returns a tensor of float32 values in a float type that has room for them.
func rounded(name string, dtype convert.DType, shape []int64, values mmapio.Source) *model.Tensor {
	t := model.NewTensor(name, convert.Float32, shape, values)
	if dtype != convert.Float32 {
		t.Parts[0], _ = compute.As(t.Parts[0], shape, dtype, nil)
	}
	return t
}

// asNVFP4 gives every 16 values an FP8 scale. The global scale brings the largest of those, in all the fused matrices,
// to the top of FP8's range.
func (w *matrix) asNVFP4(fused []*matrix) []*model.Tensor {
	count, run := product(w.Shape), nvfp4Block.width
	global := compute.Floats(1, func(dst []float32, _ int64, _ *compute.Scratch) error {
		var most float32
		for _, part := range fused {
			largest, err := part.largest()
			if err != nil {
				return err
			}
			most = max(most, largest)
		}
		dst[0] = nvfp4Largest / most
		return nil
	})
	runs := compute.Tiles{Rows: count / run, Columns: run, Height: 1, Width: run}
	exact := compute.Floats(count/run, func(scales []float32, first int64, _ *compute.Scratch) error {
		var factor [1]float32
		if err := compute.ReadFloats(global, factor[:], 0); err != nil {
			return err
		}
		err := w.measure(scales, runs, first)
		factor[0] /= largestE2M1
		for i, largest := range scales {
			scales[i] = largest * factor[0]
			if scales[i] < smallestE4M3 {
				scales[i] = smallestE4M3
			}
		}
		return err
	})
	scales := rounded(w.Name+"_scale", convert.Float8E4M3FN, withLast(w.Shape, w.Shape[1]/run), exact)
	divisors, _ := compute.Float32s(scales)
	divisors = compute.Elementwise(divisors,
		compute.Operation{Op: vector.Divide, Operands: global, Tiles: compute.Runs(count/run, count/run)})
	quotients := compute.Elementwise(w.values, compute.Operation{Op: vector.Divide, Operands: divisors, Tiles: runs})
	return []*model.Tensor{
		model.NewTensor(w.Name+"_packed", convert.Uint8, withLast(w.Shape, w.Shape[1]/2), packE2M1(quotients)),
		scales,
		model.NewTensor(w.Name+"_global_scale", convert.Float32, []int64{1}, global),
	}
}

// packE2M1 returns an even number of float32 values as pairs of FP4.
func packE2M1(values mmapio.Source) mmapio.Source {
	return mmapio.Func(values.Size()/8, func(dst []byte, off int64) error {
		scratch := compute.Scratches.Get().(*compute.Scratch)
		defer compute.Scratches.Put(scratch)
		for len(dst) > 0 {
			n := min(len(dst), compute.Batch/2)
			x := vector.Floats(scratch[:8*n])
			if err := compute.ReadFloats(values, x, 2*off); err != nil {
				return err
			}
			vector.PackE2M1(dst, x)
			dst, off = dst[n:], off+int64(n)
		}
		return nil
	})
}
