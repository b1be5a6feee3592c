package draft

import (
	"bytes"
	"errors"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Recode returns the stored bytes of the tensor with the values of a kept draft. It goes through all of them, to check them.
func (f Form) Recode(kept mmapio.Source, allowed model.Allowed) (mmapio.Source, error) {
	c, err := f.codecFor(kept)
	if err != nil {
		return nil, err
	}
	stored, chunkSize := f.Tensor.Data(), int64(c.chunkUnits()*c.stored)
	fill := func(p []byte, off int64) error {
		room := buffers.Get().(*[chunkBytes]byte)
		defer buffers.Put(room)
		for len(p) > 0 {
			chunk := off / chunkSize
			data, _ := mmapio.Clip(room[:chunkSize], chunk*chunkSize, stored.Size())
			changed, err := c.changedSince(stored, chunk)
			if err = errors.Join(err, mmapio.ReadFull(stored, data, chunk*chunkSize)); err != nil {
				return err
			}
			if err := c.recodeChunk(data, chunk, changed, allowed); err != nil {
				return err
			}
			n := copy(p, data[off%chunkSize:])
			p, off = p[n:], off+int64(n)
		}
		return nil
	}
	for chunk := range c.chunks() {
		if err := fill(make([]byte, 1), chunk*chunkSize); err != nil {
			return nil, err
		}
	}
	return mmapio.Func(stored.Size(), fill), nil
}

// recodeChunk gives data the values that it had refused. It took all others when the
// draft was kept, so any of those that differs now was written later, and must not be undone.
func (c *codec) recodeChunk(data []byte, chunk int64, changed unitSet, allowed model.Allowed) error {
	room := buffers.Get().(*[chunkBytes]byte)
	defer buffers.Put(room)
	refused, err := c.encode(room[:], chunk, changed, nil)
	if err != nil && refused == nil {
		return err
	}
	for start, end := range changed.runs() {
		if !bytes.Equal(room[start*c.stored:end*c.stored], data[start*c.stored:end*c.stored]) {
			return unfit("the tensor has been changed in another way since")
		}
	}
	_, err = c.encode(data, chunk, refused, allowed)
	return err
}
