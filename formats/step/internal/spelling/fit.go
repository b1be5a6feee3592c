package spelling

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
	"ztfs/internal/printable"
)

// Fit says whether a model is what its own settings and its runtime demand.
type Fit struct {
	// Family is the model_type or the architecture, if ztfs knows it.
	Family string
	// Unchecked, unless nil, is why ztfs cannot tell.
	Unchecked error
	// Tensors and Tokens are what is wrong with each.
	Tensors, Tokens []string
}

// check starts a translation that stays in the source's spelling.
func check(m *model.Model) *translation {
	t := start(m, Env{})
	t.checking = true
	return t
}

// CheckFit reads the index, the config and the tokenizer of m, whose weights need no scales.
func CheckFit(m *model.Model) Fit {
	t := check(m)
	if kind := m.Metadata.Text("general.type"); kind != "" && kind != "model" {
		return Fit{Unchecked: fmt.Errorf("it is no model, but of the type %q", kind)}
	}
	if len(m.Tensors) == 0 {
		return Fit{Unchecked: errors.New("it has no weights")}
	}
	err := t.readSettings()
	if t.family == nil {
		return Fit{Unchecked: t.unknownFamily(err)}
	}
	fit := Fit{Family: t.family.modelType}
	if t.fromGGUF {
		fit.Family = t.family.architecture
	}
	if err == nil {
		fit.Tensors = t.tensorFaults()
	}
	// transformers has a default for any setting, and llama.cpp for few. A GGUF with no tokenizer is not meant to run.
	if t.fromGGUF && errors.Is(t.Err, fields.ErrMissing) && t.keys.Has(tokensKey) && t.keys.Has(t.key(blocksKey)) {
		return Fit{Family: fit.Family, Tensors: []string{t.Err.Error()}}
	}
	if t.Err != nil {
		return Fit{Family: fit.Family, Unchecked: t.Err}
	}
	fit.Tokens = t.tokenFaults()
	return fit
}

func (t *translation) unknownFamily(err error) error {
	name := t.model.Architecture()
	if t.config != nil {
		name = t.config.Entries.Text("model_type")
	}
	if errors.Is(err, errNoConfig) {
		return errors.New("there is neither a config.json nor the key general.architecture")
	}
	if name == "" {
		return err
	}
	return fmt.Errorf("ztfs does not know the family %q", name)
}

func (t *translation) tensorFaults() (faults []string) {
	for _, s := range t.match() {
		known := len(t.missing)
		for _, tensor := range t.takeAll(s) {
			if t.fromGGUF && len(s.shape) == 1 && tensor.DType() != convert.Float32 {
				t.misfits = append(t.misfits, fmt.Sprintf("tensor %q is %s, but llama.cpp needs float32", tensor.Name,
					tensor.DType()))
			}
		}
		for i := known; i < len(t.missing) && !t.fromGGUF && !t.nested; i++ {
			t.missing[i] = t.family.torchName(s, t.missing[i])
		}
	}
	if missing := slices.Concat(t.missing, t.lostExtras()); missing != nil {
		faults = append(faults, "the model's settings call for tensors that it lacks: "+printable.Some(missing))
	}
	if t.misfits != nil {
		faults = append(faults, t.misfit())
	}
	if surplus := t.surplus(); surplus != nil {
		faults = append(faults, "the model's settings have no place for these tensors: "+printable.Some(surplus))
	}
	if wrapped := t.wrappedNames(); wrapped != nil {
		faults = append(faults, "transformers would skip these tensors for their names, which --for transformers "+
			"mends: "+
			printable.Some(wrapped))
	}
	return faults
}

var (
	// ggufExtras matches what llama.cpp takes if it is there, though no family may declare it.
	ggufExtras = regexp.MustCompile(`\.(bias|scale|input_scale)$|^(cls|rope_|dense_\d)`)
	taskHeads  = regexp.MustCompile(`^(score|classifier|pre_classifier|qa_outputs|cls|lm_head|vocab_\w+)\.`)
)

// surplus returns the tensors that would stop llama.cpp, or the layers that transformers would pass over.
func (t *translation) surplus() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(t.source)) {
		_, layer, _, inLayer := t.layerOf(name)
		if inLayer && int64(layer) >= layers(t) || t.fromGGUF && !ggufExtras.MatchString(name) {
			names = append(names, t.source[name].Name)
		}
	}
	return slices.Compact(names)
}

