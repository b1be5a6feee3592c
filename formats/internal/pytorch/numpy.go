package pytorch

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var numpyKinds = map[string]string{"f": "float", "i": "int", "u": "uint", "c": "complex"}

// numpyElement returns the element that a pickled numpy.dtype describes, whose size is 0 unless it is a number.
func numpyElement(value any) (e element, bigEndian bool) {
	object, _ := value.(*pickle.Object)
	if classOf(object) != "numpy.dtype" {
		return e, false
	}
	code, _ := at(object.Args, 0).(string)
	if code == "b1" {
		return elementNamed("bool"), false
	}
	kind := strings.TrimRight(code[:min(len(code), 4)], "0123456789")
	size, _ := strconv.Atoi(code[len(kind):min(len(code), 4)])
	return elementNamed(numpyKinds[kind] + strconv.Itoa(8*size)), at(sequence(object.State), 1) == ">"
}

// numpyArray returns nil unless the array holds numbers.
func (w *walker) numpyArray(content, dtype, dimensions any, fortran bool) *model.Tensor {
	e, bigEndian := numpyElement(dtype)
	shape, hasShape := integers(dimensions)
	size, err := e.dtype.Size(shape)
	if text, ok := content.(string); ok && w.spend(len(text)) { // Python 2 had no other bytes.
		content = []byte(text)
	}
	raw, _ := w.bytes(content)
	if err != nil || !hasShape || size != int64(len(raw)) {
		return nil
	}
	data := mmapio.Bytes(raw)
	if fortran {
		data = mmapio.FromColumnMajor(data, e.size, shape...)
	}
	if bigEndian {
		data = model.FromBigEndian(e.dtype, data)
	}
	return model.NewTensor("", e.dtype, shape, data)
}

func numpyScalar(t *model.Tensor) (any, bool) {
	var raw [8]byte
	if t == nil || t.Size() > 8 || mmapio.ReadFull(t.Data(), raw[:t.Size()], 0) != nil {
		return nil, false
	}
	n, unused := binary.LittleEndian.Uint64(raw[:]), 64-8*t.Size()
	switch dtype := t.DType(); {
	case dtype == convert.Bool:
		return n != 0, true
	case dtype == convert.Float32:
		return float64(math.Float32frombits(uint32(n))), true
	case dtype == convert.Float64:
		return math.Float64frombits(n), true
	case dtype.Kind() == convert.KindInt:
		return int64(n) << unused >> unused, true
	}
	return model.Uint(n), t.DType().Kind() == convert.KindUint
}
