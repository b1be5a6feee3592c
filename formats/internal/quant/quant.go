// Package quant gives the true values of checkpoints that keep each quantized
// weight as several tensors: codes, scales, zero points and so on.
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

var schemes = []scheme{
	{methods: []string{unconfigured}, decode: refuseComfyKernels},
	{methods: []string{"fp8", "fbgemm_fp8", "mxfp8", unconfigured}, decode: fp8},
	{methods: []string{"gptq"}, check: checkGPTQ, decode: gptq},
	{methods: []string{"awq"}, check: checkAWQ, decode: awq},
	{methods: []string{"compressed-tensors"}, check: checkCompressed, decode: compressed},
	{methods: []string{"modelopt"}, check: checkModelOpt, decode: modelOpt},
	{methods: []string{"bitsandbytes", unconfigured}, decode: bitsandbytes},
	{methods: []string{"mlx"}, decode: mlx},
	{methods: []string{"mxfp4", unconfigured}, decode: gptOSS},
	{methods: []string{unconfigured}, decode: ggmlNVFP4},
}

// unconfigured is the method of a model with no settings. Its schemes are those whose tensors say all.
const unconfigured = ""

type scheme struct {
	// methods are values of quant_method.
	methods []string
	// check refuses the variants that decode would misread. It may be nil.
	check func(settings) error
	// decode returns the weight whose codes l holds, or nil if l.codes is some other tensor.
	decode func(l *layer) (*model.Tensor, error)
}

// checkpoint is what the layers of a model share.
type checkpoint struct {
	settings
	tensors map[string]*model.Tensor
	cache   *mmapio.Cache

	hasComfyMetadata bool
}

// shapeReaders is how many layers are decoded at once. Some keep their shape in a
// small tensor, which is a round trip away if the model is remote.
const shapeReaders = 16

// Apply returns c with each such weight as float32 under its own name, and with neither its
// helper tensors nor the settings of its quantization. Tensors in ggml's block types
// or in a layout stay as they are, since their type says how to read them.
func Apply(c *model.Model, cache *mmapio.Cache) (*model.Model, error) {
	s, err := readSettings(c)
	if err != nil {
		return nil, err
	}
	chosen, err := schemesOf(s)
	if err != nil {
		return nil, mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("%s: %w; load the model with its own library and save it unquantized", s.file, err))
	}
	ck := &checkpoint{settings: s, tensors: byName(c.Tensors), cache: cache}
	_, ck.hasComfyMetadata = c.Metadata.Find(comfyMetadata)
	layers := make([]layer, len(c.Tensors))
	var group errgroup.Group
	group.SetLimit(shapeReaders)
	for i, t := range c.Tensors {
		layers[i] = layer{checkpoint: ck, codes: t}
		group.Go(func() error { layers[i].decode(chosen); return nil })
	}
	_ = group.Wait() // Each layer keeps its error, so that the first in order is reported.
	tensors, err := ck.assemble(layers, c.Dropped)
	if err != nil {
		return nil, err
	}
	return withoutSettings(c.WithTensors(tensors), s)
}

func schemesOf(s settings) (chosen []scheme, err error) {
	var known []string
	for _, candidate := range schemes {
		known = append(known, candidate.methods...)
		if slices.Contains(candidate.methods, s.method) {
			chosen = append(chosen, candidate)
		}
	}
	if len(chosen) == 0 {
		known = slices.DeleteFunc(known, func(method string) bool { return method == unconfigured })
		return nil, fmt.Errorf("ztfs does not know the quant_method %q, only %s", s.method, strings.Join(known, ", "))
	}
	if chosen[0].check != nil {
		err = chosen[0].check(s)
	}
	return chosen, err
}

// assemble puts each weight in the place of its codes, and makes sure that nothing quantized is left.
func (ck *checkpoint) assemble(layers []layer, dropped []string) ([]*model.Tensor, error) {
	gone, modules := map[*model.Tensor]bool{}, map[string]bool{}
	for _, l := range layers {
		if l.err != nil {
			return nil, formatkit.InTensor(l.codes.Name, l.err)
		}
		if l.weight != nil {
			modules[moduleOf(l.codes.Name)] = true
			for _, helper := range l.helpers {
				gone[helper] = true
			}
		}
	}
	var tensors, rest []*model.Tensor
	scaled := ck.method != unconfigured || len(modules) > 0
	for _, l := range layers {
		switch t := l.codes; {
		case l.weight != nil:
			if other := ck.tensors[l.weight.Name]; other != nil && other != t {
				return nil, fmt.Errorf("tensor %q is there both plain and quantized, as %q; convert the model without one of them", other.Name, t.Name)
			}
		case leafOf(t.Name) == comfyMarker:
			scaled = true
			continue
		case gone[t], isActivationHelper(t.Name) && (ck.method != unconfigured || modules[moduleOf(t.Name)]):
			continue
		default:
			rest = append(rest, t)
		}
		tensors = append(tensors, cmp.Or(l.weight, l.codes))
	}
	return tensors, ck.checkRest(rest, dropped, scaled)
}

func byName(tensors []*model.Tensor) map[string]*model.Tensor {
	index := make(map[string]*model.Tensor, len(tensors))
	for _, t := range tensors {
		index[t.Name] = t
	}
	return index
}

// moduleOf returns a name up to and with its last dot, and leafOf the rest.
func moduleOf(name string) string { return name[:strings.LastIndexByte(name, '.')+1] }
func leafOf(name string) string   { return name[len(moduleOf(name)):] }