// lostExtras returns the dropped tensors that no slot asks for, but that the runtime would have used.
func (t *translation) lostExtras() (names []string) {
	if len(t.model.Dropped) == 0 {
		return nil
	}
	accounted := map[string]bool{}
	for _, name := range t.missing {
		accounted[name] = true
	}
	for _, tensor := range t.model.Tensors {
		accounted[tensor.Name] = true
	}
	hasTask := strings.Contains(t.class, "For") && !t.generates()
	for _, name := range t.model.Dropped {
		_, layer, _, inLayer := t.layerOf(name)
		used := hasTask && taskHeads.MatchString(name) || t.multimodal && towers.MatchString(name)
		if t.fromGGUF {
			used = ggufExtras.MatchString(name) && (!inLayer || int64(layer) < layers(t)) || t.isDraft(name)
		}
		if used && !accounted[name] {
			names = append(names, name)
		}
	}
	return names
}

// wrappedNames returns the names that torch.compile or distributed training has added to.
func (t *translation) wrappedNames() (names []string) {
	for _, tensor := range t.model.Tensors {
		if !t.fromGGUF && len(model.LoadedName(tensor.Name)) < len(tensor.Name) {
			names = append(names, tensor.Name)
		}
	}
	return names
}

func (t *translation) tokenFaults() (faults []string) {
	rows := vocabulary(t)
	checkIDs := func(where string, entries model.Metadata, isID func(key string) bool) {
		for _, entry := range entries {
			ids, isList := entry.Value.([]any)
			if !isList {
				ids = []any{entry.Value}
			}
			for _, value := range ids {
				if id, ok := value.(int64); ok && id >= rows && isID(entry.Key) {
					faults = append(faults, fmt.Sprintf("%s%s is %d, but the embedding has only %d rows", where,
						entry.Key, id, rows))
				}
			}
		}
	}
	if t.fromGGUF {
		if tokens, ok := t.keys.Get(tokensKey).([]any); ok && int64(len(tokens)) != rows {
			faults = append(faults, fmt.Sprintf("the tokenizer has %d tokens, but the embedding has %d rows",
				len(tokens), rows))
		}
		checkIDs("", t.keys.Entries, func(key string) bool { return strings.HasSuffix(key, "_token_id") })
		return faults
	}
	isSpecial := func(key string) bool {
		return slices.Contains([]string{"bos_token_id", "eos_token_id", "pad_token_id"}, key)
	}
	checkIDs(model.ConfigFile+": ", t.config.Entries, isSpecial)
	checkIDs(generationFile+": ", t.folder.Object(generationFile).Entries, isSpecial)
	if beyond := tokensBeyond(t.folder, rows); beyond != nil {
		faults = append(faults, fmt.Sprintf("the embedding has only %d rows, and none for these tokens: %s", rows,
			printable.Some(beyond)))
	}
	if t.Err != nil {
		faults = append(faults, t.Err.Error())
	}
	return faults
}

// tokensBeyond returns the tokens of tokenizer.json, or of the older files, whose ids are rows or more.
func tokensBeyond(folder *fields.Folder, rows int64) (tokens []string) {
	note := func(token string, id int64) {
		// Gemma 3's models for text alone were published with the image token of the others.
		if id >= rows && token != "<image_soft_token>" {
			tokens = append(tokens, token)
		}
	}
	read := func(name string) gjson.Result { return gjson.ParseBytes(model.ToUTF8(folder.Bytes(name))) }
	pipeline := read("tokenizer.json")
	vocabularies := []gjson.Result{pipeline.Get("model.vocab"), read("added_tokens.json")}
	if !pipeline.Exists() {
		vocabularies[0] = read("vocab.json")
	}
	for _, vocabulary := range vocabularies {
		vocabulary.ForEach(func(key, value gjson.Result) bool {
			if value.IsArray() { // Unigram lists each piece with its score.
				note(value.Get("0").Str, key.Int())
			} else {
				note(key.Str, value.Int())
			}
			return true
		})
	}
	for _, added := range pipeline.Get("added_tokens").Array() {
		note(added.Get("content").Str, added.Get("id").Int())
	}
	slices.Sort(tokens)
	return slices.Compact(tokens)
}
