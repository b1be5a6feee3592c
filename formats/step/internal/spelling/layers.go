package spelling

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// MaxLayers is the most layers that a model may have.
const MaxLayers = maxLayers

// PickLayers returns m with only some layers, numbered again. choose is given their count, and returns those to keep.
func PickLayers(m *model.Model, choose func(count int) ([]int, error)) (*model.Model, error) {
	t := check(m)
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	count := int(layers(t))
	kept, err := choose(count)
	if err != nil {
		return nil, err
	}
	r := renumbering{t, kept, count}
	result := m.WithTensors(r.tensors())
	result.Dropped = r.names(m.Dropped)

	before := t.config.Entries
	r.pickLists()
	if t.family.settings.pick(t, kept); t.Err != nil {
		return nil, t.Err
	}
	if t.fromGGUF {
		result.Metadata = typed(t.keys.Entries)
	} else if result, err = r.withConfig(result, before); err != nil {
		return nil, err
	}
	return result, t.checkPicked(result)
}

func picked[T any](items []T, kept []int) []T {
	chosen := make([]T, len(kept))
	for i, layer := range kept {
		chosen[i] = items[layer]
	}
	return chosen
}

// renumbering keeps some of count layers. Draft layers, and any others beyond count, stay at the end.
type renumbering struct {
	*translation
	kept  []int
	count int
}

// newNames returns what becomes of a tensor or a module: no name if it goes, and several if it is repeated.
func (r renumbering) newNames(name string) (names []string) {
	before, layer, rest, ok := r.layerOf(name)
	if !ok {
		return []string{name}
	}
	if layer >= r.count {
		return []string{before + strconv.Itoa(layer-r.count+len(r.kept)) + rest}
	}
	for i, old := range r.kept {
		if old == layer {
			names = append(names, before+strconv.Itoa(i)+rest)
		}
	}
	return names
}

func (r renumbering) names(old []string) (names []string) {
	for _, name := range old {
		names = append(names, r.newNames(name)...)
	}
	return names
}

// tensors returns the new layers in order, where the first layer's tensors were.
func (r renumbering) tensors() []*model.Tensor {
	var outside []*model.Tensor
	byLayer, at := map[int][]*model.Tensor{}, -1
	for _, tensor := range r.model.Tensors {
		if _, _, _, ok := r.layerOf(tensor.Name); !ok {
			outside = append(outside, tensor)
			continue
		}
		if at < 0 {
			at = len(outside)
		}
		for _, name := range r.newNames(tensor.Name) {
			_, layer, _, _ := r.layerOf(name)
			if name == tensor.Name {
				byLayer[layer] = append(byLayer[layer], tensor)
			} else {
				byLayer[layer] = append(byLayer[layer], tensor.WithName(name))
			}
		}
	}
	var within []*model.Tensor
	for _, layer := range slices.Sorted(maps.Keys(byLayer)) {
		within = append(within, byLayer[layer]...)
	}
	return slices.Insert(outside, max(at, 0), within...)
}

// pickLists cuts the lists that have an item for each layer, whether or not the family reads them.
func (r renumbering) pickLists() {
	s, isByLayer := r.keysSide(), func(key string) bool {
		return strings.HasPrefix(key, r.key("")) && !strings.HasSuffix(key, "_sections") &&
			!strings.HasSuffix(key, "_labels")
	}
	drafts := int(draftLayers(r.translation))
	if !r.fromGGUF {
		s, isByLayer = r.configSide(), func(key string) bool {
			return strings.HasSuffix(key, typesKey) || key == "no_rope_layers"
		}
	}
	for _, entry := range s.Entries {
		if items, ok := entry.Value.([]any); ok && len(items) == r.count+drafts && isByLayer(entry.Key) {
			entry.Value = append(picked(items, r.kept), items[r.count:]...)
			s.Entries = s.Entries.With(entry)
		}
	}
}

