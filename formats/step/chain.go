package step

import (
	"fmt"
	"slices"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Chain is a model after some steps.
type Chain struct {
	Model *model.Model

	env   Env
	links []link
}

// link is a step that has been taken. Its input is kept so that the steps can be taken again from there.
type link struct {
	step  *Step
	apply function
	input *model.Model
}

// Start returns the chain of no steps.
func Start(m *model.Model, env Env) Chain { return Chain{Model: m, env: env} }

// Restart returns a chain of no steps that starts from m, an edit of the result.
func (chain Chain) Restart(m *model.Model) Chain { return Start(m, chain.env) }

// Cache returns the cache that the steps use.
func (chain Chain) Cache() *mmapio.Cache { return chain.env.Cache }

// Then returns the chain with one more step.
func (chain Chain) Then(s *Step, arguments ...string) (Chain, error) {
	apply, err := s.parse(arguments)
	if err != nil {
		return Chain{}, err
	}
	next := link{step: s, apply: apply}
	cut := slices.IndexFunc(chain.links, func(l link) bool { return l.step.cuts })
	if s.beforeCut == nil || cut < 0 {
		return chain.take(next)
	}
	early := link{step: &Step{}, apply: s.beforeCut}
	return chain.before(cut).take(slices.Concat([]link{early}, chain.links[cut:], []link{next})...)
}

// before returns the chain as it was before step i.
func (chain Chain) before(i int) Chain {
	return Chain{Model: chain.links[i].input, env: chain.env, links: chain.links[:i]}
}

func (chain Chain) take(links ...link) (Chain, error) {
	for _, l := range links {
		l.input = chain.Model
		result, err := l.apply(l.input, chain.env)
		if err != nil {
			return Chain{}, err
		}
		chain.Model, chain.links = result, append(slices.Clip(chain.links), l)
	}
	return chain, nil
}

// For returns the model as it is to be written in format, which may keep some tensors wide or in other shapes.
func (chain Chain) For(format *model.Format) (*model.Model, error) {
	m := chain.Model
	if err := chain.env.Allowed.CheckComplete(m.Origin); err != nil {
		return nil, err
	}
	first := slices.IndexFunc(chain.links, func(l link) bool { return l.step.dependsOnFormat })
	if first >= 0 {
		earlier := chain.before(first)
		earlier.env.format, earlier.env.Written = format, true
		again, err := earlier.take(chain.links[first:]...)
		if err != nil {
			return nil, err
		}
		m = again.Model
	}
	if format == gguf.Format {
		return Widened(m.WithContainer(gguf.WithStoredShapes(&m.Container)), format), nil
	}
	return m.WithContainer(gguf.WithTrueShapes(&m.Container)), nil
}

// Widened returns m with wider types wherever the runtime of format needs them.
func Widened(m *model.Model, format *model.Format) *model.Model {
	if format != gguf.Format {
		return m
	}
	return m.WithContainer(gguf.Widened(&m.Container))
}

// Flags holds the arguments of steps by their flags' names.
type Flags map[string][]string

// Apply returns the chain with the steps that flags ask for, in the order of [All].
func (chain Chain) Apply(flags Flags) (Chain, error) { return chain.ApplyFor(flags, nil, false) }

// ApplyFor is [Chain.Apply] with [Chain.SpelledFor] in the place of --for, unless format is nil.
func (chain Chain) ApplyFor(flags Flags, format *model.Format, asFolder bool) (_ Chain, err error) {
	for name := range flags {
		if ByFlag(name) == nil {
			return Chain{}, fmt.Errorf("this ztfs has no --%s; use a later one", name)
		}
	}
	for _, s := range table {
		if arguments, given := flags[s.Flag]; given {
			if chain, err = chain.Then(s, arguments...); err != nil {
				return Chain{}, fmt.Errorf("--%s: %w", s.Flag, err)
			}
		}
		if s == forStep && format != nil {
			if chain, err = chain.SpelledFor(format, asFolder); err != nil {
				return Chain{}, err
			}
		}
	}
	return chain, nil
}
