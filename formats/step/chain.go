package step

import (
	"fmt"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Chain is a model after some steps.
type Chain struct {
	Container *model.Container

	env Env
	// forFormat takes the steps again for a format. It is nil if none of them depends on one.
	forFormat func(*model.Format) (*model.Container, error)
	// withBeforeCut takes the steps again, with another before the first that cuts tensors. It is nil if none does.
	withBeforeCut func(*Step) (Chain, error)
}

// Start returns the chain of no steps.
func Start(c *model.Container, env Env) Chain { return Chain{Container: c, env: env} }

// Restart returns a chain of no steps that starts from c, an edit of the result.
func (chain Chain) Restart(c *model.Container) Chain { return Start(c, chain.env) }

// Cache returns the cache that the steps use.
func (chain Chain) Cache() *mmapio.Cache { return chain.env.Cache }

// Then returns the chain with one more step.
func (chain Chain) Then(s *Step, arguments ...string) (Chain, error) {
	apply, err := s.parse(arguments)
	if err != nil {
		return Chain{}, err
	}
	if s.beforeCut != nil && chain.withBeforeCut != nil {
		if chain, err = chain.withBeforeCut(s.beforeCut); err != nil {
			return Chain{}, err
		}
	}
	next := Chain{env: chain.env}
	if next.Container, err = apply(chain.Container, chain.env); err != nil {
		return Chain{}, err
	}
	if s.dependsOnFormat || chain.forFormat != nil {
		next.forFormat = func(format *model.Format) (*model.Container, error) {
			c, err := chain.For(format)
			if err != nil {
				return nil, err
			}
			env := chain.env
			env.format = format
			return apply(c, env)
		}
	}
	if s.cuts || chain.withBeforeCut != nil {
		next.withBeforeCut = func(first *Step) (Chain, error) {
			earlier, err := chain.insert(first)
			if err != nil {
				return Chain{}, err
			}
			return earlier.Then(s, arguments...)
		}
	}
	return next, nil
}

// insert adds a step before the first that cuts tensors, or at the end if none does.
func (chain Chain) insert(s *Step) (Chain, error) {
	if chain.withBeforeCut != nil {
		return chain.withBeforeCut(s)
	}
	return chain.Then(s)
}

// For returns the model as it is to be written in format, which may keep some tensors wide or in other shapes.
func (chain Chain) For(format *model.Format) (c *model.Container, err error) {
	if c = chain.Container; chain.forFormat != nil && format.Retype != nil {
		if c, err = chain.forFormat(format); err != nil {
			return nil, err
		}
	}
	if format == gguf.Format {
		return gguf.WithStoredShapes(c), nil
	}
	return gguf.WithTrueShapes(c), nil
}

// Flags holds the arguments of steps by their flags' names.
type Flags map[string][]string

// Apply returns the chain with the steps that flags ask for, in the order of [All].
func (chain Chain) Apply(flags Flags) (_ Chain, err error) {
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
	}
	return chain, nil
}
