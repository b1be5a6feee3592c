// Package spelling knows how llama.cpp and transformers each spell a model: the names and row order of its
// tensors, its settings and its tokenizer. Each [family] is declared once. The declaration serves both
// directions, the check of fit and the picking of layers.
//
// A translation reads the config and the tokenizer, and no weights. It refuses what it
// does not know, since a model that loads and talks nonsense is the worst result.
package spelling

import (
	"errors"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
	"ztfs/formats/step/internal/spelling/tokenizer"
	"ztfs/mmapio"
)

const (
	architectureKey = "general.architecture"
	tokensKey       = "tokenizer.ggml.tokens"
	generationFile  = "generation_config.json"
)

// Env is what a translation may use besides the model. Either may be nil.
type Env struct {
	Cache   *mmapio.Cache
	Notices *model.Notices
}

// translation is one model on its way, in either direction.
type translation struct {
	*fields.Report
	cache  *mmapio.Cache
	model  *model.Model
	folder *fields.Folder
	// fromGGUF is the direction. checking says that the model stays as it is spelled, and need suit only its runtime.
	fromGGUF, checking bool

	family *family
	// class is the one that config.json names, if any. nested says that config is its text_config.
	class              string
	multimodal, nested bool
	// config is config.json, and keys the GGUF's metadata. One is read and the other written.
	config, keys *fields.Fields
	traits       map[trait][]bool
	// keepsBlocks says that stacks of MXFP4 come back as codes and scales.
	keepsBlocks bool
	// layer is the one whose sizes and conditions are asked for, or -1.
	layer int

	// source has the tensors that nothing has taken yet, by their canonical names.
	source map[string]*model.Tensor
	result []*model.Tensor
	kept   map[string]bool
	// missing are the tensors that the settings call for and the source lacks, and unmade what they would have become.
	missing, unmade []string
	// misfits describe the tensors of a wrong shape or type.
	misfits []string
}

func start(m *model.Model, env Env) *translation {
	report := &fields.Report{Notices: env.Notices}
	return &translation{
		Report: report, cache: env.Cache, model: m, folder: fields.NewFolder(m.Files, report),
		fromGGUF: SpelledForLlamaCpp(m), traits: map[trait][]bool{}, layer: -1,
		source: map[string]*model.Tensor{}, kept: map[string]bool{},
	}
}

var errNoConfig = errors.New("the model has neither a config.json nor the key general.architecture, " +
	"so its family is unknown; give the folder that holds its config.json and tokenizer")

// readSettings finds the family, and gives the other side the settings of the source's.
func (t *translation) readSettings() error {
	switch {
	case t.fromGGUF:
		t.readKeys()
	case t.folder.Has(model.ConfigFile):
		t.readConfig()
	default:
		return errNoConfig
	}
	if t.Err != nil {
		return t.Err
	}
	settings := all(t.family.settings, vocabularySize)
	if t.fromGGUF {
		settings.toConfig(t)
		t.findBiases()
		return t.Err
	}
	t.keys = fields.New("the metadata", nil, t.Report)
	t.keys.Set(architectureKey, t.family.architecture)
	t.keys.Set("general.type", "model")
	settings.toGGUF(t)
	return t.Err
}

// key returns the full name of one of the architecture's keys.
func (t *translation) key(name string) string { return t.family.architecture + "." + name }

// translated is the Origin.Native of a result.
type translated struct{}

// Translated reports whether m is the result of a translation.
func Translated(m *model.Model) bool { return m.Origin.Native == translated{} }

// SpelledForLlamaCpp reports whether m names an architecture of llama.cpp, whatever its container.
func SpelledForLlamaCpp(m *model.Model) bool { return m.Metadata.Get(architectureKey) != nil }

