package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// The fields of TensorProto.
const (
	tensorDims, tensorType, tensorName, tensorRaw = 1, 2, 8, 9
	tensorExternal, tensorLocation                = 13, 14

	floatList, int32List, int64List, doubleList, uint64List = 4, 5, 7, 10, 11

	locatedExternally = 1

	floatType, int64Type, stringType = 1, 7, 8
)

// An elementType says how big an element is, and which list holds the values when there is no raw data.
type elementType struct {
	dtype convert.DType
	bits  int64
	list  protowire.Number
}

var elementTypes = map[uint64]elementType{
	1: {convert.Float32, 32, floatList}, 2: {convert.Uint8, 8, int32List}, 3: {convert.Int8, 8, int32List},
	4: {convert.Uint16, 16, int32List}, 5: {convert.Int16, 16, int32List}, 6: {convert.Int32, 32, int32List},
	7: {convert.Int64, 64, int64List}, 9: {convert.Bool, 8, int32List}, 10: {convert.Float16, 16, int32List},
	11: {convert.Float64, 64, doubleList}, 12: {convert.Uint32, 32, uint64List}, 13: {convert.Uint64, 64, uint64List},
	14: {convert.Complex64, 64, floatList}, 15: {convert.Complex128, 128, doubleList}, 16: {convert.BFloat16, 16, int32List},
	17: {convert.Float8E4M3FN, 8, int32List}, 18: {convert.Float8E4M3FNUZ, 8, int32List},
	19: {convert.Float8E5M2, 8, int32List}, 20: {convert.Float8E5M2FNUZ, 8, int32List},
	21: {convert.Unknown("UINT4"), 4, int32List}, 22: {convert.Unknown("INT4"), 4, int32List},
	23: {convert.Float4E2M1FN, 4, int32List}, 24: {convert.Float8E8M0FNU, 8, int32List},
	25: {convert.Unknown("UINT2"), 2, int32List}, 26: {convert.Unknown("INT2"), 2, int32List},
	27: {convert.Float6E2M3FN, 6, int32List}, 28: {convert.Float6E3M2FN, 6, int32List},
}

// tensorProto is what a TensorProto says, without its data.
type tensorProto struct {
	span
	site
	initializer bool
	// attributeField is set if the span is no TensorProto, but an attribute with its numbers in this field.
	attributeField protowire.Number

	name     string
	dims     []int64
	dataType uint64
	raw      *span
	// lists counts the fields that hold numbers, of which list is the last.
	lists int
	list  field

	external                 bool
	location, offset, length string

	// tensor is nil for strings, which have no bytes to show.
	tensor *model.Tensor
}

// graphName is the name by which the graph knows the tensor.
func (p *tensorProto) graphName() string { return cmp.Or(p.label, p.name) }

// shown excludes the value with which ConstantOfShape fills its output, which is a setting and no weight.
func (p *tensorProto) shown() bool {
	return p.dataType != stringType && !p.sparse && p.operator != "ConstantOfShape"
}

func (p *tensorProto) parse(r *wireReader) error {
	return r.each(p.span, func(f field) (err error) {
		switch f.number {
		case tensorDims:
			err = p.parseDims(r, f)
		case tensorType:
			p.dataType, _, err = r.number(f.start, protowire.VarintType)
		case tensorName:
			p.name, err = r.text(f)
		case tensorRaw:
			p.raw = &span{f.start, f.end}
		case tensorExternal:
			err = p.parseExternal(r, f)
		case tensorLocation:
			var location uint64
			location, _, err = r.number(f.start, protowire.VarintType)
			p.external = location == locatedExternally
		case floatList, int32List, int64List, doubleList, uint64List:
			p.lists, p.list = p.lists+1, f
		}
		return err
	})
}

func (p *tensorProto) parseDims(r *wireReader, f field) error {
	for dims := (numbers{wire: r, kind: protowire.VarintType, packed: f.span}); len(p.dims) <= model.MaxRank; {
		dim, ok, err := dims.next()
		if !ok {
			return err
		}
		p.dims = append(p.dims, int64(dim))
	}
	return fmt.Errorf("the rank of a tensor exceeds the limit of %d", model.MaxRank)
}

func (p *tensorProto) parseExternal(r *wireReader, f field) error {
	key, value, err := r.entry(f.span)
	switch key {
	case "location":
		p.location = path.Clean(value)
	case "offset":
		p.offset = value
	case "length":
		p.length = value
	}
	return err
}

// byteSize returns the size of the tensor's data, or -1 if its type is not known.
func (p *tensorProto) byteSize() (int64, error) {
	elements, err := convert.Elements(p.dims)
	element, known := elementTypes[p.dataType]
	switch {
	case err != nil || !known:
		return -1, err
	case elements > math.MaxInt64/element.bits-8:
		return 0, fmt.Errorf("shape %s is too large: its size overflows", convert.FormatShape(p.dims))
	}
	return (elements*element.bits + 7) / 8, nil
}

