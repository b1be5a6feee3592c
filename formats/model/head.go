package model

import (
	"slices"
	"strings"
)

// TieKey is the setting by which a model uses its embedding as its head too.
const TieKey = "tie_word_embeddings"

// Head describes the matrix that gives a language model's logits, in transformers' spelling.
type Head struct {
	// Name is the head's weight, whether or not it is stored. Embedding is "" unless the model has exactly one.
	Name, Embedding string
	// Tied says that a loader uses one tensor for both, even if a checkpoint has a copy.
	Tied bool
}

var embeddingNames = []string{"embed_tokens.weight", "wte.weight", "word_embeddings.weight", "shared.weight"}

// Names returns the names of all tensors, including those that filters have dropped.
func (m *Model) Names() []string {
	names := slices.Clone(m.Dropped)
	for _, t := range m.Tensors {
		names = append(names, t.Name)
	}
	return names
}

// Head returns the head of m, whose settings are config.
func (m *Model) Head(config Metadata) Head {
	head := Head{Name: "lm_head.weight"}
	head.Tied = config != nil && (config.Get(TieKey) != false || config.Object("text_config").Get(TieKey) == true)
	if embeddings := m.namesEndingIn(embeddingNames...); len(embeddings) == 1 {
		head.Embedding = embeddings[0]
	}
	return head
}

func (m *Model) namesEndingIn(ends ...string) []string {
	return slices.DeleteFunc(m.Names(), func(name string) bool {
		return !slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix("."+name, "."+end) })
	})
}
