package step

import (
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// table lists the steps. Flags apply in this order; views nest in any.
var table = []*Step{
	dequantStep,
	includeStep,
	excludeStep,
	renameStep,
	loraStep,
	blendStep,
	baseStep,
	layersStep,
	mmprojStep,
	forStep,
	keepStep,
	imatrixStep,
	typesFromStep,
	asStep,
	quantizeStep,
	denseStep,
	sliceStep,
	rankStep,
}

// Step is a function from model to model, and the flag and the view that ask for it.
type Step struct {
	// Flag is the option's name without dashes, and View the folder's name. Either may be empty.
	Flag, View string
	// Argument names the value that the step takes, and is empty if it takes none.
	Argument string
	// Example is an argument to show in hints.
	Example string
	// Repeatable says that the flag may be given several times.
	Repeatable bool
	Help       string
	// Implies holds what the flag adds to other flags. Whoever reads the flags adds it.
	Implies Flags
	// Choices lists the arguments, if they are few.
	Choices func() []string
	// TensorWise, if set, reports whether the step makes each tensor of a model with this metadata
	// from the tensor of the same name alone, and so cheaply that the result need not be kept.
	TensorWise func(model.Metadata) bool

	// Absolute, if set, rewrites an argument that names a model so that it means the same in any
	// working directory. It is given the function that does so for a SOURCE.
	Absolute func(argument string, absolute func(source string) string) string

	// parse checks the arguments and reads nothing. A view gives one, a flag as many as it was given.
	parse func(arguments []string) (function, error)
	// suits, if set, reports whether one of the choices applies to a model.
	suits func(m *model.Model, choice string) bool
	// dependsOnFormat says that the result may differ with [Env.format].
	dependsOnFormat bool
	// cuts says that the step takes a part of each tensor. beforeCut is the part
	// of a step's work that needs whole tensors, and so goes before any such step.
	cuts      bool
	beforeCut function
}

// function reads no tensor data, and leaves c as it is.
type function func(c *model.Model, env Env) (*model.Model, error)

// Env is what a step may use besides the model.
type Env struct {
	Cache   *mmapio.Cache
	Notices *model.Notices
	// Allowed are the losses that the user accepts.
	Allowed model.Allowed
	// Open opens another model, such as an adapter, for as long as this one is open.
	Open func(source string) (*model.Model, error)

	// Written says that the result is stored, and so may not hold the infinities that a view gives for large values.
	Written bool
	// format is the one that the result will be written in, or nil.
	format *model.Format
}

// All returns every step, in the order in which flags apply.
func All() []*Step { return slices.Clone(table) }

// ByView returns the step whose view is the folder called name, or nil.
func ByView(name string) *Step {
	return find(func(s *Step) bool { return name != "" && s.View == name })
}

// ByFlag returns the step that the flag called name asks for, or nil.
func ByFlag(name string) *Step {
	return find(func(s *Step) bool { return name != "" && s.Flag == name })
}

func find(matches func(*Step) bool) *Step {
	if i := slices.IndexFunc(table, matches); i >= 0 {
		return table[i]
	}
	return nil
}

// ChoicesFor returns the choices that apply to m.
func (s *Step) ChoicesFor(m *model.Model) []string {
	if s.Choices == nil {
		return nil
	}
	unsuited := func(choice string) bool { return s.suits != nil && !s.suits(m, choice) }
	return slices.DeleteFunc(slices.Clone(s.Choices()), unsuited)
}

// Check says what is wrong with the arguments, whatever the model.
func (s *Step) Check(arguments ...string) error {
	_, err := s.parse(arguments)
	return err
}
