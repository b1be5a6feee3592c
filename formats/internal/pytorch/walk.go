package pytorch

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/internal/ranks"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// A pickle can refer to one value many times, so a small one can unfold without
// end. The walk pays for what it visits and makes, from a budget that follows the
// pickle's size. The costs are roughly in bytes of memory.
const (
	baseBudget    = 32 << 20
	budgetPerByte = 64
	valueCost     = 16
	entryCost     = 128
	tensorCost    = 512
)

// walker flattens a checkpoint to tensors and metadata under dotted names.
type walker struct {
	model.Container
	// checkpoint is the one being walked.
	*checkpoint
	cache  *mmapio.Cache
	budget int64
	depth  int
	// open holds the containers on the way down. A reference back to one is passed over.
	open map[any]bool
	// shown holds the objects without tensors that have been walked. Settings refer to each other a lot.
	shown map[*pickle.Object]bool
	// tensorNames and keys count the uses of each name.
	tensorNames, keys map[string]int
	// settled holds the objects that need no further notice, and passed what is known not to be shown.
	settled map[*pickle.Object]bool
	passed  []passedOver
	// embedded holds the storages that a plain pickle has within itself.
	embedded map[*pickle.Object]storageID
	// shares places the tensors that are one rank's. partial names those of which other ranks have more.
	shares  map[*model.Tensor]ranks.Share
	partial []string
	err     error
}

// newWalker goes through the checkpoints of one file, each under its own prefix.
func newWalker(cache *mmapio.Cache, checkpoints ...*checkpoint) *walker {
	w := &walker{
		cache: cache, budget: baseBudget,
		open: map[any]bool{}, shown: map[*pickle.Object]bool{}, tensorNames: map[string]int{}, keys: map[string]int{},
		settled: map[*pickle.Object]bool{}, embedded: map[*pickle.Object]storageID{},
		shares: map[*model.Tensor]ranks.Share{},
	}
	for _, c := range checkpoints {
		w.add(c)
	}
	return w
}

func (w *walker) allow(pickleSize int64) {
	w.budget = min(w.budget+budgetPerByte*min(pickleSize, model.MaxIndexBytes), 4*model.MaxIndexBytes)
}

func (w *walker) add(c *checkpoint) {
	w.checkpoint = c
	w.allow(c.size)
	w.walk(c.prefix, c.root)
	w.noteUnshown()
	w.Origin.LeftOut = append(w.Origin.LeftOut, c.leftOut...)
}

func (w *walker) finish(format string) (*model.Container, error) {
	if w.err != nil {
		return nil, w.err
	}
	origin := model.Origin{Format: format, LeftOut: w.Origin.LeftOut, Incomplete: w.incompleteness()}
	return &model.Container{Tensors: w.Tensors, Metadata: w.Metadata, Origin: origin}, nil
}

func (w *walker) fail(err error) { w.err = cmp.Or(w.err, err) }

func (w *walker) spend(cost int) bool {
	if w.budget -= int64(cost); w.budget < 0 && w.err == nil {
		w.err = errors.New("its pickle repeats its own values so often that it exceeds the limit for its size; save a plain state_dict")
	}
	return w.err == nil
}

// enter reports whether to go into value. If so, leave must follow.
func (w *walker) enter(value any) bool {
	if w.depth > model.MaxNesting && w.err == nil {
		w.err = fmt.Errorf("its values are nested deeper than the limit of %d; save a plain state_dict", model.MaxNesting)
	}
	if !w.spend(valueCost) || w.open[identity(value)] {
		return false
	}
	if w.depth++; identity(value) != nil {
		w.open[value] = true
	}
	return true
}

func (w *walker) leave(value any) {
	w.depth--
	delete(w.open, identity(value))
}

// identity is nil for a value that cannot close a cycle.
func identity(value any) any {
	switch value.(type) {
	case *pickle.List, *pickle.Dict, *pickle.Object:
		return value
	}
	return nil
}

func (w *walker) walk(name string, value any) {
	if dict, ok := value.(*pickle.Dict); !ok || len(dict.Items) == 0 && name != "" {
		if plain, ok := w.plain(value); ok {
			w.addEntry(name, plain)
			return
		}
	}
	if !w.enter(value) {
		return
	}
	defer w.leave(value)
	if t, err := w.denseTensor(value); t != nil || err != nil {
		w.addTensor(name, t, err)
	} else if items := sequence(value); items != nil {
		w.walkItems(name, items)
	} else if dict, ok := value.(*pickle.Dict); ok {
		w.walkPairs(name, dict.Items)
	} else if object, ok := value.(*pickle.Object); ok && !w.shown[object] {
		tensors := len(w.Tensors)
		w.walkObject(name, object)
		w.shown[object] = len(w.Tensors) == tensors
	}
}

func (w *walker) walkItems(name string, items []any) {
	for i := 0; i < len(items) && w.err == nil; i++ {
		w.walk(w.join(name, int64(i)), items[i])
	}
}

func (w *walker) walkPairs(name string, items []any) {
	for i := 0; i+1 < len(items) && w.err == nil; i += 2 {
		w.walk(w.join(name, items[i]), items[i+1])
	}
}

