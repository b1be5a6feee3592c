// Package quant gives the true values of checkpoints that keep each quantized
// weight as several tensors: codes, scales, zero points and so on.
//
// What it does not know, it refuses by name: a setting or a helper tensor that was
// passed over could mean that the weights are rotated, transposed or scaled otherwise.
package quant

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// checkpoint is what the layers of a model share.
type checkpoint struct {
	settings
	model   *model.Model
	tensors map[string]*model.Tensor
	cache   *mmapio.Cache
	// metadata indexes the model's, in which torchao has keys for every tensor.
	metadata    map[string]any
	comfyLayers map[string]any
	conv1D      conv1DLayers
	targets     targets
}

// shapeReaders is how many layers are decoded at once. Some keep their shape in a
// small tensor, which is a round trip away if the model is remote.
const shapeReaders = 16

// Apply returns m with each such weight as float32 under its own name, and with neither its
// helper tensors nor the settings of its quantization. Tensors in ggml's block types
// or in a layout stay as they are, since their type says how to read them.
func Apply(m *model.Model, cache *mmapio.Cache) (*model.Model, error) {
	ck, err := newCheckpoint(m, cache)
	if err != nil {
		return nil, err
	}
	configured, err := ck.configuredScheme()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ck.file, unsupported("%w", err))
	}
	layers := make([]layer, len(m.Tensors))
	var group errgroup.Group
	group.SetLimit(shapeReaders)
	for i, t := range m.Tensors {
		layers[i] = layer{checkpoint: ck, codes: t}
		group.Go(func() error { layers[i].decode(configured); return nil })
	}
	_ = group.Wait() // Each layer keeps its error, so that the first in order is reported.
	tensors, err := ck.assemble(layers)
	if err != nil {
		return nil, err
	}
	return ck.withoutSettings(m.WithTensors(tensors))
}

func newCheckpoint(m *model.Model, cache *mmapio.Cache) (*checkpoint, error) {
	if key := rotationKey(m); key != "" {
		return nil, mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("the key %q says that the weights expect rotated "+
			"activations, and ztfs cannot undo that; convert the model that this one was made from", key))
	}
	s, err := readSettings(m)
	if err != nil {
		return nil, err
	}
	ck := &checkpoint{settings: s, model: m, tensors: model.ByName(m.Tensors), cache: cache, metadata: m.Metadata.Map()}
	ck.conv1D, ck.targets = findConv1D(s.config, m.Tensors), readTargets(s)
	ck.comfyLayers, err = readComfyLayers(m.Metadata)
	return ck, err
}

// unsupported is the refusal of what only the model's own library can read.
func unsupported(format string, args ...any) error {
	const remedy = "; load the model with its own library and save it unquantized"
	return mmapio.Mark(errors.ErrUnsupported, fmt.Errorf(format+remedy, args...))
}

// assemble puts each weight in the place of its codes, and makes sure that nothing quantized is left.
func (ck *checkpoint) assemble(layers []layer) ([]*model.Tensor, error) {
	done := decoded{helpers: map[*model.Tensor]bool{}, modules: map[string][]*layer{}}
	for i := range layers {
		if err := layers[i].err; err != nil {
			return nil, formatkit.InTensor(layers[i].codes.Name, err)
		}
		done.add(&layers[i])
	}
	var tensors, rest []*model.Tensor
	for _, l := range layers {
		switch t := l.codes; {
		case l.weight != nil:
			if other := ck.tensors[l.weight.Name]; other != nil && other != t {
				return nil, fmt.Errorf("tensor %q is there both plain and quantized, as %q; "+
					"convert the model without one of them", other.Name, t.Name)
			}
		case done.helpers[t], ck.isIdle(t.Name, &done):
			continue
		default:
			rest = append(rest, t)
		}
		tensors = append(tensors, cmp.Or(l.weight, l.codes))
	}
	return tensors, ck.checkRest(rest, &done)
}

// withoutSettings removes all that would make a loader take m for quantized.
func (ck *checkpoint) withoutSettings(m *model.Model) (*model.Model, error) {
	m.Metadata = withoutTorchao(m.Metadata)
	if ck.comfyLayers != nil {
		m.Metadata = m.Metadata.Without(comfyMetadata)
	}
	m.Files = slices.DeleteFunc(slices.Clone(m.Files), func(f model.File) bool { return isSettingsFile(f.Name) })
	if ck.method == unconfigured {
		return m, nil
	}
	m.Beside = nil
	var removals []model.Setting
	for _, path := range settingPaths(ck.config) {
		removals = append(removals, model.Setting{Path: path, Value: model.Absent{}})
	}
	return m.WithSettings(model.ConfigFile, removals...)
}

// moduleOf returns a name up to and with its last dot, and leafOf the rest.
func moduleOf(name string) string { return name[:strings.LastIndexByte(name, '.')+1] }
func leafOf(name string) string   { return name[len(moduleOf(name)):] }

// parentOf returns the name of the module that holds a tensor or another module.
func parentOf(name string) string { return strings.TrimSuffix(moduleOf(name), ".") }
