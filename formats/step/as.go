package step

import (
	"cmp"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
)

var asStep = &Step{
	Flag: "dtype", View: ".as", Argument: "[GLOB=]T", Example: "float32", Repeatable: true, Choices: targetNames,
	Help:            "convert tensors, or those that match GLOB, to T: a type, or a mix such as q4_k_m",
	dependsOnFormat: true, beforeCut: applyAnyScales, suits: targetSuits,
	parse: func(arguments []string) (function, error) {
		rules, err := parseTypeRules(arguments)
		return func(m *model.Model, env Env) (*model.Model, error) { return retype(m, rules, env) }, err
	},
}

// As shows every float and quantized tensor, and the values of every sparse one, as type to.
// A quantized type applies to tensors of rank 2 or more whose rows fill whole blocks.
// Other tensors pass through. It applies no scales: see [Chain.TrueValues].
func As(m *model.Model, to convert.DType, env Env) *model.Model {
	r := newRetyper(m, to, env)
	return r.finish(mapTensors(m, func(t *model.Tensor) *model.Tensor { return r.convert(t, to) }))
}

// retype is --dtype. A GGUF, and any mix, has rules of its own for what stays wide.
func retype(m *model.Model, rules typeRules, env Env) (*model.Model, error) {
	m, err := applyScalesFor(m, rules, env)
	if err != nil {
		return nil, err
	}
	if env.format == gguf.Format { // The stored rows decide which types fit.
		m = m.WithContainer(gguf.WithStoredShapes(&m.Container))
	}
	own, err := rules.ownTypes(m, env.Notices)
	if err != nil {
		return nil, err
	}
	r := newRetyper(m, rules.plain, env)
	followsGGUF := env.format == gguf.Format || gguf.MeansMix(rules.plain, &m.Container) ||
		len(own) > 0 && m.Architecture() != ""
	if !followsGGUF {
		result := mapTensors(m, func(t *model.Tensor) *model.Tensor {
			return r.convert(t, cmp.Or(own[t], rules.plain))
		})
		return r.finish(result), r.weigher.err
	}
	request := gguf.Retyping{
		Plain: rules.plain, Own: own, Weighed: m.Importance != nil, Convert: r.convert, Notices: env.Notices,
	}
	if rules.fromOther {
		request.LabelFrom = m.TypesFrom.Metadata
	}
	c, err := gguf.Retype(&m.Container, request)
	if err = cmp.Or(err, r.weigher.err); err != nil {
		return nil, err
	}
	return r.finish(m.WithContainer(c)), nil
}

// A retyper converts the tensors of one model, and gathers what the user should know of that.
type retyper struct {
	model   *model.Model
	env     Env
	weigher weigher
	// helpers are those of weights that keep their scales.
	helpers     map[*model.Tensor]*model.Tensor
	requantized []string
}

func newRetyper(m *model.Model, plain convert.DType, env Env) *retyper {
	return &retyper{model: m, env: env, weigher: weigher{model: m, plain: plain}, helpers: quant.Detect(m).Helpers}
}

// convert returns t itself if to is empty, or if t must not or cannot have that type.
func (r *retyper) convert(t *model.Tensor, to convert.DType) *model.Tensor {
	if to == "" || r.model.Kept[t.Name] || r.helpers[t] != nil {
		return t
	}
	importance, ok := r.weigher.importance(t, to)
	if !ok {
		return t
	}
	converted := tensorAs(t, to, &compute.Rules{
		Tensor: t.Name, Allowed: r.env.Allowed, AsNumPy: !r.env.Written, Notices: r.env.Notices, Importance: importance,
	})
	if converted != t && isMinifloat(to) && len(t.Shape) >= 2 {
		r.env.Notices.Addf("a cast to %s has no scales, so small weights lose most of their precision; "+
			"--quantize fp8 writes codes and scales, as transformers and vLLM load them", to)
	}
	if converted != t && isEncoded(t) && to.Kind() == convert.KindQuantized {
		r.requantized = append(r.requantized, t.Name)
	}
	return converted
}

func (r *retyper) finish(result *model.Model) *model.Model {
	r.env.Notices.AddAbout("tensors that were already quantized are quantized again, which adds the two errors: %s; "+
		"the unquantized model would give a better result", r.requantized...)
	return r.weigher.record(result, len(r.requantized) > 0, r.env.Notices)
}

// tensorAs converts one tensor, whatever its part in the model. Without rules, its values are not checked.
func tensorAs(t *model.Tensor, to convert.DType, rules *compute.Rules) *model.Tensor {
	source, shape := t, t.Shape
	switch {
	case isSparse(t):
		shape = []int64{countValues(t)}
	case !t.Plain():
		grouped, ok := parseGrouped(t)
		if !ok {
			return t
		}
		source = grouped.dequantize()
	}
	if to.Kind() == convert.KindQuantized && len(shape) < 2 {
		return t
	}
	if source.DType() == to {
		return source
	}
	part, ok := compute.As(source.Parts[0], shape, to, rules)
	if !ok {
		return t
	}
	changed := *source
	changed.Parts = slices.Clone(source.Parts)
	changed.Parts[0] = part
	return &changed
}
