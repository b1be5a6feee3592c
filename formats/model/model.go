package model

import (
	"slices"

	"ztfs/mmapio"
)

// Model is what a SOURCE names: a container, and the config and tokenizer around it.
// Steps map one Model to another. A format sees only the Container.
type Model struct {
	Container
	// Beside reads a text file that lies next to a container that was named by its file, such as
	// config.json. It is nil for a folder, whose other files are in Files.
	Beside func(name string) (mmapio.Source, error)
	// Dropped names the tensors that filters have taken out.
	Dropped []string
	// Renamed gives the source's name for each renamed tensor, dropped ones included.
	Renamed map[string]string
	// Kept names the tensors that --keep spares from later steps that change types.
	Kept map[string]bool
	// SpellingChosen says that --for was given, so that writing the model implies no other.
	SpellingChosen bool
	// SchemeChosen says that --quantize was given, so that the types of a pack leave its codes alone.
	SchemeChosen bool
	// Importance and TypesFrom are the files of --imatrix and --types-from, for a later --dtype. Either may be nil.
	Importance, TypesFrom *Companion
	// Projector is the file of --mmproj, or nil. FindProjectors, if set, looks for that beside a GGUF.
	Projector      *Companion
	FindProjectors func() ([]File, error)
}

// Companion is another file that guides a step.
type Companion struct {
	// Source is how the user named it, without secrets.
	Source string
	Container
}

// New returns the model of a container as it was read.
func New(c Container) *Model { return &Model{Container: c} }

// Of returns a model that has only the given tensors.
func Of(tensors ...*Tensor) *Model { return New(Container{Tensors: tensors}) }

// Architecture returns llama.cpp's name for the model's family, or "" unless the model is spelled for llama.cpp.
func (m *Model) Architecture() string { return m.Metadata.Text("general.architecture") }

// WithContainer returns a copy of m that has the given container.
func (m *Model) WithContainer(c *Container) *Model {
	derived := *m
	derived.Container = *c
	return &derived
}

// WithTensors returns a copy of m that has the given tensors.
func (m *Model) WithTensors(tensors []*Tensor) *Model {
	return m.WithContainer(m.Container.WithTensors(tensors))
}

// WithMetadata returns a copy of m that has the given metadata.
func (m *Model) WithMetadata(metadata Metadata) *Model {
	derived := *m
	derived.Metadata = metadata
	return &derived
}

// WithoutFile returns a copy of m that lacks the file with the given name.
func (m *Model) WithoutFile(name string) *Model {
	derived := *m
	derived.Files = slices.DeleteFunc(slices.Clone(m.Files), func(f File) bool { return f.Name == name })
	return &derived
}

// WithoutFiles returns a copy of m that has only its tensors and metadata.
func (m *Model) WithoutFiles() *Model {
	derived := *m
	derived.Files = nil
	return &derived
}

// WithFile returns a copy of m in which a file is replaced or added.
func (m *Model) WithFile(name string, data mmapio.Source) *Model {
	derived := *m
	derived.Files = slices.Clone(m.Files)
	if i := m.indexOfFile(name); i >= 0 {
		derived.Files[i].Data = data
	} else {
		derived.Files = append(derived.Files, File{name, data})
	}
	return &derived
}
