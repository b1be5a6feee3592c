package spelling

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/printable"
)

// frequencies are buffers that old checkpoints hold, and both runtimes compute.
var frequencies = regexp.MustCompile(`rotary_emb\.inv_freq$`)

// canonical returns the name by which modules know a tensor of the source.
func (t *translation) canonical(name string) string {
	if t.fromGGUF {
		return name
	}
	name = strings.Replace(model.LoadedName(name), "language_model.", "", 1)
	if t.family.respell != nil {
		name = t.family.respell.Replace(name)
	}
	return strings.TrimPrefix(name, t.family.namePrefix())
}

// match returns the slots, after filing each tensor of the source under the name that a slot asks for.
func (t *translation) match() []slot {
	slots := t.slots()
	if t.Err != nil {
		return nil
	}
	if t.fromGGUF {
		t.unfuse(slots)
	} else {
		t.gather()
	}
	t.leaveOut(slots)
	return t.settleHead(slots)
}

func (t *translation) gather() {
	for _, tensor := range t.model.Tensors {
		for name, piece := range t.unstackExperts(t.canonical(tensor.Name), tensor) {
			if other := t.source[name]; other != nil {
				t.Failf("the tensors %q and %q are the same weight; drop one with --exclude", other.Name, piece.Name)
			}
			t.source[name] = piece
		}
	}
}

// leaveOut removes from the source what the other runtime does not need to compute logits.
func (t *translation) leaveOut(slots []slot) {
	wanted := map[string]bool{}
	for _, s := range slots {
		for _, name := range s.torch {
			wanted[name] = true
		}
		wanted[s.gguf] = true
	}
	for _, part := range []struct {
		notice string
		has    func(name string) bool
	}{
		{"the towers for images and sound are left out: %s", towers.MatchString},
		{"the draft layers, which only speculative decoding uses, are left out: %s", t.isDraft},
		{"llama.cpp has no use for these tensors, so they are left out: %s", func(name string) bool {
			return frequencies.MatchString(name) || t.family.unused != nil && t.family.unused.MatchString(name)
		}},
	} {
		var names []string
		for name, tensor := range t.source {
			if !wanted[name] && part.has(name) {
				names = append(names, tensor.Name)
				delete(t.source, name)
			}
		}
		slices.Sort(names)
		t.AddAbout(part.notice, names...)
	}
}

// take removes a tensor from the source and checks it. It returns nil if the tensor is missing or wrong.
func (t *translation) take(name string, shape []int64) *model.Tensor {
	tensor := t.source[name]
	delete(t.source, name)
	if tensor != nil && t.fromGGUF && tensor.Plain() && slices.Equal(significant(tensor.Shape), significant(shape)) {
		tensor = t.reshaped(tensor, shape)
	}
	switch {
	case tensor == nil:
		t.missing = append(t.missing, name)
	case !slices.Equal(tensor.Shape, shape):
		t.misfits = append(t.misfits, fmt.Sprintf("tensor %q has the shape %s, but the model's settings call for %s",
			tensor.Name, convert.FormatShape(tensor.Shape), convert.FormatShape(shape)))
	case !isWeight(tensor) && (tensor.Plain() || !t.checking):
		t.misfits = append(t.misfits, fmt.Sprintf("tensor %q is %s, which is no type of weight", tensor.Name,
			tensor.DType()))
	default:
		return tensor
	}
	return nil
}

// significant returns a shape without its first axes of length 1, which ggml does not count.
func significant(shape []int64) []int64 {
	for len(shape) > 0 && shape[0] == 1 {
		shape = shape[1:]
	}
	return shape
}

func isWeight(tensor *model.Tensor) bool {
	kind := tensor.DType().Kind()
	return tensor.Plain() && (kind == convert.KindFloat || kind == convert.KindQuantized)
}

// takeAll returns the source's tensors for a slot, or nil unless all of them are right.
func (t *translation) takeAll(s slot) []*model.Tensor {
	places := s.places()
	if !t.fromGGUF {
		places = nil
		for _, name := range s.torch {
			places = append(places, place{name, s.stored})
		}
	}
	tensors := make([]*model.Tensor, len(places))
	for i, p := range places {
		tensors[i] = t.take(p.name, p.shape)
	}
	if slices.Contains(tensors, nil) {
		return nil
	}
	return tensors
}

// misfit describes the first tensor of a wrong shape or type, and counts the others.
func (t *translation) misfit() string {
	if more := len(t.misfits) - 1; more > 0 {
		return fmt.Sprintf("%s (and %d more do not fit)", t.misfits[0], more)
	}
	return t.misfits[0]
}

// accountForRest reports the tensors that had no slot, and the slots that had no tensor.
func (t *translation) accountForRest() {
	if t.misfits != nil {
		t.Failf("%s; use the config that came with the weights", t.misfit())
	}
	var unknown []string
	for _, name := range slices.Sorted(maps.Keys(t.source)) {
		unknown = append(unknown, t.source[name].Name)
	}
	if unknown != nil {
		t.Failf("a %s with these settings has no such tensors: %s; if the model runs without them, "+
			"drop them with --exclude", t.family.modelType, printable.Some(unknown))
	}
	// After a filter the rest may be looked at. Writing it is a mismatch.
	if len(t.model.Dropped) > 0 {
		t.AddAbout("the model will not run, since after the filter it lacks: %s", t.missing...)
	} else if t.missing != nil {
		t.Failf("the model's settings call for tensors that it lacks: %s; get the whole model",
			printable.Some(t.missing))
	}
}

// add puts tensors in the result. --keep spares them if it spared what they are made from.
func (t *translation) add(from []*model.Tensor, made ...*model.Tensor) {
	t.result = append(t.result, made...)
	if slices.ContainsFunc(from, func(tensor *model.Tensor) bool { return t.model.Kept[tensor.Name] }) {
		for _, tensor := range made {
			t.kept[tensor.Name] = true
		}
	}
}

func (t *translation) tensorsToGGUF() {
	for _, s := range t.match() {
		if tensors := t.takeAll(s); tensors != nil && t.Err == nil {
			t.add(tensors, t.slotToGGUF(s, tensors)...)
			continue
		}
		for _, p := range s.places() {
			t.unmade = append(t.unmade, p.name)
		}
	}
	t.accountForRest()
}

func (t *translation) tensorsFromGGUF() {
	for _, s := range t.match() {
		tensors := t.takeAll(s)
		if tensors == nil || t.Err != nil {
			t.unmade = append(t.unmade, t.family.torchName(s, s.torch[0]))
			continue
		}
		if t.keepsBlocks && s.flags&transposed != 0 {
			blocks := t.slotToTorch(s.untransposed(), slices.Clone(tensors))[0]
			t.add(tensors, splitBlocks(blocks, t.family.torchName(s, s.torch[0]))...)
			continue
		}
		for i, tensor := range t.slotToTorch(s, slices.Clone(tensors)) {
			t.add(tensors, t.dequantized(tensor).WithName(t.family.torchName(s, s.torch[i])))
		}
	}
	t.accountForRest()
}
