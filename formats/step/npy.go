package step

import (
	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/numpy"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Whole asks [Npy] for the tensor as one array rather than for one of its parts.
const Whole = -1

// Npy returns a .npy file. Floats that NumPy lacks, and quantized types, are widened to float32.
//
// Ask for [Whole] first: that gives NAME.npy of a plain tensor, or of an mx or
// quant_group one that can be decoded. Failing that, each index of t.Parts gives
// that part as a 1-D array. Npy reports false for a type whose values ztfs cannot tell.
func Npy(t *model.Tensor, part int) (mmapio.Source, bool) {
	switch {
	case t.Plain():
		return npyFile(t.Parts[0], t.Shape)
	case part == Whole:
		if g, ok := parseGrouped(t); ok {
			return Npy(g.dequantize(), Whole)
		}
		return nil, false
	case part == 0 && isSparse(t):
		return npyFile(t.Parts[0], []int64{countValues(t)})
	}
	return npyFile(t.Parts[part], []int64{countElements(&t.Parts[part])})
}

func npyFile(part model.Part, shape []int64) (mmapio.Source, bool) {
	header, ok := numpy.Header(part.DType, shape)
	if !ok {
		if part, ok = compute.As(part, shape, convert.Float32, nil); !ok {
			return nil, false
		}
		return npyFile(part, shape)
	}
	file := mmapio.Join(mmapio.Bytes(header), part.Data)
	if err := mmapio.Err(part.Data); err != nil {
		return mmapio.Broken(file.Size(), err), true
	}
	return file, true
}
