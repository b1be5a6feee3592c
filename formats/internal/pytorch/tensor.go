package pytorch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// maxElements keeps a count of the widest elements from overflowing in bytes.
const maxElements = 1 << 58

// element is a type and the size of one step along a stride, which is 0 if unknown.
type element struct {
	dtype convert.DType
	size  int64
}

// storageTypes has the integers that quantized storages hold, not their meaning.
var storageTypes = map[string]convert.DType{
	"Double": convert.Float64, "Float": convert.Float32, "Half": convert.Float16, "BFloat16": convert.BFloat16,
	"Long": convert.Int64, "Int": convert.Int32, "Short": convert.Int16, "Char": convert.Int8, "Byte": convert.Uint8,
	"Bool": convert.Bool, "ComplexFloat": convert.Complex64, "ComplexDouble": convert.Complex128,
	"QInt8": convert.Int8, "QUInt8": convert.Uint8, "QInt32": convert.Int32, "QUInt4x2": convert.Uint8, "QUInt2x4": convert.Uint8,
	"Untyped": convert.Uint8, "_Untyped": convert.Uint8,
}

// foreignSizes are those of the types of PyTorch that ztfs does not know.
var foreignSizes = map[string]int64{
	"complex32": 4, "bcomplex32": 4, "bits16": 2, "bits8": 1, "bits1x8": 1, "bits2x4": 1, "bits4x2": 1, "float8_e5m3fnu": 1,
}

func elementNamed(name string) element {
	if name == "float4_e2m1fn_x2" {
		return element{convert.Float4E2M1FN, 1}
	}
	if dtype := convert.DType(name); dtype.Block().Elements == 1 {
		return element{dtype, int64(dtype.Block().Bytes)}
	}
	return element{convert.Unknown(name), foreignSizes[name]}
}

func lastName(class any) string {
	name, _ := class.(pickle.Global)
	return string(name[strings.LastIndexByte(string(name), '.')+1:])
}

// storageID is what a pickle says of a storage.
type storageID struct {
	key     string
	element element
	// first and count are in elements. Only the legacy layout has storages that start inside another.
	first, count int64
	// packed says that several quantized values share a byte.
	packed bool
	// whole is the count of the storage itself, of which an old file may take a view.
	whole int64
}

func parseStorageID(value any) (id storageID, ok bool) {
	persistent, _ := value.(*pickle.Persistent)
	if persistent == nil {
		return id, false
	}
	fields := sequence(persistent.ID) // "storage", type, key, device, count, view
	if kind, _ := at(fields, 0).(string); kind != "storage" {
		return id, false
	}
	name := strings.TrimSuffix(lastName(at(fields, 1)), "Storage")
	id.packed = strings.HasPrefix(name, "Q") && strings.Contains(name, "x")
	if dtype, known := storageTypes[name]; known {
		name = string(dtype)
	}
	id.element = elementNamed(name)
	id.key, ok = at(fields, 2).(string)
	id.count, _ = at(fields, 4).(int64)
	id.whole = id.count
	if view := sequence(at(fields, 5)); view != nil {
		id.first, _ = at(view, 1).(int64)
		id.count, _ = at(view, 2).(int64)
	}
	return id, ok && min(id.first, id.count) >= 0 && max(id.first, id.count) <= maxElements
}

// view is a tensor as PyTorch holds it. Its offset and strides count elements.
type view struct {
	element        element
	offset         int64
	shape, strides []int64
}

// wholeStorage returns a storage that was saved by itself, as a vector.
func (w *walker) wholeStorage(id storageID) (*model.Tensor, error) {
	return w.tensorIn(id, view{element: id.element, shape: []int64{id.count}, strides: []int64{1}})
}

// rebuild does what torch._utils._rebuild_tensor and its later versions do.
func (w *walker) rebuild(function pickle.Global, args pickle.Tuple) (*model.Tensor, error) {
	id, hasStorage := w.storage(at(args, 0))
	offset, hasOffset := at(args, 1).(int64)
	shape, hasShape := integers(at(args, 2))
	strides, hasStrides := integers(at(args, 3))
	if !hasStorage || !hasOffset || !hasShape || !hasStrides || len(shape) != len(strides) || offset < 0 || offset > maxElements {
		return nil, fmt.Errorf("its storage, offset, shape or strides are damaged, or its rank exceeds the limit of %d", model.MaxRank)
	}
	v, flags := view{id.element, offset, shape, strides}, at(args, 6)
	if function == "torch._utils._rebuild_tensor_v3" {
		v.element, flags = elementNamed(lastName(at(args, 6))), at(args, 7)
	}
	t, err := w.tensorIn(id, v)
	if err != nil {
		return nil, err
	}
	negated, _ := lookup(flags, "neg").(bool)
	conjugated, _ := lookup(flags, "conj").(bool)
	if negated || conjugated {
		if t.Parts[0].Data = flipSigns(t, negated, conjugated); t.Parts[0].Stored != nil {
			t.Parts[0].Stored.Encoding = "negated"
		}
	}
	return t, nil
}

func (w *walker) tensorIn(id storageID, v view) (*model.Tensor, error) {
	r := w.records[id.key]
	if r == nil {
		return nil, fmt.Errorf("its storage %.100q is missing", id.key)
	}
	r.shown = true
	return r.tensor(v, id.first*id.element.size+v.offset*v.element.size, w.cache)
}

