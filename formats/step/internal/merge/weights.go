package merge

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// merge computes in float32, and rounds once. Saved tensors and rows come first, so that they undo no other adapter.
func (b *base) merge(t *model.Tensor, changes []change) (*model.Tensor, error) {
	if t.Sparse() {
		return nil, formatkit.InTensor(t.Name, errors.New("it is sparse; convert its .dense/ view first"))
	}
	var whole, rows, products []change
	for _, c := range changes {
		switch {
		case c.saved == nil:
			products = append(products, c)
		case c.tokens == nil:
			whole = append(whole, c)
		default:
			rows = append(rows, c)
		}
		if c.saved != nil && c.Weight != 1 {
			b.env.Notices.AddAbout("an adapter's weight does not apply to the tensors that it replaces: %s", t.Name)
		}
	}
	start, err := b.replaced(t, whole)
	if err != nil {
		return nil, err
	}
	if len(rows) > 0 {
		start, err = withRows(start, rows)
		if err != nil {
			return nil, err
		}
	}
	result := *t
	result.Shape = start.Shape
	if len(products) == 0 && start.Plain() && start.DType() == t.DType() {
		return withValues(&result, t.DType(), start.Data(), nil, b.env), nil
	}
	if !isWideFloat(t) {
		return nil, formatkit.InTensor(t.Name, errQuantized)
	}
	return b.withProducts(&result, start, products)
}

// replaced returns the tensor that the adapters have saved in the place of t, or t.
func (b *base) replaced(t *model.Tensor, saved []change) (*model.Tensor, error) {
	if len(saved) == 0 {
		return t, nil
	}
	last := saved[len(saved)-1]
	for _, c := range saved {
		if c.adapter == last.adapter {
			continue
		}
		same, err := mmapio.Equal(c.saved.Data(), last.saved.Data())
		if err != nil {
			return nil, err
		}
		if !same {
			return nil, fmt.Errorf("%s and %s each have their own %q; copy one of them without it, "+
				"with `ztfs convert --exclude`", c.Source, last.Source, t.Name)
		}
	}
	shape := last.saved.Shape
	resized := b.hasRowPerToken(t.Name) && len(shape) > 0 && len(t.Shape) > 0 && slices.Equal(shape[1:], t.Shape[1:])
	if !resized && !slices.Equal(shape, t.Shape) {
		return nil, fmt.Errorf("%s: %w", last.Source, shapeError(last.saved, t))
	}
	return last.saved, nil
}

// withRows returns t as float32, with the rows of trained tokens in their places. New tokens may follow its last row.
func withRows(t *model.Tensor, changes []change) (*model.Tensor, error) {
	values, err := floats(t)
	if err != nil {
		return nil, err
	}
	trained, trainedBy := map[int64]mmapio.Source{}, map[int64]*adapter{}
	for _, c := range changes {
		if len(t.Shape) != 2 || c.saved.Shape[1] != t.Shape[1] {
			return nil, fmt.Errorf("%s: %w", c.Source, shapeError(c.saved, t))
		}
		rows, err := floats(c.saved)
		if err != nil {
			return nil, err
		}
		for i, id := range c.tokens {
			if other := trainedBy[id]; other != nil && other != c.adapter {
				return nil, fmt.Errorf("%s and %s both trained token %d; merge one of them", other.Source, c.Source, id)
			}
			trained[id], trainedBy[id] = mmapio.Slice(rows, 4*int64(i)*t.Shape[1], 4*t.Shape[1]), c.adapter
		}
	}
	var pieces []mmapio.Source
	next, rowBytes := int64(0), 4*t.Shape[1]
	keepUpTo := func(end int64) {
		if end > next {
			pieces = append(pieces, mmapio.Slice(values, next*rowBytes, (end-next)*rowBytes))
			next = end
		}
	}
	for _, id := range slices.Sorted(maps.Keys(trained)) {
		if id > max(next, t.Shape[0]) {
			return nil, fmt.Errorf("%s trained token %d, but %q has %d rows; save the adapter with "+
				"save_embedding_layers=True", trainedBy[id].Source, id, t.Name, t.Shape[0])
		}
		keepUpTo(id)
		pieces, next = append(pieces, trained[id]), id+1
	}
	keepUpTo(t.Shape[0])
	return model.NewTensor(t.Name, convert.Float32, []int64{next, t.Shape[1]}, mmapio.Join(pieces...)), nil
}

// withProducts returns t with the values of start plus the products of the factors.
func (b *base) withProducts(t, start *model.Tensor, products []change) (*model.Tensor, error) {
	values, err := floats(start)
	if err != nil {
		return nil, err
	}
	// A float64 weight keeps its precision: only the update is computed in float32.
	wide := t.DType() == convert.Float64
	if wide {
		values = mmapio.Zeros(values.Size())
	}
	inputs := []*model.Tensor{start}
	for _, c := range products {
		if wide && c.magnitude != nil {
			return nil, unsupported("%s: ztfs computes DoRA in float32, and %q is float64", c.Source, t.Name)
		}
		values, err = c.apply(values, t)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.Source, err)
		}
		inputs = append(inputs, c.down, c.up)
	}
	if wide {
		terms := []*model.Tensor{start, model.NewTensor(t.Name, convert.Float32, t.Shape, values)}
		sum := sumFloat64s(terms, []float64{1, 1}, elements(t.Shape))
		return withValues(t, convert.Float64, sum, inputs, b.env), nil
	}
	return withValues(t, convert.Float32, values, inputs, b.env), nil
}

// hasRowPerToken reports whether the length of a tensor's first axis is the size of the vocabulary.
func (b *base) hasRowPerToken(name string) bool {
	h := b.head
	// Masked language models keep the head's bias one level up, as cls.predictions.bias.
	outerBias := biasOf(trimLayer(h.Name, "decoder"))
	return slices.Contains(append([]string{h.Embedding, h.Name, biasOf(h.Name), outerBias}, h.Copies...), name)
}

// resizeVocabulary makes vocab_size true, if the merged tensors have more tokens than the model had, or fewer.
func (b *base) resizeVocabulary(merged []*model.Tensor) error {
	var resized *model.Tensor
	for _, t := range merged {
		if !slices.Equal(t.Shape, b.tensors[t.Name].Shape) {
			resized = t
		}
	}
	if resized == nil {
		return nil
	}
	size := resized.Shape[0]
	for i, t := range merged {
		perToken := b.hasRowPerToken(t.Name) || t.Name == "final_logits_bias"
		switch {
		case !perToken || len(t.Shape) == 0 || t.Shape[0] == size:
		case t.Shape[0] > size && isWideFloat(t) && t.Shape[0] == b.tensors[t.Name].Shape[0]:
			merged[i] = rowsOf(t, 0, size) // as resize_token_embeddings did before training
		default:
			return fmt.Errorf("the adapter gives %q %d tokens, but has no %q for them; save it with both in "+
				"modules_to_save, or merge it into the resized model", resized.Name, size, t.Name)
		}
	}
	if b.File(model.ConfigFile) == nil {
		b.env.Notices.Addf("the result has %d tokens, which its vocab_size must say", size)
	}
	b.setForText("vocab_size", size)
	return nil
}
