package draft

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// chunkBytes is how much of a tensor is encoded at a time, in its wider type.
const chunkBytes = 512 << 10

var buffers = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// ErrUnfit is the kind of error for a draft that its tensor cannot take.
var ErrUnfit = errors.New("the tensor cannot take this")

var errShort = fmt.Errorf("%w: it is too short", ErrUnfit)

// Form says how a file shows a tensor.
type Form struct {
	Tensor *model.Tensor
	// DType is the type of a file that holds nothing but values. It is empty for a .npy file.
	DType convert.DType
}

// codec converts between a tensor's stored type and that of a file. Its unit is a value, or a quantized block.
type codec struct {
	decoder, encoder *convert.Converter // nil if the types are the same
	// shown and stored are the bytes of a unit.
	shown, stored int
	// values are the file's, without any header.
	values mmapio.Source
	dtype  convert.DType
}

// Editable reports whether ztfs can store what is written to a file of this form.
func (f Form) Editable(file mmapio.Source) bool {
	_, err := f.codecFor(file)
	return err == nil
}

// codecFor checks that file has the tensor's shape.
func (f Form) codecFor(file mmapio.Source) (*codec, error) {
	c, t := &codec{values: file, dtype: f.DType}, f.Tensor
	if f.DType == "" {
		array, err := formats.ReadArray("", file)
		if err != nil {
			// It may be on its way, so this is no reason to fail a close.
			return nil, mmapio.Mark(errShort, err)
		}
		if !slices.Equal(array.Shape, t.Shape) {
			return nil, unfit("it has the shape %s, and the tensor has %s",
				convert.FormatShape(array.Shape), convert.FormatShape(t.Shape))
		}
		c.values, c.dtype = array.Data(), array.DType()
	}
	if !c.convertFor(t) {
		return nil, unfit("it holds %s, which ztfs cannot store as %s", c.dtype, t.DType())
	}
	if got, want := c.values.Size(), t.Data().Size()/int64(c.stored)*int64(c.shown); got != want {
		err := unfit("it has %d bytes, and %s of shape %s takes %d", got, c.dtype, convert.FormatShape(t.Shape), want)
		if got < want {
			err = mmapio.Mark(errShort, err)
		}
		return nil, err
	}
	return c, nil
}

func unfit(format string, args ...any) error {
	return mmapio.Mark(ErrUnfit, fmt.Errorf(format, args...))
}

func (c *codec) convertFor(t *model.Tensor) (ok bool) {
	if c.dtype == t.DType() {
		c.shown = max(c.dtype.Block().Bytes, 1)
		if t.Data().Size()%int64(c.shown) != 0 {
			c.shown = 1
		}
		c.stored = c.shown
		return true
	}
	c.decoder, _ = convert.New(t.DType(), c.dtype)
	c.encoder, _ = convert.New(c.dtype, t.DType())
	if c.decoder == nil || c.encoder == nil {
		return false
	}
	_, c.shown, c.stored = c.encoder.Step()
	return true
}

// chunkUnits is how many units make a chunk.
func (c *codec) chunkUnits() int { return chunkBytes / max(c.shown, c.stored) }

func (c *codec) chunks() int64 {
	size := int64(c.chunkUnits() * c.shown)
	return (c.values.Size() + size - 1) / size
}

// changedSince returns the units of a chunk whose values are not those that the stored data gives.
func (c *codec) changedSince(stored mmapio.Source, chunk int64) (unitSet, error) {
	var room [3]*[chunkBytes]byte
	for i := range room {
		room[i] = buffers.Get().(*[chunkBytes]byte)
		defer buffers.Put(room[i])
	}
	first := chunk * int64(c.chunkUnits())
	units := int(min(int64(c.chunkUnits()), c.values.Size()/int64(c.shown)-first))
	now, before := room[0][:units*c.shown], room[1][:units*c.stored]
	if err := errors.Join(
		mmapio.ReadFull(c.values, now, first*int64(c.shown)),
		mmapio.ReadFull(stored, before, first*int64(c.stored)),
	); err != nil {
		return nil, err
	}
	if c.decoder != nil {
		c.decoder.Convert(room[2][:len(now)], before)
		before = room[2][:len(now)]
	}
	changed := newUnitSet(units)
	changed.addDiffering(0, c.shown, now, before)
	return changed, nil
}

// encode puts the changed units of a chunk in their places in dst. Those that the stored type cannot hold
// move from changed to the set that is returned, with the cause for the first of them.
func (c *codec) encode(dst []byte, chunk int64, changed unitSet, allowed model.Allowed) (refused unitSet, err error) {
	room := buffers.Get().(*[chunkBytes]byte)
	defer buffers.Put(room)
	first := chunk * int64(c.chunkUnits())
	start, end := changed.bounds()
	values := room[start*c.shown : end*c.shown]
	if err := mmapio.ReadFull(c.values, values, (first+int64(start))*int64(c.shown)); err != nil {
		return nil, err
	}
	encodeRun := func(start, end int) error {
		return c.encodeUnits(dst[start*c.stored:end*c.stored], room[start*c.shown:end*c.shown], allowed)
	}
	for start, end := range changed.runs() {
		if encodeRun(start, end) == nil {
			continue
		}
		for unit := start; unit < end; unit++ {
			cause := encodeRun(unit, unit+1)
			if cause == nil {
				continue
			}
			if refused == nil {
				refused, err = make(unitSet, len(changed)), c.explain(cause, first+int64(unit))
			}
			refused.add(unit)
			changed.remove(unit)
		}
	}
	return refused, err
}

func (c *codec) encodeUnits(dst, src []byte, allowed model.Allowed) error {
	if c.encoder == nil {
		copy(dst, src)
		return nil
	}
	c.encoder.Convert(dst, src)
	err := c.encoder.Check(dst, src)
	if errors.Is(err, convert.ErrOverflow) && allowed.Has(model.Overflow) {
		c.encoder.Clamp(dst, src)
		return nil
	}
	return err
}

func (c *codec) explain(cause error, unit int64) error {
	elements, _, _ := c.encoder.Step()
	place := "at"
	if elements > 1 {
		place = "in the block that starts at"
	}
	return unfit("%w, %s element %d", cause, place, unit*int64(elements))
}
