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
	// What PEFT saved from under a head's factors is the parameter that the embedding uses too.
	for _, c := range ofHead {
		if c.replacesAll() && strings.Contains(c.key, ".base_layer.") && b.head.Embedding != "" {
			ofEmbedding = append(retargeted([]change{c}, b.head.Embedding), ofEmbedding...)
		}
	}
	shared := slices.DeleteFunc(slices.Clone(ofEmbedding), change.isPrivate)
	if a.config.flag("ensure_weight_tying") && len(ofEmbedding) > 0 {
		shared, ofHead = ofEmbedding, nil
	}
	hasPrivate := len(shared) < len(ofEmbedding)
	if hasPrivate && endsIn(b.head.Embedding, "shared.weight") {
		return nil, unsupported("it parts %s from the embeddings that transformers ties to it", b.head.Embedding)
	}
	others = append(others, ofEmbedding...)
	for _, name := range b.head.Copies {
		others = append(others, retargeted(shared, name)...)
	}
	if !b.head.Tied || b.head.Unused && len(ofHead) == 0 {
		return others, nil
	}
	ofHead, err := b.changesToHead(shared, ofHead, hasPrivate)
	return append(others, ofHead...), err
}

// changesToHead returns the changes to a tied head, and unties it if it or the embedding has changes of its own.
func (b *base) changesToHead(shared, ofHead []change, embeddingHasOwn bool) ([]change, error) {
	isOwn := func(c change) bool {
		isSame := func(other change) bool { return other.saved != nil && slices.Equal(other.tokens, c.tokens) }
		return c.isPrivate() || !slices.ContainsFunc(shared, isSame)
	}
	if embeddingHasOwn || slices.ContainsFunc(ofHead, isOwn) {
		if err := b.untie(); err != nil {
			return nil, err
		}
	}
	if !b.head.Stored {
		return nil, nil
	}
	changes := retargeted(shared, b.head.Name)
	// A head that has trained rows, or was trained whole, does not take the embedding's rows.
	if slices.ContainsFunc(ofHead, func(c change) bool { return c.saved != nil && isOwn(c) }) {
		changes = slices.DeleteFunc(changes, func(c change) bool { return c.tokens != nil })
	}
	return append(changes, ofHead...), nil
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