// ForLlamaCpp returns m, whose tensors are plain and need no scales, as llama.cpp spells it.
func ForLlamaCpp(m *model.Model, env Env) (*model.Model, error) {
	if SpelledForLlamaCpp(m) {
		return m, nil
	}
	t := start(m, env)
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	t.readModules()
	t.readSampling()
	seeing, tower := t.setTowerAside()
	if t.tensorsToGGUF(); t.Err != nil {
		return nil, t.Err
	}
	t.keys.Entries = gguf.WithFileType(t.keys.Entries, mainType(t.result))
	tokenizer.ToGGUF(t.folder, t.config, vocabulary(t), t.keys, t.Report)
	t.nameUnknown(t.config)
	for _, entry := range m.Metadata.Without("format") {
		if !t.keys.Has(entry.Key) {
			t.keys.Entries = append(t.keys.Entries, entry)
		}
	}
	t.writeProjector(seeing, tower)
	return t.finish("gguf", typed(t.keys.Entries))
}

// TensorsForLlamaCpp is [ForLlamaCpp] without the tokenizer and the other files.
func TensorsForLlamaCpp(m *model.Model, env Env) (*model.Model, error) {
	t := start(m, env)
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	t.tensorsToGGUF()
	return t.finish("gguf", typed(t.keys.Entries))
}

// ForTransformers returns m, whose tensors are plain, as transformers spells it.
func ForTransformers(m *model.Model, env Env) (*model.Model, error) {
	t := start(m, env)
	if !t.fromGGUF {
		return t.loadable()
	}
	if err := t.readSettings(); err != nil {
		return nil, err
	}
	t.writeModules()
	if t.tensorsFromGGUF(); t.Err != nil {
		return nil, t.Err
	}
	// transformers 5 reads the first, and 4 the second.
	t.config.Set("dtype", string(mainType(t.result)))
	t.config.Set("torch_dtype", t.config.Get("dtype"))
	generation := t.generationConfig()
	tokenizer.FromGGUF(t.keys, t.folder, t.config, generation, t.Report)
	t.addTower()
	t.folder.Write(model.ConfigFile, t.config)
	if !t.family.encoder {
		t.folder.Write(generationFile, generation)
	}
	return t.finish("safetensors", t.remainingKeys())
}

// loadable mends what transformers would not load in a model that has its spelling.
func (t *translation) loadable() (*model.Model, error) {
	if !t.folder.Has(model.ConfigFile) {
		return nil, errNoConfig
	}
	for _, tensor := range t.model.Tensors {
		if name := model.LoadedName(tensor.Name); name != tensor.Name {
			tensor = tensor.WithName(name)
		}
		pieces := []*model.Tensor{tensor}
		if mlxExperts.MatchString(tensor.Name) {
			pieces = t.loadableExperts(tensor)
		}
		for _, piece := range pieces {
			t.result = append(t.result, t.dequantized(piece))
		}
	}
	return t.model.WithTensors(t.result), t.Err
}

func (t *translation) finish(format string, metadata model.Metadata) (*model.Model, error) {
	if t.Err != nil {
		return nil, t.Err
	}
	source := t.model.Origin
	result := t.model.WithTensors(t.result)
	result.Metadata, result.Files, result.Dropped, result.Kept = metadata, t.folder.Rest(), t.unmade, t.kept
	result.Origin = model.Origin{Format: format, LeftOut: source.LeftOut, Verify: source.Verify, Native: translated{}}
	result.Origin.Incomplete = source.Incomplete
	return result, nil
}

// typed gives new entries the types that llama.cpp expects: uint32 for an integer, and float32 for another number.
func typed(entries model.Metadata) model.Metadata {
	for i, entry := range entries {
		if entry.Type != "" {
			continue
		}
		if t, ok := model.InferType(entry.Value); ok {
			if value, err := t.Fit(entry.Value); err == nil {
				entries[i].Value, entries[i].Type = value, t
			}
		}
	}
	return entries
}

// mainType returns the type that holds the most elements.
func mainType(tensors []*model.Tensor) convert.DType {
	main, elements := convert.Float32, map[convert.DType]int64{}
	for _, tensor := range tensors {
		if tensor.DType() == convert.Uint8 { // Codes are no type of weight.
			continue
		}
		elements[tensor.DType()] += tensor.Elements()
		if elements[tensor.DType()] > elements[main] {
			main = tensor.DType()
		}
	}
	return main
}
