package inspect

import (
	"cmp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/values"
)

// Total is the error of a whole model, as if its tensors were one. It counts the changed
// tensors whose errors can be told, and the floats and quantized tensors that are the same.
type Total struct {
	RelativeError *Number `json:"relative_error"`
	Cosine        *Number `json:"cosine,omitempty"`
	// Worst names the tensors with the largest relative errors, from the largest down.
	Worst []string `json:"worst"`
}

const worstCount = 5

// total returns nil if no change has an error. Otherwise it reads the unchanged tensors again, for their norms.
func (c *comparer) total(changes []Change, unchanged []*model.Tensor) (*Total, error) {
	measured := slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return c.RelativeError == nil })
	if len(measured) == 0 {
		return nil, nil
	}
	for _, t := range unchanged {
		kind := t.DType().Kind()
		if kind != convert.KindFloat && kind != convert.KindQuantized || values.CheckBounded(t) != nil {
			continue
		}
		if t.Sparse() {
			t = storedValues(t)
		}
		if plain, err := values.Plain(t, c.cache); err == nil {
			d, err := measure(plain, plain, func(float64) {})
			if err != nil {
				return nil, err
			}
			c.gaps = c.gaps.Join(d.finite)
		}
	}
	total := &Total{RelativeError: relativeError(c.gaps), Cosine: cosine(c.gaps), Worst: []string{}}
	slices.SortStableFunc(measured, func(a, b Change) int { return cmp.Compare(*b.RelativeError, *a.RelativeError) })
	for _, change := range measured[:min(len(measured), worstCount)] {
		if *change.RelativeError > 0 {
			total.Worst = append(total.Worst, change.Name)
		}
	}
	return total, nil
}
