package spelling

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func TestATiedHeadStandsForTheEmbeddings(t *testing.T) {
	source := without(checkpoint(t, "llama", object{model.TieKey: true}), "embed_tokens")
	there := toGGUF(t, source)
	assert.Equal(t, widened(t, find(t, source, "lm_head.weight")), widened(t, find(t, there, embeddingTensor)))
	assert.Empty(t, CheckFit(source).Tensors)
}

func TestAnEmbedderNeedsNoHead(t *testing.T) {
	source := without(checkpoint(t, "qwen3", object{"architectures": []string{"Qwen3Model"}}), "lm_head")
	assert.Len(t, toGGUF(t, source).Tensors, len(source.Tensors))
	assert.Empty(t, CheckFit(source).Tensors)
}

func TestAHeadThatLlamaCppWouldIgnoreMustEqualTheEmbeddings(t *testing.T) {
	source := checkpoint(t, "gemma2", nil)
	embedding := find(t, source, "model.embed_tokens.weight")
	same := toGGUF(t, adding(source, embedding.WithName("lm_head.weight")))
	modeltest.RequireSameTensors(t, toGGUF(t, source).Tensors, same.Tensors)

	there, err := ForLlamaCpp(adding(source, counting("lm_head.weight", 7, embedding.Shape...)), Env{})
	require.NoError(t, err)
	_, err = mmapio.ReadAll(find(t, there, embeddingTensor).Data())
	assert.ErrorContains(t, err, `"lm_head.weight" differs from the embeddings`)
}
