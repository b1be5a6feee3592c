package formatkit

import (
	"fmt"

	"ztfs/convert"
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