// tensor returns the view whose first element is start bytes into r.
func (r *record) tensor(v view, start int64, cache *mmapio.Cache) (*model.Tensor, error) {
	stored := r.stored
	t := model.NewTensor("", v.element.dtype, v.shape, nil)
	part := &t.Parts[0]
	if stored.Encoding != "" {
		part.Stored = &stored
	}
	if err := mmapio.Err(r.data); err != nil && v.element.size > 0 && v.contiguous() {
		size, sizeErr := convert.Elements(append([]int64{v.element.size}, v.shape...))
		part.Data = mmapio.Broken(size, err)
		return unpaired(t), sizeErr
	}
	if v.element.size == 0 {
		part.Data = mmapio.Broken(r.data.Size(), fmt.Errorf("the size of a %s element is not known; convert the tensor in PyTorch", part.DType))
		return t, nil
	}
	var err error
	if part.Data, err = v.rowMajor(r.data, start, cache); err != nil {
		return nil, err
	}
	r.viewed = min(r.viewed+part.Data.Size(), r.data.Size())
	mmapio.CheckAfter(r.data, r.viewed) // A storage may have more than its tensors show.
	if r.bigEndian && v.element.size > 1 {
		part.Data = formatkit.FromBigEndian(part.DType, part.Data)
	}
	if part.Data.Size() > r.data.Size() {
		stored.Repeated = r.data
	}
	switch {
	case stored.Encoding != model.Raw:
	case r.bigEndian && v.element.size > 1:
		stored.Encoding = "big-endian"
	case !v.contiguous():
		stored.Encoding = "strided"
	default:
		stored.Offset, stored.Size = stored.Offset+min(start, stored.Size), part.Data.Size()
	}
	return unpaired(t), nil
}

// unpaired corrects the shape of 4-bit floats, which PyTorch counts in pairs.
func unpaired(t *model.Tensor) *model.Tensor {
	if t.DType() == convert.Float4E2M1FN {
		if t.Shape = slices.Clone(t.Shape); len(t.Shape) == 0 {
			t.Shape = []int64{1}
		}
		t.Shape[len(t.Shape)-1] *= 2
	}
	return t
}

func (v view) rowMajor(storage mmapio.Source, start int64, cache *mmapio.Cache) (mmapio.Source, error) {
	if count, err := convert.Elements(v.shape); err != nil || count > maxElements {
		return nil, fmt.Errorf("its shape %s is too large", convert.FormatShape(v.shape))
	}
	strides := make([]int64, len(v.strides))
	for i, stride := range v.strides {
		strides[i] = min(stride, maxElements) * v.element.size
	}
	data := cache.Strided(storage, start, int(v.element.size), v.shape, strides)
	return data, mmapio.Err(data)
}

func (v view) contiguous() bool {
	stride := int64(1)
	for i, length := range slices.Backward(v.shape) {
		if length > 1 && v.strides[i] != stride {
			return false
		}
		stride *= length
	}
	return true
}

// flipSigns applies the negation and conjugation that PyTorch notes instead of computing.
func flipSigns(t *model.Tensor, negated, conjugated bool) mmapio.Source {
	src, size := t.Data(), t.DType().Block().Bytes
	kind := t.DType().Kind()
	if size < 2 || kind != convert.KindFloat && kind != convert.KindComplex {
		return mmapio.Broken(src.Size(), errors.New("it is a lazily negated view; save it after resolve_neg()"))
	}
	signs := make([]byte, size)
	if negated && kind == convert.KindComplex {
		signs[size/2-1] = 0x80
	}
	if negated != (conjugated && kind == convert.KindComplex) {
		signs[size-1] = 0x80
	}
	return mmapio.Units(src.Size(), int64(size), func(dst []byte, first int64) error {
		err := mmapio.ReadFull(src, dst, first*int64(size))
		for i := range dst {
			dst[i] ^= signs[i%size]
		}
		return err
	})
}

// sparse returns nil for what the layouts of package model cannot say: blocks, batches and dense dimensions.
func (w *walker) sparse(args pickle.Tuple) (*model.Tensor, error) {
	layout, _ := at(args, 0).(*pickle.Object)
	if layout == nil {
		return nil, nil
	}
	t, fields := &model.Tensor{}, sequence(at(args, 1))
	var roles []string
	switch name, _ := at(layout.Args, 0).(string); name {
	case "torch.sparse_coo":
		t.Layout, roles = model.SparseCOO, []string{"coords", "values"}
	case "torch.sparse_csr":
		t.Layout, roles = model.SparseCSR, []string{"indptr", "indices", "values"}
	default:
		return nil, nil
	}
	for i, role := range roles {
		array, err := w.denseTensor(at(fields, i))
		if array == nil || role != "coords" && len(array.Shape) != 1 {
			return nil, err
		}
		array.Parts[0].Role = role
		t.Parts = append(t.Parts, array.Parts[0])
	}
	model.SortParts(t.Parts)
	var ok bool
	if t.Shape, ok = integers(at(fields, len(roles))); !ok {
		return nil, nil
	}
	return t, nil
}

// denseTensor returns nil if value is none.
func (w *walker) denseTensor(value any) (*model.Tensor, error) {
	if id, ok := w.storage(value); ok {
		return w.wholeStorage(id)
	}
	if persistent, ok := value.(*pickle.Persistent); ok { // The tar layout keeps whole tensors outside its pickle.
		value = persistent.ID
	}
	object, _ := value.(*pickle.Object)
	switch class := classOf(object); class {
	case "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor_v3":
		return w.rebuild(class, object.Args)
	}
	a, ok := parseArray(object)
	if !ok {
		return nil, nil
	}
	t := w.numpyArray(a)
	w.settled[object] = t != nil
	return t, nil
}
