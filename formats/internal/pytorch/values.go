package pytorch

import (
	"fmt"
	"math/big"
	"slices"

	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

func at(items []any, i int) any {
	if i < len(items) {
		return items[i]
	}
	return nil
}

func classOf(object *pickle.Object) pickle.Global {
	if object == nil {
		return ""
	}
	class, _ := object.Class.(pickle.Global)
	return class
}

// sequence returns the items of a tuple, list, set or torch.Size, or nil for any other value.
func sequence(value any) []any {
	if object, ok := value.(*pickle.Object); ok {
		if !slices.Contains([]pickle.Global{"torch.Size", "builtins.set", "__builtin__.set"}, classOf(object)) {
			return nil
		}
		value = at(object.Args, 0)
	}
	var items []any
	switch v := value.(type) {
	case pickle.Tuple:
		items = v
	case *pickle.List:
		items = v.Items
	default:
		return nil
	}
	if items == nil {
		return []any{}
	}
	return items
}

func isDict(value any) bool {
	_, ok := value.(*pickle.Dict)
	return ok
}

// lookup returns the value of a key among the first few of a dict, which is where PyTorch's own are.
func lookup(value any, key string) any {
	if dict, ok := value.(*pickle.Dict); ok {
		for i := 0; i < min(len(dict.Items), 128); i += 2 {
			if dict.Items[i] == key {
				return dict.Items[i+1]
			}
		}
	}
	return nil
}

// integers returns a shape or strides.
func integers(value any) ([]int64, bool) {
	items := sequence(value)
	if items == nil || len(items) > model.MaxRank {
		return nil, false
	}
	return model.Naturals(items)
}

// plain returns value as metadata, unless it holds a tensor, an object with a state or a cycle.
func (w *walker) plain(value any) (any, bool) {
	if scalar, ok := w.scalar(value); ok {
		return scalar, w.spend(valueCost)
	}
	if !w.enter(value) {
		return nil, false
	}
	defer w.leave(value)
	if items := sequence(value); items != nil {
		return w.plainItems(items)
	}
	switch v := value.(type) {
	case *pickle.Dict:
		return w.plainPairs(v.Items)
	case *pickle.Object:
		return w.plainCall(v)
	}
	return nil, false
}

func (w *walker) plainItems(items []any) ([]any, bool) {
	plain := []any{}
	for _, item := range items {
		value, ok := w.plain(item)
		if !ok {
			return nil, false
		}
		plain = append(plain, value)
	}
	return plain, true
}

func (w *walker) plainPairs(items []any) (model.Metadata, bool) {
	plain, uses := model.Metadata{}, map[string]int{}
	for i := 0; i < len(items); i += 2 {
		value, ok := w.plain(items[i+1])
		if !ok || !w.spend(entryCost) {
			return nil, false
		}
		plain = append(plain, model.Entry{Key: unique(uses, w.join("", items[i])), Value: value})
	}
	return plain, true
}

// plainCall writes an object such as a path or a device as the call that makes it.
func (w *walker) plainCall(object *pickle.Object) (string, bool) {
	class := classOf(object)
	if object.State != nil || len(object.List.Items)+len(object.Dict.Items) > 0 ||
		class == "collections.OrderedDict" || holdsElements(object) {
		return "", false
	}
	args, ok := w.plainItems(object.Args)
	if !ok {
		return "", false
	}
	list := model.AppendJSON(nil, args)
	return fmt.Sprintf("%s(%s)", class, list[1:len(list)-1]), w.spend(len(class) + len(list))
}

// maxDecimalBits bounds the integers that are shown in decimal, which takes more than linear time.
const maxDecimalBits = 1 << 14

// scalar returns value as metadata, if it has no parts that need a walk.
func (w *walker) scalar(value any) (any, bool) {
	switch v := value.(type) {
	case nil, bool, int64, float64:
		return v, true
	case string:
		w.spend(len(v))
		return v, true
	case pickle.Global:
		w.spend(len(v))
		return string(v), true
	case *big.Int:
		if w.spend(v.BitLen()); v.IsUint64() {
			return v.Uint64(), true
		}
		if v.BitLen() > maxDecimalBits {
			return fmt.Sprintf("%#x", v), true
		}
		return v.String(), true
	case *pickle.Object:
		if class := classOf(v); class == "numpy.core.multiarray.scalar" || class == "numpy._core.multiarray.scalar" {
			return numpyScalar(w.numpyArray(array{content: at(v.Args, 1), dtype: at(v.Args, 0), shape: pickle.Tuple{}}))
		}
	}
	content, ok := w.bytesOf(value)
	if !ok || content.Size() > maxBytesValue || !w.spend(int(content.Size())) {
		return nil, false
	}
	if blob, _ := value.(*pickle.Blob); blob != nil && blob.Text {
		text, err := mmapio.ReadAll(blob.Data)
		w.fail(err)
		return string(text), true
	}
	data, err := content.head(content.Size())
	w.fail(err)
	return data, true
}

// attribute returns that of an object, whether or not its class has slots.
func attribute(value any, name string) any {
	object, _ := value.(*pickle.Object)
	if object == nil {
		return nil
	}
	if both := sequence(object.State); both != nil {
		if found := lookup(at(both, 0), name); found != nil {
			return found
		}
		return lookup(at(both, 1), name)
	}
	return lookup(object.State, name)
}

func dotted(name, key string) string {
	if name == "" {
		return key
	}
	return name + "." + key
}
