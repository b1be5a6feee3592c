package inspect

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/formats/values"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// FindTensor returns the tensor of the given name, or an error that offers similar ones.
func FindTensor(c *model.Model, name string) (*model.Tensor, error) {
	var similar []string
	for _, t := range c.Tensors {
		if t.Name == name {
			return t, nil
		}
		if strings.Contains(t.Name, name) || strings.Contains(name, t.Name) {
			similar = append(similar, t.Name)
		}
	}
	if len(similar) > 0 {
		return nil, fmt.Errorf("there is no tensor %q; did you mean %s?", name, printable.Some(similar))
	}
	return nil, fmt.Errorf("there is no tensor %q; `ztfs ls` lists them", name)
}

// Select returns [spec] of t, or all of it if that is nil, as an array that NumPy could hold:
// dense, and float32 if it is quantized or a float that NumPy lacks.
func Select(t *model.Tensor, spec *step.Spec, cache *mmapio.Cache) (*model.Tensor, error) {
	plain, err := values.Plain(t, cache)
	if err != nil {
		return nil, err
	}
	c := model.Of(plain)
	if !slices.Contains([]convert.DType{convert.Float16, convert.Float64}, plain.DType()) {
		c = step.As(c, convert.Float32, step.Env{})
	}
	if spec != nil {
		c = step.Slice(c, *spec)
	}
	if len(c.Tensors) == 0 {
		return nil, fmt.Errorf("SPEC does not fit its shape %s: an index is out of range, or there are too many", convert.FormatShape(t.Shape))
	}
	return c.Tensors[0], nil
}
