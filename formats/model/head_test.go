package model

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHead(t *testing.T) {
	const embedding, head = "model.embed_tokens.weight", "lm_head.weight"
	for _, c := range []struct {
		config string
		names  []string
		want   Head
	}{
		{`{"model_type": "llama"}`, []string{embedding, head}, Head{Name: head, Embedding: embedding, Stored: true}},
		{`{"model_type": "gemma2"}`, []string{embedding, head},
			Head{Name: head, Embedding: embedding, Stored: true, Tied: true}},
		{`{"tie_word_embeddings": false, "text_config": {"tie_word_embeddings": true}}`, []string{"lm." + head},
			Head{Name: "lm." + head, Stored: true, Tied: true}},
		{`{"model_type": "whisper"}`, []string{embedding}, Head{Name: "proj_out.weight", Embedding: embedding, Tied: true}},
		{`{"architectures": ["GPT2LMHeadModel"]}`, nil, Head{Name: head, Tied: true}},
		{`{"architectures": ["Qwen3Model"], "tie_word_embeddings": false}`, nil, Head{Name: head, Unused: true}},
		{`{}`, []string{"shared.weight", embedding},
			Head{Name: head, Embedding: "shared.weight", Copies: []string{embedding}, Tied: true}},
	} {
		config, err := ParseJSON([]byte(c.config))
		require.NoError(t, err)
		require.Equal(t, c.want, (&Model{Dropped: c.names}).Head(config.(Metadata)), c.config)
	}
}

func TestLoadedName(t *testing.T) {
	require.Equal(t, "a.LayerNorm.weight", LoadedName("module._orig_mod.a._checkpoint_wrapped_module.LayerNorm.gamma"))
	require.Equal(t, "conv_module.gamma", LoadedName("conv_module.gamma"))
}
