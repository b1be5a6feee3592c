package merge

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// buffers matches the constants that old checkpoints hold, and that a loader computes again.
var buffers = regexp.MustCompile(`(^|\.)(rotary_emb\.inv_freq|position_ids|attn\.bias|attn\.masked_bias)$`)

// followHead unties the model if another has a head of its own, since the blend then has one too.
func (b *base) followHead(other *base) error {
	head, embedding := other.tensors[other.head.Name], other.tensors[other.head.Embedding]
	if !b.head.Tied || b.head.Unused || head == nil || embedding == nil {
		return nil
	}
	// transformers does not tie a stored head that differs, whatever the config says.
	if other.head.Tied || other.config == nil {
		if same, err := mmapio.Equal(head.Data(), embedding.Data()); same || err != nil {
			return err
		}
	}
	return b.untie()
}

// counterpartsIn returns the tensor that a loader would take from other for each of the model's.
func (b *base) counterpartsIn(other *base) ([]*model.Tensor, error) {
	found, extra := bestNaming(b.Model, func(names naming) (map[string]*model.Tensor, []string) {
		return b.match(other, newTargets(names))
	})
	if b.head.Stored && found[b.head.Name] == nil && other.head.Tied {
		found[b.head.Name] = found[b.head.Embedding]
	}
	counterparts := make([]*model.Tensor, len(b.Tensors))
	for i, t := range b.Tensors {
		counterpart := found[t.Name]
		switch {
		case counterpart == nil && slices.Contains(b.head.Copies, t.Name):
			counterpart = found[b.head.Embedding]
		case counterpart == nil && t.Name == b.head.Embedding && other.head.Tied:
			counterpart = other.tensors[other.head.Name]
		case counterpart == nil && buffers.MatchString(t.Name):
			counterpart = t
		}
		switch {
		case counterpart == nil:
			return nil, fmt.Errorf("it has no tensor %q; drop that with --exclude, or give it the other model's name "+
				"with --rename", t.Name)
		case !slices.Equal(counterpart.Shape, t.Shape):
			return nil, shapeError(counterpart, t)
		case isWideFloat(t) && !isWideFloat(counterpart):
			return nil, fmt.Errorf("%q does not hold plain floats, as the model's does; drop it with --exclude",
				counterpart.Name)
		}
		counterparts[i] = counterpart
	}
	if len(extra) > 0 {
		return nil, fmt.Errorf("the model has nothing to blend with %s; make a copy without them, with "+
			"`ztfs convert --exclude`", printable.Some(extra))
	}
	return counterparts, nil
}

// match returns other's tensors by the model's names for them, and the names of those that it has no place for.
func (b *base) match(other *base, targets targets) (found map[string]*model.Tensor, extra []string) {
	found = map[string]*model.Tensor{}
	used := b.stackExperts(other, found)
	for _, t := range other.Tensors {
		if name := targets.names[t.Name]; name != "" {
			found[name], used[t.Name] = t, true
		}
	}
	for _, t := range other.Tensors {
		if used[t.Name] {
			continue
		}
		loaded := model.LoadedName(t.Name)
		if name := targets.lookUp(loaded); name != "" && found[name] == nil {
			found[name] = t
			continue
		}
		pieces := targets.unstack(loaded, t)
		maps.Copy(found, pieces)
		isCopy := slices.Contains(other.head.Copies, t.Name) || t.Name == other.head.Name && b.head.Tied
		if len(pieces) == 0 && !isCopy && !buffers.MatchString(t.Name) {
			extra = append(extra, t.Name)
		}
	}
	return found, extra
}

// stackExperts adds to found the stacks whose experts other keeps apart. It returns the names of those experts.
func (b *base) stackExperts(other *base, found map[string]*model.Tensor) (used map[string]bool) {
	used, names := map[string]bool{}, naming{}
	for name := range other.tensors {
		names[name] = name
	}
	targets := newTargets(names)
	for _, t := range b.Tensors {
		if len(t.Shape) != 3 {
			continue
		}
		weights := slices.Concat(targets.expertsApart(model.LoadedName(t.Name))...)
		var pieces []mmapio.Source
		var rows int64
		for _, name := range weights {
			piece := other.tensors[name]
			values, err := floats(piece)
			if err == nil && len(piece.Shape) == 2 && piece.Shape[1] == t.Shape[2] {
				pieces, rows, used[name] = append(pieces, values), rows+piece.Shape[0], true
			}
		}
		if len(weights) > 0 && rows == t.Shape[0]*t.Shape[1] {
			found[t.Name] = model.NewTensor(weights[0], convert.Float32, t.Shape, mmapio.Join(pieces...))
		}
	}
	return used
}
