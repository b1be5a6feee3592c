// Package merge combines a model with adapters and with other models, as it is read.
package merge

import (
	"errors"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Other is an adapter or a model to merge in.
type Other struct {
	*model.Model
	// Source is its name in messages.
	Source string
	Weight float64
}

// Env is what a merge may use besides the models.
type Env struct {
	Cache   *mmapio.Cache
	Notices *model.Notices
	Allowed model.Allowed
}

// A naming maps another model's names for tensors to the present names in this one. Dropped tensors count too.
type naming map[string]string

// bestNaming returns what match makes of c's present names or, if that misses fewer tensors, of those before a rename.
func bestNaming[T any](c *model.Model, match func(naming) (result T, missed []string)) (T, []string) {
	present, former := naming{}, naming{}
	for _, name := range c.Names() {
		present[name] = name
		if old, renamed := c.Renamed[name]; renamed {
			former[old] = name
		} else {
			former[name] = name
		}
	}
	result, missed := match(present)
	if len(missed) > 0 && len(c.Renamed) > 0 {
		if other, otherMissed := match(former); len(otherMissed) < len(missed) {
			return other, otherMissed
		}
	}
	return result, missed
}

var wideFloats = []convert.DType{convert.Float16, convert.BFloat16, convert.Float32, convert.Float64}

func isWideFloat(t *model.Tensor) bool { return t.Plain() && slices.Contains(wideFloats, t.DType()) }

var errQuantized = errors.New("it is quantized; add --dequant, and --dtype to make the result smaller again")

// floats returns the values of a tensor as float32.
func floats(t *model.Tensor) (mmapio.Source, error) {
	values, ok := compute.Float32s(t)
	if !ok {
		return nil, fmt.Errorf("%q does not hold plain floats", t.Name)
	}
	return values, nil
}

// withValues returns t with other values, of the type from, rounded to its own type. They are made of the inputs.
func withValues(
	t *model.Tensor, from convert.DType, values mmapio.Source, inputs []*model.Tensor, env Env,
) *model.Tensor {
	for _, input := range append(inputs, t) {
		if err := mmapio.Err(input.Data()); err != nil {
			values = mmapio.Broken(values.Size(), err)
		} else if slices.Equal(input.Shape, t.Shape) {
			values = mmapio.Derived(values, input.Data())
		}
	}
	part := model.Part{DType: from, Data: values}
	if from != t.DType() {
		rules := &compute.Rules{Tensor: t.Name, Allowed: env.Allowed, Notices: env.Notices}
		part, _ = compute.As(part, t.Shape, t.DType(), rules)
	}
	changed := *t
	changed.Parts = []model.Part{part}
	return &changed
}

func shapeError(t, base *model.Tensor) error {
	return fmt.Errorf("%q has the shape %s, but the model's %q has %s; check that both come from the same base model",
		t.Name, convert.FormatShape(t.Shape), base.Name, convert.FormatShape(base.Shape))
}