func (w *walker) walkObject(name string, object *pickle.Object) {
	args := object.Args
	switch classOf(object) {
	case "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state", "torch.nn.parameter.Parameter",
		"torch._utils._rebuild_device_tensor_from_numpy", "torch._utils._rebuild_device_tensor_from_cpu_tensor":
		if len(args) == 0 { // The oldest parameters have their tensor in their state.
			args = sequence(object.State)
		}
		w.walk(name, at(args, 0))
	case "torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2":
		w.walkSubclass(name, args)
	case "torch._utils._rebuild_qtensor":
		w.walkQuantized(name, object)
	case "torch._utils._rebuild_sparse_tensor":
		if t, err := w.sparse(args); t != nil || err != nil {
			w.addTensor(name, t, err)
		} else {
			w.walk(w.join(name, "layout"), at(args, 0))
			w.walk(name, at(args, 1))
		}
	case "collections.OrderedDict", "collections.defaultdict":
		for _, pair := range sequence(at(args, 0)) { // Python 2 passes the items to the class.
			w.spend(valueCost)
			w.walkPairs(name, sequence(pair))
		}
		w.walkPairs(name, object.Dict.Items)
	default:
		w.walkForeign(name, object)
	}
}

// walkSubclass shows a tensor that has attributes of its own. A wrapper has nothing but those.
func (w *walker) walkSubclass(name string, args pickle.Tuple) {
	if w.walkShare(name, args) {
		return
	}
	w.walk(name, &pickle.Object{Class: at(args, 0), Args: sequence(at(args, 2))})
	w.walkState(name, at(args, 3))
}

// walkQuantized shows the integers, and beside them what gives them their meaning.
func (w *walker) walkQuantized(name string, object *pickle.Object) {
	if id, ok := w.storage(at(object.Args, 0)); !ok || id.packed {
		w.walkForeign(name, object)
		return
	}
	t, err := w.rebuild("", object.Args)
	w.addTensor(name, t, err)
	parameters := sequence(at(object.Args, 4))
	for i, key := range []string{"qscheme", "scale", "zero_point", "axis"}[:min(len(parameters), 4)] {
		w.walk(w.join(name, key), parameters[i])
	}
}

// walkForeign shows all that an object of an unknown class holds.
func (w *walker) walkForeign(name string, object *pickle.Object) {
	if lookup(object.State, "_parameters") != nil {
		w.settled[object] = true
		w.walkModule(name, object.State)
		return
	}
	if object.State == nil && len(object.List.Items)+len(object.Dict.Items) == 0 {
		w.walkItems(name, object.Args)
		return
	}
	if _, plain := w.plain(object.Args); !plain {
		w.walkItems(name, object.Args)
	}
	w.walkItems(name, object.List.Items)
	w.walkPairs(name, object.Dict.Items)
	w.walkState(name, object.State)
}

// walkModule gives a torch.nn.Module's tensors the names that its state_dict has.
func (w *walker) walkModule(name string, state any) {
	transient := map[string]bool{}
	for _, key := range sequence(lookup(state, "_non_persistent_buffers_set")) {
		if text, ok := key.(string); ok && w.spend(valueCost) {
			transient[text] = true
		}
	}
	w.passed = append(w.passed, passedOver{name, state, "it is a plain attribute of a module, which its state_dict lacks too"})
	for _, field := range []string{"_parameters", "_buffers", "_modules"} {
		var items []any
		switch members := lookup(state, field).(type) {
		case *pickle.Dict:
			items = members.Items
		case *pickle.Object:
			if items = members.Dict.Items; len(members.Args) > 0 {
				w.walk(name, members)
			}
		}
		for i := 0; i < len(items) && w.spend(valueCost); i += 2 {
			if key, _ := items[i].(string); field == "_buffers" && transient[key] {
				w.passed = append(w.passed, passedOver{w.join(name, key), items[i+1], "it is a buffer with persistent=False, which the module's state_dict lacks too"})
			} else if items[i+1] != nil {
				w.walk(w.join(name, items[i]), items[i+1])
			}
		}
	}
}

func (w *walker) walkState(name string, state any) {
	if dict, ok := state.(*pickle.Dict); ok {
		w.walkPairs(name, dict.Items)
	} else if both, _ := state.(pickle.Tuple); len(both) == 2 && isDict(both[1]) && (both[0] == nil || isDict(both[0])) {
		// A class with __slots__ keeps those apart from its other attributes.
		w.walkState(name, both[0])
		w.walkState(name, both[1])
	} else if state != nil {
		w.walk(name, state)
	}
}

func (w *walker) join(name string, key any) string {
	plain, _ := w.plain(key)
	text, isText := plain.(string)
	if data, isBytes := plain.([]byte); isBytes && utf8.Valid(data) { // as Python 3 loads the keys of Python 2
		text = string(data)
	} else if !isText {
		text = string(model.AppendJSON(nil, plain))
	}
	w.spend(len(name) + len(text))
	return dotted(name, text)
}

// unique tells apart what flattening made alike, such as "a.b" and "b" within "a".
func unique(uses map[string]int, name string) string {
	for base := name; uses[name] > 0; {
		uses[base]++
		name = base + "#" + strconv.Itoa(uses[base])
	}
	uses[name] = 1
	return name
}

func (w *walker) addEntry(name string, value any) {
	w.spend(entryCost)
	w.Metadata = append(w.Metadata, model.Entry{Key: unique(w.keys, cmp.Or(name, "value")), Value: value})
}

func (w *walker) addTensor(name string, t *model.Tensor, err error) {
	if name = cmp.Or(name, "tensor"); err != nil {
		w.fail(fmt.Errorf("tensor %q: %w; download or save the file again", name, err))
		return
	}
	w.spend(tensorCost + valueCost*len(t.Shape))
	t.Name = unique(w.tensorNames, name)
	w.Tensors = append(w.Tensors, t)
}
