package merge

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling"
	"ztfs/mmapio"
)

const ggufEmbedding = "token_embd.weight"

func isGGUFAdapter(m *model.Model) bool { return m.Metadata.Text("general.type") == "adapter" }

// readGGUFAdapter reads an adapter of llama.cpp, whose factors are NAME.lora_a and NAME.lora_b.
func readGGUFAdapter(other Other) (*adapter, error) {
	if kind := other.Metadata.Text("adapter.type"); kind != "lora" {
		return nil, unsupported("its adapter.type is %q, not lora", kind)
	}
	if other.Metadata.Get("adapter.alora.invocation_tokens") != nil {
		return nil, unsupported("it is an aLoRA, which applies only after certain tokens")
	}
	a := &adapter{Other: other}
	if alpha, _ := other.Metadata.Get("adapter.lora.alpha").(float32); alpha != 0 {
		if err := a.config.alphas.add("", ".*", alphaRule{alpha: float64(alpha)}); err != nil {
			return nil, err
		}
	}
	byWeight := map[string]*module{}
	for _, t := range other.Tensors {
		weight, factor, _ := strings.Cut(t.Name, ".lora_")
		if factor != "a" && factor != "b" || !isWideFloat(t) && len(t.Shape) != 2 {
			return nil, fmt.Errorf("llama.cpp would not apply %q; copy the adapter without it, with `ztfs convert "+
				"--exclude`", t.Name)
		}
		m := byWeight[weight]
		if m == nil {
			m = &module{path: strings.TrimSuffix(weight, ".weight"), key: t.Name, parameter: &parameter{}}
			byWeight[weight] = m
			a.modules = append(a.modules, m)
		}
		if factor == "a" {
			m.down = t
		} else {
			m.up = t
		}
	}
	for _, m := range a.modules {
		if err := m.arrangeFromGGUF(); err != nil {
			return nil, err
		}
	}
	return a, a.checkModules()
}

// arrangeFromGGUF gives an embedding's factors, and those of each expert, the shapes that PEFT's have.
func (m *module) arrangeFromGGUF() error {
	switch {
	case m.down == nil || m.up == nil || m.down.Size() == 0:
	case m.path+".weight" == ggufEmbedding && len(m.down.Shape) == 2:
		down, _, err := m.factors()
		if err != nil {
			return err
		}
		m.down, m.embedding = transpose(down), true
	case len(m.down.Shape) == 3 && len(m.up.Shape) == 3 && m.down.Shape[0] == m.up.Shape[0]:
		count := m.down.Shape[0]
		for e := range count {
			expert := &module{path: m.path, key: m.key, down: matrixOf(m.down, e), up: matrixOf(m.up, e)}
			m.parameter.experts = append(m.parameter.experts, expert)
		}
		m.down, m.up = m.parameter.experts[0].down, m.parameter.experts[0].up
	}
	return nil
}

func matrixOf(stack *model.Tensor, index int64) *model.Tensor {
	matrix := rowsOf(stack, index, 1)
	matrix.Shape = matrix.Shape[1:]
	return matrix
}

// checkGGUFAdapter refuses a GGUF adapter that llama.cpp would not run with the model.
func (b *base) checkGGUFAdapter(a *adapter) error {
	if a.Architecture() != b.Architecture() {
		return fmt.Errorf("it is for a %s, but the model is a %s; check that it is the adapter's base",
			a.Architecture(), b.Architecture())
	}
	isTied := !slices.Contains(b.Names(), "output.weight")
	if isTied && slices.ContainsFunc(a.modules, func(m *module) bool { return m.embedding }) {
		return errors.New("it changes an embedding that is the model's head too, which llama.cpp cannot run; " +
			"use the PEFT adapter that it was made from")
	}
	return nil
}

