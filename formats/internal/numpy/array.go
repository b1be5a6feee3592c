package numpy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ReadArray reads one .npy file as a tensor: little-endian and row-major, however it was saved.
// Strings, dates and other types that are not numbers get an unknown dtype. Its part has no Stored.
func ReadArray(name string, src mmapio.Source) (*model.Tensor, error) {
	a, err := readArray(mmapio.NewReader(src), src)
	if err != nil {
		return nil, err
	}
	if followed, err := startsWith(a.rest, magic); err != nil || followed {
		return nil, cmp.Or(err, errors.New("it holds several arrays; save each to a file of its own"))
	}
	return a.tensor(name, nil), nil
}

// array is a .npy file whose header has been checked.
type array struct {
	header
	dtype     convert.DType
	itemSize  int64
	bigEndian bool
	data      mmapio.Source
	rest      mmapio.Source // of the file
}

// readArray takes the header from r, which reads src from its start.
func readArray(r io.Reader, src mmapio.Source) (*array, error) {
	h, err := readHeader(r, src.Size())
	if err != nil {
		return nil, err
	}
	a := &array{header: h}
	if err := a.parseDescr(); err != nil {
		return nil, err
	}
	if len(h.shape) > model.MaxRank {
		return nil, fmt.Errorf("rank %d exceeds the limit of %d", len(h.shape), model.MaxRank)
	}
	size, err := convert.Elements(append([]int64{a.itemSize}, h.shape...))
	if err != nil || size > math.MaxInt64-h.size {
		return nil, fmt.Errorf("shape %s is too large: its size overflows", convert.FormatShape(h.shape))
	}
	if size > src.Size()-h.size {
		return nil, formatkit.CutOff("an array of shape "+convert.FormatShape(h.shape), h.size+size, src.Size())
	}
	a.data, a.rest = mmapio.Slice(src, h.size, size), mmapio.Slice(src, h.size+size, src.Size()-h.size-size)
	return a, nil
}

// typeString is NumPy's dtype.str: a byte order, a kind, a size, and for times a unit.
var typeString = regexp.MustCompile(`^([<>|=]?)(([a-zA-Z])(\d{0,9}))(\[\w+\])?$`)

// typeCharacters are the one-letter codes that numpy.dtype also takes, and other writers use.
var typeCharacters = map[string]string{
	"?": "b1", "b": "i1", "B": "u1", "h": "i2", "H": "u2", "i": "i4", "I": "u4", "q": "i8", "Q": "u8",
	"e": "f2", "f": "f4", "d": "f8", "F": "c8", "D": "c16",
}

// unpackedType matches the types of ml_dtypes that take a byte for each element, where ztfs has no such type.
var unpackedType = regexp.MustCompile(`^(float[468]_e\w+|u?int[124])$`)

func (a *array) parseDescr() error {
	descr := a.descr
	if name := strings.TrimLeft(descr, "<>|="); typeCharacters[name] != "" {
		descr = strings.TrimSuffix(descr, name) + typeCharacters[name]
	}
	// With ml_dtypes, NumPy loads a type by its name.
	switch named := convert.DType(descr); {
	case named.Block().Elements == 1:
		a.dtype, a.itemSize = named, int64(named.Block().Bytes)
		return nil
	case unpackedType.MatchString(descr):
		a.dtype, a.itemSize = convert.Unknown(descr), 1
		return nil
	}
	match := typeString.FindStringSubmatch(descr)
	if match != nil && match[3] == "O" {
		return unsupported("it is an array of pickled Python objects, which ztfs never loads; save arrays of numbers")
	}
	if match == nil || match[4] == "" {
		return unsupported(fmt.Sprintf("its dtype %.40q is not one that numpy.save writes; save it again", a.descr))
	}
	a.itemSize, _ = strconv.ParseInt(match[4], 10, 64)
	if match[3] == "U" {
		a.itemSize *= 4 // the size counts UTF-32 characters
	}
	if a.dtype = convert.Unknown(a.descr); match[2] == "f1" {
		a.dtype = convert.Float8E5M2 // It is the one type that ml_dtypes gives this code.
	}
	for dtype, code := range codes {
		if code == match[2] {
			a.dtype, a.bigEndian = dtype, match[1] == ">" && a.itemSize > 1
		}
	}
	return nil
}

// transposed reports whether the order of the elements differs from row-major.
func (a *array) transposed() bool {
	longAxes := slices.DeleteFunc(slices.Clone(a.shape), func(length int64) bool { return length == 1 })
	return a.fortran && len(longAxes) > 1 && a.data.Size() > 0
}

func (a *array) tensor(name string, cache *mmapio.Cache) *model.Tensor {
	data := a.data
	if a.transposed() {
		data = cache.FromColumnMajor(data, a.itemSize, a.shape...)
	}
	if a.bigEndian {
		data = formatkit.FromBigEndian(a.dtype, data)
	}
	return model.NewTensor(name, a.dtype, a.shape, data)
}

func unsupported(cause string) error { return mmapio.Mark(errors.ErrUnsupported, errors.New(cause)) }

func startsWith(src mmapio.Source, prefix string) (bool, error) {
	head, err := mmapio.Head(src, int64(len(prefix)))
	return string(head) == prefix, err
}