func (p *tensorProto) dtype() convert.DType {
	if element, known := elementTypes[p.dataType]; known {
		return element.dtype
	}
	return convert.Unknown(strconv.FormatUint(p.dataType, 10))
}

// numbers goes through the values of a tensor that has no raw data.
func (p *tensorProto) numbers(wire *wireReader) numbers {
	list := elementTypes[p.dataType].list
	kind := map[protowire.Number]protowire.Type{floatList: protowire.Fixed32Type, doubleList: protowire.Fixed64Type}[list] // or a varint
	return numbers{wire: wire, number: cmp.Or(p.attributeField, list), kind: kind, rest: p.span}
}

// listBits returns how many bits of data one number of the list holds. It packs 4-bit and 2-bit elements into a byte, but not 6-bit ones.
func (e elementType) listBits() int64 {
	switch {
	case e.list == floatList:
		return 32
	case e.list == doubleList:
		return 64
	case e.bits == 6:
		return 6
	}
	return max(e.bits, 8)
}

// inlinePart returns data that is within the model's file.
func (p *tensorProto) inlinePart(in model.Input, size int64) (model.Part, error) {
	element := elementTypes[p.dataType]
	switch {
	case p.raw != nil:
		return p.rawPart(in.Name, in.Source, *p.raw, size)
	case p.lists == 1 && p.list.number == element.list && (element.list == floatList || element.list == doubleList):
		return p.rawPart(in.Name, in.Source, p.list.span, size)
	case size < 0:
		cause := mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("ONNX data type %d is not known", p.dataType))
		return model.Part{DType: p.dtype(), Data: mmapio.Broken(0, cause)}, nil
	case size/((element.listBits()+7)/8) > p.size():
		return model.Part{}, fmt.Errorf("it has too few values for shape %s; export the model again", convert.FormatShape(p.dims))
	}
	data := in.Cache.Stream(size, func() (io.ReadCloser, error) {
		return io.NopCloser(&listReader{numbers: p.numbers(&wireReader{src: in.Source}), bits: element.listBits()}), nil
	})
	return model.Part{DType: p.dtype(), Data: data, Stored: &model.Stored{File: in.Name, Offset: p.start, Size: p.size(), Encoding: "list"}}, nil
}

// externalPart returns data that is in file.
func (p *tensorProto) externalPart(file mmapio.Source, size int64) (model.Part, error) {
	offset, ok := parseCount(p.offset, 0)
	fallback := size
	if size < 0 {
		fallback = max(file.Size()-offset, 0)
	}
	length, alsoOK := parseCount(p.length, fallback)
	switch {
	case !ok || !alsoOK || length > math.MaxInt64-offset:
		return model.Part{}, fmt.Errorf("its external offset %q or length %q is no count of bytes; export the model again", p.offset, p.length)
	case offset+length > file.Size():
		return model.Part{}, fmt.Errorf("%q: %w", p.location, formatkit.CutOff("the tensor", offset+length, file.Size()))
	}
	return p.rawPart(p.location, file, span{offset, offset + length}, size)
}

func parseCount(text string, fallback int64) (int64, bool) {
	if text == "" {
		return fallback, true
	}
	count, err := strconv.ParseInt(text, 10, 64)
	return count, err == nil && count >= 0
}

func (p *tensorProto) rawPart(name string, file mmapio.Source, s span, size int64) (model.Part, error) {
	if size >= 0 && s.size() != size {
		return model.Part{}, fmt.Errorf("its size is %d bytes, but %s of shape %s needs %d; export the model again",
			s.size(), p.dtype(), convert.FormatShape(p.dims), size)
	}
	stored := &model.Stored{File: name, Offset: s.start, Size: s.size(), Encoding: model.Raw}
	return model.Part{DType: p.dtype(), Data: mmapio.Slice(file, s.start, s.size()), Stored: stored}, nil
}

// listReader strings together the low bits of the numbers of a list.
type listReader struct {
	numbers
	bits    int64
	pending uint64
	left    int64 // bits of pending
}

func (r *listReader) Read(p []byte) (n int, err error) {
	for ; n < len(p); n++ {
		for r.left < 8 {
			value, ok, err := r.next()
			switch {
			case err != nil:
				return n, err
			case !ok && r.left == 0:
				return n, io.EOF
			case !ok:
				r.left = 8 // The last byte is padded.
			default:
				r.pending, r.left = r.pending|value&(1<<r.bits-1)<<r.left, r.left+r.bits
			}
		}
		p[n], r.pending, r.left = byte(r.pending), r.pending>>8, r.left-8
	}
	return n, nil
}
