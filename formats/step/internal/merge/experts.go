package merge

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// transformers keeps a layer's experts in stacked parameters, [experts, outputs, inputs], and PEFT adapts those.
// A checkpoint has them stacked too, or else apart.

// stackedParameters lists them in the order in which PEFT wraps them, with the weights that make up each expert's.
var stackedParameters = []stackedParameter{
	{"gate_up_proj", [][]string{{"gate_proj", "up_proj"}, {"w1", "w3"}}},
	{"up_proj", [][]string{{"up_proj"}}},
	{"down_proj", [][]string{{"down_proj"}, {"w2"}}},
}

type stackedParameter struct {
	name      string
	spellings [][]string
}

// expertsApart returns, for each expert, the present names of the weights whose rows make up its part of a stack.
func (t targets) expertsApart(stack string) (experts [][]string) {
	name := strings.TrimPrefix(path.Ext(stack), ".")
	i := slices.IndexFunc(stackedParameters, func(p stackedParameter) bool { return p.name == name })
	if i < 0 {
		return nil
	}
	for _, spelling := range stackedParameters[i].spellings {
		for {
			var weights []string
			expert := fmt.Sprintf("%s%d.", strings.TrimSuffix(stack, name), len(experts))
			for _, layer := range spelling {
				weights = append(weights, t.lookUp(expert+layer+".weight"))
			}
			if slices.Contains(weights, "") {
				break
			}
			experts = append(experts, weights)
		}
	}
	return experts
}

// parameter says how the factors of a stacked parameter apply to one tensor.
type parameter struct {
	// experts, if the tensor is the whole stack, has each expert's factors.
	experts []*module
}

// parameterOf returns the full name of the stacked parameter that a module wraps, or "".
func (a *adapter) parameterOf(m *module, targets targets) string {
	var wrapped []string
	for _, p := range stackedParameters {
		name := m.path + "." + p.name
		isGated := p.name == "up_proj" && targets.hasStack(m.path+".gate_up_proj")
		if a.config.lists("target_parameters", name) && !isGated && targets.hasStack(name) {
			wrapped = append(wrapped, name)
		}
	}
	if m.depth >= len(wrapped) {
		return ""
	}
	return wrapped[len(wrapped)-1-m.depth]
}

func (t targets) hasStack(name string) bool {
	return t.lookUp(name) != "" || t.expertsApart(name) != nil
}

// parameterChanges returns the changes that the factors of a stacked parameter make.
func (b *base) parameterChanges(a *adapter, m *module, targets targets) []change {
	name := a.parameterOf(m, targets)
	if name == "" {
		return nil
	}
	if target := targets.lookUp(name); target != "" {
		c := change{adapter: a, module: &module{path: name, key: m.key, down: m.down, up: m.up}, target: target}
		c.parameter = &parameter{}
		if t := b.tensors[target]; t != nil && len(t.Shape) == 3 {
			c.parameter.experts = b.splitFactors(c.module, t.Shape[0])
			c.transposed = b.stackIsTransposed(a, m, t.Shape[1], t.Shape[2])
		}
		return []change{c}
	}
	apart := targets.expertsApart(name)
	var changes []change
	for e, expert := range b.splitFactors(&module{path: name, key: m.key, down: m.down, up: m.up}, int64(len(apart))) {
		parts := int64(len(apart[e]))
		t := b.tensors[apart[e][0]]
		if t != nil && len(t.Shape) == 2 && b.stackIsTransposed(a, m, parts*t.Shape[0], t.Shape[1]) {
			expert.down, expert.up = transpose(expert.up), transpose(expert.down)
		}
		for i, target := range apart[e] {
			part := *expert
			part.up = partOf(expert.up, int64(i), parts)
			changes = append(changes, change{adapter: a, module: &part, target: target})
		}
	}
	return changes
}