// ForLlamaCpp returns a PEFT adapter as a GGUF adapter for base, which may be in either spelling.
func ForLlamaCpp(m, base *model.Model, env Env) (*model.Model, error) {
	if isGGUFAdapter(m) {
		return m, nil
	}
	if !IsAdapter(m) {
		return nil, errors.New("the source is no adapter; leave out --base")
	}
	a, err := readAdapter(Other{Model: m, Source: "the adapter", Weight: 1})
	if err != nil {
		return nil, err
	}
	b, err := usualBase(base, env)
	if err != nil {
		return nil, fmt.Errorf("the base: %w", err)
	}
	if err := b.attach(a); err != nil {
		return nil, err
	}
	factors, err := b.factorsByWeight()
	if err != nil {
		return nil, err
	}
	result, err := spelling.AdapterForLlamaCpp(b.Model, factors, env.forSpelling())
	if err != nil {
		return nil, err
	}
	result.Files = m.WithoutFile(peftConfigName).Files
	result.Origin = model.Origin{Format: "gguf", LeftOut: m.Origin.LeftOut, Verify: m.Origin.Verify}
	if slices.ContainsFunc(m.Files, func(f model.File) bool { return f.Name == "tokenizer_config.json" }) {
		env.Notices.Addf("llama.cpp runs an adapter with its base's tokenizer and chat template; " +
			"if training changed those, merge the adapter with --lora instead")
	}
	return result, nil
}

// usualBase returns a model under the names that its family declares, whichever way it was saved.
func usualBase(m *model.Model, env Env) (_ *base, err error) {
	if !spelling.SpelledForLlamaCpp(m) {
		m, err = spelling.TensorsForLlamaCpp(m, env.forSpelling())
		if err != nil {
			return nil, err
		}
	}
	m, err = spelling.TensorsForTransformers(m, env.forSpelling())
	if err != nil {
		return nil, err
	}
	return newBase(m, Env{Cache: env.Cache})
}

// factorsByWeight returns the attached adapter's factors, with their scale folded in. It must have nothing else.
func (b *base) factorsByWeight() (map[string]spelling.Factors, error) {
	cannotHold := func(what string) error {
		return fmt.Errorf("a GGUF adapter has no place for %s; merge this one into its base, with --lora", what)
	}
	if len(b.settings) > 0 || b.head.Tied && !b.head.Unused && len(b.changes[b.head.Embedding]) > 0 {
		return nil, cannotHold("a new head, or a change to a tied one")
	}
	factors := map[string]spelling.Factors{}
	for _, t := range b.Tensors {
		for _, c := range b.changes[t.Name] {
			var err error
			switch {
			case c.magnitude != nil || c.bias != nil:
				err = cannotHold("DoRA or lora_bias")
			case c.saved == nil:
				factors[t.Name], err = c.scaledFactors(t)
			case c.tokens != nil || !sameValues(c.saved, t):
				// PEFT saves an adapted embedding even if it is the base's, and that is no loss.
				err = cannotHold(fmt.Sprintf("the trained tensor %q", c.key))
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return factors, nil
}

func sameValues(a, b *model.Tensor) bool {
	first, firstErr := floats(a)
	second, secondErr := floats(b)
	if cmp.Or(firstErr, secondErr) != nil {
		return false
	}
	same, err := mmapio.Equal(first, second)
	return same && err == nil
}

// scaledFactors returns the factors whose plain product is the change to t.
func (c change) scaledFactors(t *model.Tensor) (spelling.Factors, error) {
	if _, err := c.apply(mmapio.Zeros(4*elements(t.Shape)), t); err != nil {
		return spelling.Factors{}, err
	}
	modules, stack := []*module{c.module}, []int64(nil)
	if c.parameter != nil && c.parameter.experts != nil {
		modules, stack = c.parameter.experts, t.Shape[:1]
	}
	var downs, ups []mmapio.Source
	for _, c.module = range modules {
		down, up, err := c.factors()
		if err != nil {
			return spelling.Factors{}, err
		}
		downs, ups = append(downs, down.Data()), append(ups, scaled(up.Data(), c.readScale, 1))
	}
	return spelling.Factors{
		Down: model.NewTensor(t.Name, convert.Float32, slices.Concat(stack, c.down.Shape), mmapio.Join(downs...)),
		Up:   model.NewTensor(t.Name, convert.Float32, slices.Concat(stack, c.up.Shape), mmapio.Join(ups...)),
	}, nil
}
