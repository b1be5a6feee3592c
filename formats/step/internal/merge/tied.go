package merge

import (
	"slices"
	"strings"

	"ztfs/formats/model"
)

// followTies returns an adapter's changes as they affect a model that uses its embedding in several places.
func (b *base) followTies(a *adapter, changes []change) ([]change, error) {
	var others, ofEmbedding, ofHead []change
	for _, c := range changes {
		switch {
		case c.target == b.head.Embedding:
			ofEmbedding = append(ofEmbedding, c)
		case c.target == b.head.Name && b.head.Tied:
			ofHead = append(ofHead, c)
		case slices.Contains(b.head.Copies, c.target) && c.isPrivate():
			return nil, unsupported("it parts %s from %s, to which transformers ties it", c.target, b.head.Embedding)
		default:
			others = append(others, c)
		}
	}
	// PEFT loads a tensor that it saved only for its size into the parameter that head and embedding share.
	shared := slices.DeleteFunc(slices.Clone(ofEmbedding), change.isPrivate)
	staysTied := a.config.flag("ensure_weight_tying") && len(ofEmbedding) > 0
	if staysTied {
		shared, ofHead = ofEmbedding, nil
	}
	if len(b.head.Copies) > 0 || endsIn(b.head.Embedding, "shared.weight") {
		if len(shared) < len(ofEmbedding) {
			return nil, unsupported("it parts %s from the embeddings that transformers ties to it", b.head.Embedding)
		}
		for _, name := range b.head.Copies {
			others = append(others, retargeted(shared, name)...)
		}
	}
	others = append(others, ofEmbedding...)
	if !b.head.Tied || b.head.Unused && len(ofHead) == 0 {
		return others, nil
	}

	isOwn := func(c change) bool {
		return c.isPrivate() || c.tokens != nil || !slices.ContainsFunc(shared, change.replacesAll)
	}
	if len(shared) < len(ofEmbedding) || slices.ContainsFunc(ofHead, isOwn) {
		if err := b.untie(); err != nil {
			return nil, err
		}
	}
	if !b.head.Stored {
		return others, nil
	}
	if slices.ContainsFunc(ofHead, func(c change) bool { return c.tokens != nil || c.isPrivate() && c.saved != nil }) {
		shared = slices.DeleteFunc(slices.Clone(shared), func(c change) bool { return c.tokens != nil })
	}
	return slices.Concat(others, retargeted(shared, b.head.Name), ofHead), nil
}

// isPrivate reports whether PEFT makes the change in one layer alone, and not in those that are tied to it.
func (c change) isPrivate() bool {
	return c.saved == nil || c.tokens == nil && c.config.lists("modules_to_save", strings.TrimSuffix(c.path, ".weight"))
}

func (c change) replacesAll() bool { return c.saved != nil && c.tokens == nil }

func retargeted(changes []change, target string) []change {
	changes = slices.Clone(changes)
	for i := range changes {
		changes[i].target = target
	}
	return changes
}

// untie gives the model a head of its own, with the changes that earlier adapters made to the shared one.
func (b *base) untie() error {
	h := b.head
	switch {
	case h.Name == "" || h.Embedding == "":
		return unsupported("it parts the model's head from its embedding, and ztfs cannot tell which tensors those are")
	case endsIn(h.Embedding, "shared.weight") || endsIn(h.Name, "decoder.weight"):
		// The setting ties other tensors in these models too, and in T5 it also scales the logits.
		return unsupported("it parts the head from %s, and a %s without %s changes in other ways too",
			h.Embedding, b.config.Text("model_type"), model.TieKey)
	}
	if embedding := b.tensors[h.Embedding]; !h.Stored && embedding != nil {
		b.add(copyNamed(embedding, h.Name))
		b.quantized[h.Name] = b.quantized[h.Embedding]
		b.changes[h.Name] = retargeted(b.changes[h.Embedding], h.Name)
	}
	b.head.Tied, b.head.Stored = false, true
	b.env.Notices.Addf("the model's head now differs from its embedding, so the result has its own %s, and %s is false",
		h.Name, model.TieKey)
	b.set(model.TieKey, false)
	b.setForText(model.TieKey, false)
	return nil
}

func copyNamed(t *model.Tensor, name string) *model.Tensor {
	named := *t
	named.Name, named.Parts = name, slices.Clone(t.Parts)
	named.Parts[0].Stored = nil
	return &named
}

// trimLayer returns the name that a weight would have if it were not within the given layer.
func trimLayer(weight, layer string) string {
	return strings.Replace(weight, "."+layer+".weight", ".weight", 1)
}
