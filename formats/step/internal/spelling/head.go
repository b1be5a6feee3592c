package spelling

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// settleHead decides whether the head is a tensor of its own, and returns the slots without it if it is not.
func (t *translation) settleHead(slots []slot) []slot {
	at := slices.IndexFunc(slots, func(s slot) bool { return s.flags&anyHead != 0 })
	if at < 0 {
		return slots
	}
	var own bool
	if t.fromGGUF {
		own = t.hasOwnOutput(slots[at])
		t.config.Set(model.TieKey, !own)
	} else {
		embedding := slices.IndexFunc(slots, func(s slot) bool { return s.gguf == embeddingTensor })
		own = t.needsOutput(slots[at], slots[embedding].torch[0])
	}
	if own {
		return slots
	}
	return slices.Delete(slots, at, at+1)
}

func (t *translation) hasOwnOutput(s slot) bool {
	stored := t.source[s.gguf] != nil || slices.Contains(t.model.Dropped, s.gguf)
	return s.flags&headRequired != 0 || s.flags&headOptional != 0 && stored
}

// needsOutput follows transformers, which ties whichever of the two is stored, and neither if both are.
func (t *translation) needsOutput(s slot, embedding string) bool {
	name, tied := s.torch[0], t.config.Flag(model.TieKey, false)
	if tied && t.source[embedding] == nil && t.source[name] != nil {
		t.source[embedding] = t.source[name]
		delete(t.source, name)
	}
	switch {
	case t.source[name] == nil && !tied && t.generates():
		return true
	case t.checking:
		return t.source[name] != nil
	case t.source[name] == nil:
		if !tied && !t.folder.Has(modulesFile) {
			t.Addf("a %s has no head, so llama.cpp can give its embeddings but no text", t.class)
		}
		if s.flags&headRequired != 0 && t.source[embedding] != nil {
			t.source[name] = t.source[embedding]
		}
		return s.flags&headRequired != 0
	case s.flags&headTied != 0 && t.source[embedding] != nil:
		t.source[embedding] = t.equalTo(t.source[embedding], t.source[name])
		delete(t.source, name)
		return false
	}
	return true
}

// generates reports whether the model's class computes logits over the vocabulary.
func (t *translation) generates() bool {
	if t.folder.Has(modulesFile) {
		return false
	}
	return t.class == "" || slices.ContainsFunc([]string{"CausalLM", "LMHeadModel", "Generation"},
		func(end string) bool {
			return strings.HasSuffix(t.class, end)
		})
}

// equalTo returns the embeddings, which fail to read where the head differs from them.
func (t *translation) equalTo(embedding, head *model.Tensor) *model.Tensor {
	differs := mmapio.Mark(errors.ErrUnsupported,
		fmt.Errorf("tensor %q differs from the embeddings, but llama.cpp's %s "+
			"has no head of its own; run this model with transformers", head.Name, t.family.architecture))
	if !slices.Equal(embedding.Shape, head.Shape) || !isWeight(embedding) || !isWeight(head) {
		t.Failf("%w", differs)
		return embedding
	}
	if embedding.DType() != head.DType() {
		embedding, head = t.float32s(embedding), t.float32s(head)
	}
	checked := mmapio.Func(embedding.Size(), func(p []byte, off int64) error {
		other := make([]byte, len(p))
		if err := errors.Join(mmapio.ReadFull(embedding.Data(), p, off),
			mmapio.ReadFull(head.Data(), other, off)); err != nil {
			return err
		}
		if !bytes.Equal(p, other) {
			return differs
		}
		return nil
	})
	return withData(embedding, embedding.DType(), embedding.Shape, checked)
}
