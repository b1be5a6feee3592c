package hdf5

import (
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
)

// The classes of datatype.
const (
	classInteger = iota
	classFloat
	classTime
	classString
	classBitfield
	classOpaque
	classCompound
	classReference
	classEnum
	classVariable
	classArray
	classComplex
)

// datatype is the type of an element.
type datatype struct {
	class, size int64
	// dtype is unknown for anything but numbers that ztfs has a name for.
	dtype     convert.DType
	bigEndian bool
	// axes is the shape of an element that is itself an array of dtype.
	axes []int64
	// text is set for strings, of fixed or variable length.
	text bool
	// indirect is set if an element holds addresses, so that its bytes mean nothing elsewhere.
	indirect bool
	// itemSize is set if an element is a list of any length.
	itemSize int64
}

func (t datatype) numeric() bool { return t.dtype.Kind() != convert.KindUnknown }

// floatLayout is the bits of a floating-point type.
type floatLayout struct{ size, exponent, mantissa, bias int64 }

var floats = map[floatLayout]convert.DType{
	{8, 11, 52, 1023}: convert.Float64,
	{4, 8, 23, 127}:   convert.Float32,
	{2, 5, 10, 15}:    convert.Float16,
	{2, 8, 7, 127}:    convert.BFloat16,
	{1, 5, 2, 15}:     convert.Float8E5M2,
	{1, 4, 3, 7}:      convert.Float8E4M3FN,
}

var complexOf = map[convert.DType]convert.DType{convert.Float32: convert.Complex64, convert.Float64: convert.Complex128}

func (f *fields) datatype(depth int) datatype {
	first, flags := f.int(1), f.int(3)
	t, version := datatype{class: first & 15, size: f.int(4)}, first>>4
	t.dtype = convert.Unknown(fmt.Sprintf("|V%d", t.size))
	if !f.require(t.size > 0 && depth < model.MaxNesting, "a datatype is empty, or nested too deeply") {
		return t
	}
	alignment := int64(1) // of names
	if version < 3 {
		alignment = 8
	}
	switch t.class {
	case classInteger, classBitfield:
		name := "uint"
		if t.class == classInteger && flags&8 != 0 {
			name = "int"
		}
		if offset, precision := f.int(2), f.int(2); offset == 0 && precision == 8*t.size {
			t.become(convert.DType(fmt.Sprint(name, precision)), flags&1 != 0)
		}
	case classFloat:
		offset, precision := f.int(2), f.int(2)
		exponentAt, exponent, mantissaAt, mantissa, bias := f.int(1), f.int(1), f.int(1), f.int(1), f.int(4)
		const vaxOrder = 0x40
		if offset == 0 && precision == 8*t.size && mantissaAt == 0 && exponentAt == mantissa && flags&vaxOrder == 0 {
			t.become(floats[floatLayout{t.size, exponent, mantissa, bias}], flags&1 != 0)
		}
	case classTime:
		f.skip(2)
	case classString:
		t.text = true
	case classOpaque:
		f.skip(flags & 0xff)
	case classCompound:
		f.compound(&t, version, flags&0xffff, alignment, depth)
	case classReference:
		t.indirect = true
	case classEnum:
		f.enum(&t, flags&0xffff, alignment, depth)
	case classVariable:
		t.indirect, t.text, t.itemSize = true, flags&15 == 1, f.datatype(depth+1).size
	case classArray:
		f.array(&t, version, depth)
	case classComplex:
		const rectangular = 1
		if part := f.datatype(depth + 1); flags&7 == rectangular && part.axes == nil {
			t.become(complexOf[part.dtype], part.bigEndian)
		}
	default:
		f.fail(unsupported("its datatype is of class %d, which ztfs does not know; save it as plain numbers", t.class))
	}
	return t
}

// become makes t a number, if dtype is one of t's size.
func (t *datatype) become(dtype convert.DType, bigEndian bool) {
	if dtype.Kind() != convert.KindUnknown && int64(dtype.Block().Bytes) == t.size {
		t.dtype, t.bigEndian = dtype, bigEndian && t.size > 1
	}
}

// compound recognizes the pair of floats as which h5py and MATLAB store a complex number.
func (f *fields) compound(t *datatype, version, count, alignment int64, depth int) {
	var names []string
	var parts []datatype
	packed := true
	for i := int64(0); i < count && f.err == nil; i++ {
		names = append(names, f.name(alignment))
		offsetWidth := 4
		if version >= 3 {
			offsetWidth = widthOf(t.size)
		}
		offset := f.int(offsetWidth)
		if version == 1 {
			f.skip(28) // the axes of a member, from before there were array types
		}
		member := f.datatype(depth + 1)
		parts, t.indirect = append(parts, member), t.indirect || member.indirect
		packed = packed && offset == i*member.size && member.class == classFloat
	}
	named := slices.Equal(names, []string{"r", "i"}) || slices.Equal(names, []string{"real", "imag"})
	if named && packed && parts[0].dtype == parts[1].dtype && parts[0].bigEndian == parts[1].bigEndian {
		t.become(complexOf[parts[0].dtype], parts[0].bigEndian)
	}
}

// enum is its integers, or bool if it has the two names that h5py gives that.
func (f *fields) enum(t *datatype, count, alignment int64, depth int) {
	base := f.datatype(depth + 1)
	var names []string
	for i := int64(0); i < count && f.err == nil; i++ {
		names = append(names, f.name(alignment))
	}
	if values := f.bytes(count * base.size); string(values) == "\x00\x01" && slices.Equal(names, []string{"FALSE", "TRUE"}) {
		base.dtype = convert.Bool
	}
	t.become(base.dtype, base.bigEndian)
}

func (f *fields) array(t *datatype, version int64, depth int) {
	axes := make([]int64, f.int(1))
	if version < 3 {
		f.skip(3)
	}
	for i := range axes {
		axes[i] = f.int(4)
	}
	if version < 3 {
		f.skip(4 * int64(len(axes))) // a permutation that was never used
	}
	base := f.datatype(depth + 1)
	axes, t.indirect = append(axes, base.axes...), base.indirect
	if size, err := base.dtype.Size(axes); base.numeric() && err == nil && size == t.size {
		t.dtype, t.bigEndian, t.axes = base.dtype, base.bigEndian, axes
	}
}
