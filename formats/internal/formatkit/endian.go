package formatkit

import (
	"encoding/binary"
	"fmt"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// FromBigEndian returns big-endian data of the given type as little-endian. The
// result is [mmapio.Broken] if the type has no big-endian form.
func FromBigEndian(dtype convert.DType, src mmapio.Source) mmapio.Source {
	if !convert.CanSwap(dtype) {
		return mmapio.Broken(src.Size(), fmt.Errorf("%s has no defined big-endian form; get a little-endian copy of the model", dtype))
	}
	block := int64(dtype.Block().Bytes)
	return mmapio.Units(src.Size(), block, func(dst []byte, first int64) error {
		err := mmapio.ReadFull(src, dst, first*block)
		convert.SwapBytes(dtype, dst)
		return err
	})
}

// Number returns one little-endian element as a value of metadata. It reports false unless that is a real number.
func Number(dtype convert.DType, element []byte) (any, bool) {
	var raw [8]byte
	copy(raw[:], element)
	n, unused := binary.LittleEndian.Uint64(raw[:]), 64-8*len(element)
	switch dtype.Kind() {
	case convert.KindBool:
		return n != 0, true
	case convert.KindInt:
		return int64(n) << unused >> unused, true
	case convert.KindFloat:
		var wide [1]float64
		ok := convert.Widen(dtype, wide[:], raw[:])
		return wide[0], ok
	}
	return model.Uint(n), dtype.Kind() == convert.KindUint
}
