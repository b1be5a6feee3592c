package merge

import (
	"slices"

	"ztfs/formats/model"
)

// scaledWhenTied are the families that scale their logits only if the config says that the head is tied.
var scaledWhenTied = []string{"t5", "mt5", "umt5", "longt5", "switch_transformers"}

// untie gives the model a head of its own, if the adapter that changes the tensors called found was trained with one.
func (b *base) untie(a *adapter, found []string) (err error) {
	embedding := b.head.Embedding
	t := b.tensors[embedding]
	if t == nil || !b.head.Tied || a.peftConfig != nil && a.tied && slices.Contains(found, embedding) {
		return nil
	}
	stored := b.tensors[b.head.Name] != nil
	if !slices.Contains(found, b.head.Name) && (a.peftConfig == nil || !a.savesWhole(embedding)) {
		if !stored && slices.Contains(found, embedding) {
			b.notices.AddAbout("the model's head is tied to %s, and changes with it, as in PEFT's own merge", embedding)
		}
		return nil
	}
	if family := b.config.Text("model_type"); slices.Contains(scaledWhenTied, family) {
		return unsupported("it parts %s from %s, and a %s without %s scales its logits differently", b.head.Name, embedding, family, model.TieKey)
	}
	if !stored {
		head := *t
		head.Name, head.Parts = b.head.Name, slices.Clone(t.Parts)
		head.Parts[0].Stored = nil
		b.tensors[b.head.Name], b.quantized[b.head.Name] = &head, b.quantized[embedding]
		b.Model = b.WithTensors(append(slices.Clip(b.Tensors), &head))
	}
	b.notices.Addf("the adapter parts the model's head from its embedding, so the result has its own %s, and %s must be false", b.head.Name, model.TieKey)
	b.head.Tied = false
	// A model of several parts may take the setting from that of its language model.
	b.Model, err = b.WithSettings(model.ConfigFile,
		model.Setting{Path: []string{model.TieKey}, Value: false},
		model.Setting{Path: []string{"text_config", model.TieKey}, Value: false})
	return err
}
