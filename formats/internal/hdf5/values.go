package hdf5

import (
	"cmp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

// valueCost is roughly the memory of one value of metadata.
const valueCost = 32

// attributes returns those of an object by name, and notes the ones that metadata cannot hold.
func (r *reader) attributes(path string, o object) (all model.Metadata) {
	add := func(m *message) {
		var entry model.Entry
		if err := r.isolate(func() { r.body(m).attribute(&entry) }); err != nil {
			r.leaveOut(path+"@"+entry.Key, int64(len(m.data)), err)
		} else {
			all = append(all, entry)
		}
	}
	for _, m := range o {
		switch m.kind {
		case msgAttribute:
			add(&m)
		case msgAttributeInfo:
			visit := func(heap *fractalHeap, record *fields) { add(&message{data: heap.get(record, 8).data}) }
			if err := r.isolate(func() { r.fields(m.data).walkDense(2, visit) }); err != nil {
				r.leaveOut(path+"@*", 0, err)
			}
		}
	}
	slices.SortFunc(all, func(a, b model.Entry) int { return cmp.Compare(a.Key, b.Key) })
	return slices.CompactFunc(all, func(a, b model.Entry) bool { return a.Key == b.Key })
}

// attribute sets the key first, so that an error can name it.
func (f *fields) attribute(entry *model.Entry) {
	version, flags := f.int(1), f.int(1)
	nameSize, typeSize, spaceSize := f.int(2), f.int(2), f.int(2)
	alignment := int64(1)
	switch version {
	case 1:
		alignment, flags = 8, 0
	case 3:
		f.skip(1) // the character set
	}
	entry.Key = cString(f.padded(nameSize, alignment))
	t := f.body(&message{msgDatatype, (flags & 1) * sharedMessage, f.padded(typeSize, alignment)}).datatype(0)
	space := f.body(&message{msgDataspace, (flags >> 1 & 1) * sharedMessage, f.padded(spaceSize, alignment)}).dataspace()
	if !space.null {
		entry.Value = f.values(t, slices.Concat(space.shape, t.axes))
	}
}

// values reads an array of strings or real numbers as nested lists.
func (f *fields) values(t datatype, shape []int64) any {
	if !f.spend(valueCost) || !f.require(len(shape) < model.MaxNesting, "an array has too many axes") {
		return nil
	}
	if len(shape) > 0 {
		list := []any{}
		for i := int64(0); i < shape[0] && f.err == nil; i++ {
			list = append(list, f.values(t, shape[1:]))
		}
		return list
	}
	switch {
	case t.text && t.indirect:
		return cString(f.variable())
	case t.text:
		return cString(f.bytes(t.size))
	}
	return f.number(t)
}

func (f *fields) number(t datatype) any {
	kind, size := t.dtype.Kind(), t.dtype.Block().Bytes
	if kind == convert.KindUnknown || kind == convert.KindComplex || kind == convert.KindFloat && size == 1 {
		f.fail(unsupported("it is an attribute that holds neither text nor plain numbers; read it with h5py"))
		return nil
	}
	raw := slices.Clone(f.bytes(int64(size)))
	if t.bigEndian {
		slices.Reverse(raw)
	}
	value, _ := formatkit.Number(t.dtype, raw)
	return value
}
