package pytorch

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/internal/formatkit"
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
	if class, ok := at(object.Args, 0).(pickle.Global); ok { // such as ml_dtypes.bfloat16
		if e = elementNamed(lastName(class)); e.dtype.Block().Elements != 1 {
			e.size = 0
		}
		return e, at(sequence(object.State), 1) == ">"
	}
	code, _ := at(object.Args, 0).(string)
	if code == "b1" {
		return elementNamed("bool"), false
	}
	kind := strings.TrimRight(code[:min(len(code), 4)], "0123456789")
	size, _ := strconv.Atoi(code[len(kind):min(len(code), 4)])
	return elementNamed(numpyKinds[kind] + strconv.Itoa(8*size)), at(sequence(object.State), 1) == ">"
}

// array is the fields of a pickled NumPy array.
type array struct {
	content, dtype, shape any
	fortran               bool
	// axes, unless nil, is how the array of that shape is then transposed.
	axes any
}

func parseArray(object *pickle.Object) (a array, ok bool) {
	var state []any // version, shape, type, whether in Fortran order, bytes
	switch classOf(object) {
	case "numpy.core.numeric._frombuffer", "numpy._core.numeric._frombuffer":
		args := object.Args
		return array{at(args, 0), at(args, 1), at(args, 2), at(args, 3) == "F", at(args, 4)}, true
	case "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct":
		state = sequence(object.State)
	case "jax._src.array._reconstruct_array", "jax._src.device_array.reconstruct_device_array":
		state = sequence(at(object.Args, 2))
	default:
		return a, false
	}
	return array{content: at(state, 4), dtype: at(state, 2), shape: at(state, 1), fortran: at(state, 3) == true}, true
}

// numpyArray returns nil unless the array holds numbers.
func (w *walker) numpyArray(a array) *model.Tensor {
	e, bigEndian := numpyElement(a.dtype)
	shape, hasShape := integers(a.shape)
	size, err := e.dtype.Size(shape)
	if err != nil || !hasShape || e.size == 0 {
		return nil
	}
	var r record
	if _, outOfBand := a.content.(*pickle.Persistent); outOfBand {
		r.data = mmapio.Broken(size, errors.New("its bytes were handed to a buffer_callback, and are not in the file; pickle it without one"))
	} else if content, ok := w.bytesOf(a.content); ok && content.mayHold(size) {
		r = w.recordIn(content, 0, size)
	} else {
		return nil
	}
	v := view{element: e, shape: shape, strides: denseStrides(shape, a.fortran)}
	if a.axes != nil && !v.transpose(a.axes) {
		return nil
	}
	r.bigEndian = bigEndian
	t, _ := r.tensor(v, 0, w.cache) // The view fits, since the sizes agree.
	return t
}

func denseStrides(shape []int64, fortran bool) []int64 {
	strides, stride := make([]int64, len(shape)), int64(1)
	for i := range shape {
		if !fortran {
			i = len(shape) - 1 - i
		}
		strides[i], stride = stride, stride*shape[i]
	}
	return strides
}

// transpose reports whether order is a permutation of the axes, and applies it.
func (v *view) transpose(order any) bool {
	axes, _ := integers(order)
	var shape, strides []int64
	for i, axis := range axes {
		if axis >= int64(len(v.shape)) || slices.Contains(axes[:i], axis) {
			return false
		}
		shape, strides = append(shape, v.shape[axis]), append(strides, v.strides[axis])
	}
	whole := len(shape) == len(v.shape)
	v.shape, v.strides = shape, strides
	return whole
}

func numpyScalar(t *model.Tensor) (any, bool) {
	var raw [8]byte
	if t == nil || t.Size() > 8 || mmapio.ReadFull(t.Data(), raw[:t.Size()], 0) != nil {
		return nil, false
	}
	return formatkit.Number(t.DType(), raw[:t.Size()])
}