// splitFactors returns each expert's factors. PEFT keeps them as [experts, rank, inputs] and [outputs, rank, experts].
func (b *base) splitFactors(m *module, count int64) []*module {
	if count == 0 || m.down.Shape[0]%count != 0 || !isWideFloat(m.down) || !isWideFloat(m.up) {
		return nil
	}
	outputs, rank, size := m.up.Shape[0], m.down.Shape[0]/count, int64(m.up.DType().Block().Bytes)
	strides := []int64{size, rank * count * size, count * size}
	byExpert := b.env.Cache.Strided(m.up.Data(), 0, int(size), []int64{count, outputs, rank}, strides)
	ups := model.NewTensor(m.up.Name, m.up.DType(), []int64{count * outputs, rank}, byExpert)
	experts := make([]*module, count)
	for e := range count {
		experts[e] = &module{
			path: m.path, key: m.key, parameter: &parameter{},
			down: partOf(m.down, e, count), up: partOf(ups, e, count),
		}
	}
	return experts
}

var (
	// transposedExperts are the families whose stacks transformers marks as [experts, inputs, outputs].
	transposedExperts = []string{"gpt_oss", "aria", "aria_text", "ergo", "openai_privacy_filter"}
	// Before version 0.19, PEFT took every stack to be so. It has recorded its version since 0.18.
	oldPEFT = regexp.MustCompile(`^(0\.1[0-8]\..*)?$`)
)

// stackIsTransposed reports whether an expert's matrix of the given shape takes the transpose of the factors' product.
func (b *base) stackIsTransposed(a *adapter, m *module, rows, columns int64) bool {
	if rows != columns {
		return rows != m.up.Shape[0]
	}
	return slices.Contains(transposedExperts, b.config.Text("model_type")) ||
		oldPEFT.MatchString(a.config.settings.Text("peft_version"))
}

// savedExperts returns the changes that a saved stack makes to a checkpoint that keeps its experts apart.
func (b *base) savedExperts(a *adapter, m *module, targets targets) (changes []change) {
	for target, piece := range targets.unstack(m.path, m.saved) {
		expert := &module{path: m.path, key: m.key, saved: piece}
		changes = append(changes, change{adapter: a, module: expert, target: target})
	}
	return changes
}

// unstack cuts a stack of experts into the model's weights, by their present names. It returns nil if they do not fit.
func (t targets) unstack(name string, stack *model.Tensor) map[string]*model.Tensor {
	apart := t.expertsApart(name)
	if len(stack.Shape) != 3 || stack.Shape[0] != int64(len(apart)) || !isWideFloat(stack) {
		return nil
	}
	weights := slices.Concat(apart...)
	shape := []int64{stack.Shape[0] * stack.Shape[1], stack.Shape[2]}
	rows := model.NewTensor(stack.Name, stack.DType(), shape, stack.Data())
	pieces := map[string]*model.Tensor{}
	for i, weight := range weights {
		pieces[weight] = partOf(rows, int64(i), int64(len(weights)))
	}
	return pieces
}

// partOf returns one of several equal parts of a matrix of floats.
func partOf(t *model.Tensor, part, parts int64) *model.Tensor {
	count := t.Shape[0] / parts
	return rowsOf(t, part*count, count)
}

func rowsOf(t *model.Tensor, first, count int64) *model.Tensor {
	shape := append([]int64{count}, t.Shape[1:]...)
	size := elements(shape[1:]) * int64(t.DType().Block().Bytes)
	return model.NewTensor(t.Name, t.DType(), shape, mmapio.Slice(t.Data(), first*size, count*size))
}

// transpose returns the transpose of a small matrix of floats. Axes after the first count as one.
func transpose(t *model.Tensor) *model.Tensor {
	shape := []int64{elements(t.Shape[1:]), t.Shape[0]}
	data := mmapio.FromColumnMajor(t.Data(), int64(t.DType().Block().Bytes), shape...)
	return model.NewTensor(t.Name, t.DType(), shape, data)
}
