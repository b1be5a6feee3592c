package compute

import (
	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// As converts an array of the given shape, if it can be converted.
func As(part model.Part, shape []int64, to convert.DType, onOverflow func(int)) (model.Part, bool) {
	converter, ok := convert.New(part.DType, to)
	if !ok {
		return part, false
	}
	size, err := to.Size(shape)
	if err != nil {
		return part, false
	}
	c := &conversion{converter: converter, src: part.Data, onOverflow: onOverflow}
	_, c.srcStep, c.dstStep = converter.Step()
	return model.Part{Role: part.Role, DType: to, Data: Units(size, int64(c.dstStep), c.fill, part)}, true
}

type conversion struct {
	converter        *convert.Converter
	src              mmapio.Source
	srcStep, dstStep int
	onOverflow       func(count int)
}

func (c *conversion) fill(dst []byte, step int64) error {
	buffer := Scratches.Get().(*Scratch)
	defer Scratches.Put(buffer)
	for len(dst) > 0 {
		steps := min(len(dst)/c.dstStep, ScratchBytes/c.srcStep)
		in, out := buffer[:steps*c.srcStep], dst[:steps*c.dstStep]
		if err := mmapio.ReadFull(c.src, in, step*int64(c.srcStep)); err != nil {
			return err
		}
		c.converter.Convert(out, in)
		if c.onOverflow != nil {
			if count := c.converter.Overflows(out, in); count > 0 {
				c.onOverflow(count)
			}
		}
		dst, step = dst[len(out):], step+int64(steps)
	}
	return nil
}