// withConfig writes into config.json the settings that differ from before, and leaves its other bytes alone.
func (r renumbering) withConfig(m *model.Model, before model.Metadata) (*model.Model, error) {
	var path []string
	if r.nested {
		path = []string{"text_config"}
	}
	var changes []model.Setting
	for _, entry := range r.config.Entries {
		if old, _ := before.Find(entry.Key); !old.Equal(entry) {
			changes = append(changes, model.Setting{Path: append(slices.Clip(path), entry.Key), Value: entry.Value})
		}
	}
	config, err := m.Config()
	if err != nil {
		return nil, err
	}
	for _, at := range [][]string{{"quantization_config"}, {"quantization"}, {"text_config", "quantization_config"}} {
		if old := config.Object(at...); old != nil {
			changes = append(changes, model.Setting{Path: at, Value: r.moduleNames(old)})
		}
	}
	return m.WithSettings(model.ConfigFile, changes...)
}

// layerInPattern matches a pattern of names that singles out some layers.
var layerInPattern = regexp.MustCompile(`(layers?|\bh)\\?\.[(\[\d]`)

// oneModule takes apart a pattern that stands for one module under any outer names, as --quantize writes it.
var oneModule = regexp.MustCompile(`^(re:\(\[a-z_\]\+\\\.\)\*)((?:\w|\\\.)+)(\$|\(\\\.\.\*\)\?\$)$`)

// newModules is [renumbering.newNames] for a name or a pattern in a quantizer's settings.
func (r renumbering) newModules(name string) (names []string) {
	if parts := oneModule.FindStringSubmatch(name); parts != nil {
		for _, module := range r.newModules(strings.ReplaceAll(parts[2], `\.`, ".")) {
			names = append(names, parts[1]+regexp.QuoteMeta(module)+parts[3])
		}
		return names
	}
	if _, _, _, plain := r.layerOf(name); !plain && layerInPattern.MatchString(name) && !towers.MatchString(name) &&
		!r.isDraft(name) {
		r.Failf("config.json picks layers to quantize by the pattern %q, "+
			"which ztfs cannot renumber; add --dequant", name)
	}
	return r.newNames(name)
}

// moduleNames renumbers the modules that a quantizer's settings name, in lists and as keys.
func (r renumbering) moduleNames(value any) any {
	switch value := value.(type) {
	case model.Metadata:
		object := model.Metadata{}
		for _, entry := range value {
			for _, key := range r.newModules(entry.Key) {
				object = append(object, model.Entry{Key: key, Value: r.moduleNames(entry.Value)})
			}
		}
		return object
	case []any:
		list := []any{}
		for _, item := range value {
			if name, ok := item.(string); ok {
				list = append(list, fields.List(r.newModules(name))...)
			} else {
				list = append(list, item)
			}
		}
		return list
	}
	return value
}

// checkPicked reads the result as its runtime would, and refuses it unless each layer computes what it did.
func (t *translation) checkPicked(result *model.Model) error {
	reread := check(result)
	if err := cmp.Or(t.Err, reread.readSettings()); err != nil {
		return err
	}
	runtime := "transformers' " + t.family.modelType
	if t.fromGGUF {
		runtime = "llama.cpp's " + t.family.architecture
	}
	for _, name := range slices.Sorted(maps.Keys(t.traits)) {
		if has := t.traits[name]; !slices.Equal(reread.traits[name], has) {
			return fmt.Errorf("the layers that have %s would be %v, and %s cannot place them so; choose others",
				name, indices(has), runtime)
		}
	}
	// llama.cpp derives a few settings from the number of layers.
	for _, entry := range t.config.Entries {
		now, found := reread.config.Entries.Find(entry.Key)
		if _, isList := entry.Value.([]any); !isList && found && t.fromGGUF && !now.Equal(entry) {
			return fmt.Errorf("with that many layers, %s would take %s to be %v and not %v; choose another number",
				runtime, entry.Key, now.Value, entry.Value)
		}
	}
	return nil
}
