package hdf5

import (
	"bytes"
	"errors"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// The classes of layout.
const (
	layoutCompact = iota
	layoutContiguous
	layoutChunked
)

// maxText is the largest dataset of strings that becomes metadata.
const maxText = 1 << 20

// dataset is an array, as far as its header describes it.
type dataset struct {
	dataspace
	element datatype
	size    int64
	// fill is the element that stands wherever nothing was written. It is nil for zero.
	fill []byte
}

// addDataset shows numbers and records as a tensor, and strings as metadata.
func (r *reader) addDataset(path string, o object) {
	d := &dataset{dataspace: r.body(o.find(msgDataspace)).dataspace(), element: r.body(o.find(msgDatatype)).datatype(0)}
	var err error
	d.size, err = convert.Elements(append([]int64{d.element.size}, d.shape...))
	shape := append(slices.Clone(d.shape), d.element.axes...)
	if !r.require(err == nil && d.size < 1<<60 && len(shape) <= model.MaxRank, "a dataset is impossibly large") {
		return
	}
	attributes := r.attributes(path, o)
	if d.null {
		r.addMetadata(path, nil)
		r.addAttributes(path, attributes)
		return
	}
	part := model.Part{DType: d.element.dtype, Stored: &model.Stored{File: r.name, Encoding: model.Raw}}
	if err := r.isolate(func() { part.Data = r.storage(d, o, part.Stored) }); err != nil {
		part.Data, part.Stored.Encoding = mmapio.Broken(d.size, err), "unknown"
	}
	switch {
	case r.err != nil:
	case d.element.text || d.element.indirect:
		r.addText(path, d, part.Data)
		r.addAttributes(path, attributes)
	default:
		// h5py stores bfloat16 as opaque bytes, so Keras notes the type beside them.
		if attributes.Get("dtype") == "bfloat16" && d.element.class == classOpaque && d.element.size == 2 {
			part.DType, attributes = convert.BFloat16, attributes.Without("dtype")
		}
		if d.element.bigEndian && mmapio.Err(part.Data) == nil {
			part.Data, part.Stored.Encoding = formatkit.FromBigEndian(part.DType, part.Data), then("big-endian", part.Stored.Encoding)
		}
		r.adjustForArchive(part.Stored)
		r.Tensors = append(r.Tensors, &model.Tensor{Name: path, Shape: shape, Parts: []model.Part{part}, Attributes: attributes})
	}
}

// then names two encodings in the order in which they were applied.
func then(first, second string) string {
	switch {
	case first == model.Raw:
		return second
	case second == model.Raw:
		return first
	}
	return first + "+" + second
}

func (r *reader) addText(path string, d *dataset, data mmapio.Source) {
	err := errors.New("it holds references, ragged lists or much text, not an array of numbers; read it with h5py")
	if d.element.text && d.size <= maxText {
		var value any
		err = r.isolate(func() {
			r.spend(d.size)
			raw, err := mmapio.ReadAll(data)
			r.fail(err)
			value = r.fields(raw).values(d.element, d.shape)
		})
		if err == nil {
			r.addMetadata(path, value)
			return
		}
	}
	if r.leaveOut(path, r.contentSize(d, data), err); !d.element.indirect {
		r.Origin.LeftOut[len(r.Origin.LeftOut)-1].Data = data
	}
}

// contentSize counts the items of lists, which lie in a heap. Of a long dataset it counts only the first lists.
func (r *reader) contentSize(d *dataset, data mmapio.Source) (size int64) {
	if d.element.itemSize == 0 || d.element.size < 4 || !r.spend(min(d.size, maxText)) {
		return d.size
	}
	lists, err := mmapio.Head(data, maxText)
	if err != nil {
		return d.size
	}
	for ; int64(len(lists)) >= d.element.size; lists = lists[d.element.size:] {
		// Each starts with its length.
		size += int64(min(uint64(le.Uint32(lists))*uint64(d.element.itemSize), uint64(r.src.Size()-size)))
	}
	return max(size, d.size)
}

// storage returns the elements of d in the file's byte order, and notes where they are.
func (r *reader) storage(d *dataset, o object, stored *model.Stored) mmapio.Source {
	if o.find(msgExternalFiles) != nil {
		r.fail(unsupported("its data is in external files, which ztfs does not follow; gather it with h5repack"))
	}
	d.fill = r.fillValue(o)
	r.require(len(d.fill) == 0 || int64(len(d.fill)) == d.element.size, "a fill value is not of its dataset's type")
	f := r.body(o.find(msgLayout))
	version := f.int(1)
	if version < 3 || version > 5 {
		r.fail(unsupported("its layout is of version %d, which ztfs does not read; rewrite the file with h5repack", version))
	}
	switch class := f.int(1); {
	case r.err != nil:
	case d.size == 0:
		return mmapio.Zeros(0)
	case class == layoutCompact:
		stored.Size, stored.Encoding = d.size, "compact"
		return mmapio.Bytes(bytes.Clone(r.fields(f.bytes(f.int(2))).bytes(d.size)))
	case class == layoutContiguous:
		address, size := f.address(), f.length()
		if address == undefined {
			stored.Encoding, stored.Repeated = "fill", mmapio.Bytes(d.fill)
			return d.filled(d.size)
		}
		if r.require(size >= d.size, "a dataset has less storage than its shape needs") && r.holds(address, d.size) {
			stored.Offset, stored.Size = r.base+address, d.size
			return mmapio.Slice(r.src, address, d.size)
		}
	case class == layoutChunked:
		return r.chunked(d, o, version, f, stored)
	default:
		r.fail(unsupported("it is a virtual dataset, which ztfs does not follow; open the files that it maps"))
	}
	return nil
}

func (p *parser) fillValue(o object) []byte {
	if m := o.find(msgFillValue); m != nil {
		f := p.body(m)
		if version := f.int(1); version < 3 && f.skip(2).int(1) == 0 || version >= 3 && f.int(1)&0x20 == 0 {
			return nil
		}
		return bytes.Clone(f.bytes(f.int(4)))
	}
	if m := o.find(msgOldFillValue); m != nil {
		f := p.body(m)
		return bytes.Clone(f.bytes(f.int(4)))
	}
	return nil
}

// filled returns size bytes of the fill value.
func (d *dataset) filled(size int64) mmapio.Source {
	if len(d.fill) == 0 {
		return mmapio.Zeros(size)
	}
	return mmapio.Strided(mmapio.Bytes(d.fill), 0, len(d.fill), []int64{size / d.element.size}, []int64{0})
}
