package merge

import (
	"slices"
	"strings"

	"ztfs/formats/model"
)

const (
	tieKey   = "tie_word_embeddings"
	headName = "lm_head.weight"
)

var embeddingNames = []string{"embed_tokens.weight", "wte.weight", "word_embeddings.weight", "shared.weight"}

// scaledWhenTied are the families that scale their logits only if the config says that the head is tied.
var scaledWhenTied = []string{"t5", "mt5", "umt5", "longt5", "switch_transformers"}

// tiedEmbedding returns the name of the embedding that also serves as the model's head, or "".
// Some checkpoints hold a copy of it as the head, which a loader may pass over.
func (b *base) tiedEmbedding() string {
	text, _ := b.config.Get("text_config").(model.Metadata)
	if b.config == nil || b.config.Get(tieKey) == false && text.Get(tieKey) != true {
		return ""
	}
	names := slices.Clone(b.Dropped)
	for _, t := range b.Tensors {
		names = append(names, t.Name)
	}
	var embeddings []string
	for _, name := range names {
		if strings.HasSuffix(name, headName) && b.tensors[headName] == nil {
			return ""
		}
		if slices.ContainsFunc(embeddingNames, func(end string) bool { return strings.HasSuffix("."+name, "."+end) }) {
			embeddings = append(embeddings, name)
		}
	}
	if len(embeddings) != 1 {
		return ""
	}
	return embeddings[0]
}

// untie gives the model a head of its own, if the adapter that changes the tensors called found was trained with one.
func (b *base) untie(a *adapter, found []string, embedding string) (err error) {
	t := b.tensors[embedding]
	if t == nil || a.peftConfig != nil && a.tied && slices.Contains(found, embedding) {
		return nil
	}
	stored := b.tensors[headName] != nil
	if !slices.Contains(found, headName) && (a.peftConfig == nil || !a.savesWhole(embedding)) {
		if !stored && slices.Contains(found, embedding) {
			b.notices.AddAbout("the model's head is tied to %s, and changes with it, as in PEFT's own merge", embedding)
		}
		return nil
	}
	if family := b.family(); slices.Contains(scaledWhenTied, family) {
		return unsupported("it parts %s from %s, and a %s without %s scales its logits differently", headName, embedding, family, tieKey)
	}
	if !stored {
		head := *t
		head.Name, head.Parts = headName, slices.Clone(t.Parts)
		head.Parts[0].Stored = nil
		b.tensors[headName], b.quantized[headName] = &head, b.quantized[embedding]
		b.Model = b.WithTensors(append(slices.Clip(b.Tensors), &head))
	}
	b.notices.Addf("the adapter parts the model's head from its embedding, so the result has its own %s, and %s must be false", headName, tieKey)
	b.config = b.config.With(model.Entry{Key: tieKey, Value: false})
	// A model of several parts may take the setting from that of its language model.
	b.Model, err = b.WithSettings(model.ConfigFile,
		model.Setting{Path: []string{tieKey}, Value: false},
		model.Setting{Path: []string{"text_config", tieKey}, Value: false})
	return err
}
