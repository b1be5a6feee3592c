package compute

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Rules say what becomes of values that a conversion cannot keep. A read that meets one fails,
// unless it is too large and the user accepts [model.Overflow]. Then it is clamped.
type Rules struct {
	// Tensor is the name that errors and notices give.
	Tensor  string
	Allowed model.Allowed
	// AsNumPy lets a value that is too large for a float type become infinite, with a notice.
	AsNumPy bool
	Notices *model.Notices
	// Importance, if set, weighs the error of a quantized type. Each read calls it.
	Importance func() (*convert.Importance, error)
}

// As converts an array of the given shape, if it can be converted. Without rules, values are not checked.
func As(part model.Part, shape []int64, to convert.DType, rules *Rules) (model.Part, bool) {
	converter, ok := convert.New(part.DType, to)
	if !ok {
		return part, false
	}
	size, err := to.Size(shape)
	if err != nil {
		return part, false
	}
	c := &conversion{converter: converter, src: part.Data, to: to, rules: rules}
	_, c.srcStep, c.dstStep = converter.Step()
	if short := part.Data.Size() % int64(c.srcStep); short > 0 { // The last 6-bit floats need not fill their three bytes.
		c.src = mmapio.Join(part.Data, mmapio.Zeros(int64(c.srcStep)-short))
	}
	fill := c.fill
	if to.Kind() == convert.KindQuantized {
		fill = c.fillOnAllCores
	}
	return model.Part{Role: part.Role, DType: to, Data: Units(size, int64(c.dstStep), fill, part)}, true
}

type conversion struct {
	converter        *convert.Converter
	src              mmapio.Source
	srcStep, dstStep int
	to               convert.DType
	rules            *Rules
}

func (c *conversion) fill(dst []byte, step int64) error {
	converter := c.converter
	if c.rules != nil && c.rules.Importance != nil {
		importance, err := c.rules.Importance()
		if err != nil {
			return err
		}
		converter = converter.Weighed(importance)
	}
	buffer := Scratches.Get().(*Scratch)
	defer Scratches.Put(buffer)
	for len(dst) > 0 {
		steps := min(len(dst)/c.dstStep, ScratchBytes/c.srcStep)
		in, out := buffer[:steps*c.srcStep], dst[:steps*c.dstStep]
		if err := mmapio.ReadFull(c.src, in, step*int64(c.srcStep)); err != nil {
			return err
		}
		converter.ConvertAt(out, in, step)
		if err := c.check(out, in); err != nil {
			return mmapio.Mark(errors.ErrUnsupported, err)
		}
		dst, step = dst[len(out):], step+int64(steps)
	}
	return nil
}

// check applies the rules to what has been converted.
func (c *conversion) check(out, in []byte) error {
	r := c.rules
	rounds := r != nil && r.AsNumPy && c.to.Kind() == convert.KindFloat
	if r == nil || rounds && r.Notices == nil {
		return nil
	}
	switch err := c.converter.Check(out, in); {
	case err == nil:
		return nil
	case errors.Is(err, convert.ErrNotFinite):
		return fmt.Errorf("tensor %q has a NaN or an infinity, which %s cannot hold; "+
			"find the damage with `ztfs stats`, or spare the tensor with --keep", r.Tensor, c.to)
	case rounds:
		r.Notices.AddAbout("finite values too large for "+string(c.to)+" became infinities or NaN in: %s; "+
			"a wider type would keep them", r.Tensor)
		return nil
	}
	err := r.Allowed.Check(model.Overflow, "tensor %q has values too large for %s, which would be clamped; "+
		"a wider type would keep them", r.Tensor, c.to)
	if err == nil {
		c.converter.Clamp(out, in)
		r.Notices.AddAbout("values too large for "+string(c.to)+" were clamped in: %s", r.Tensor)
	}
	return err
}

// fillOnAllCores is for quantizing, where one core cannot keep up with a pack or a single reader.
// The cores take batches in order, which suits a source that is decoded as a stream.
func (c *conversion) fillOnAllCores(dst []byte, step int64) error {
	batchSteps := ScratchBytes / c.srcStep
	batchBytes := batchSteps * c.dstStep
	cores := min(runtime.GOMAXPROCS(0), (len(dst)+batchBytes-1)/batchBytes)
	if cores < 2 {
		return c.fill(dst, step)
	}
	errs := make([]error, cores)
	var taken atomic.Int64
	work := func(err *error) {
		for *err == nil {
			batch := int(taken.Add(1) - 1)
			start := batch * batchBytes
			if start >= len(dst) {
				return
			}
			*err = c.fill(dst[start:min(start+batchBytes, len(dst))], step+int64(batch*batchSteps))
		}
	}
	var helpers sync.WaitGroup
	for i := range errs[1:] {
		helpers.Go(func() { work(&errs[i+1]) })
	}
	work(&errs[0])
	helpers.Wait()
	return cmp.Or(errs...)
}
