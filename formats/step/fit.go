package step

import (
	"errors"
	"slices"
	"strings"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// Fit says whether a model is what its own settings and its runtime demand.
type Fit = spelling.Fit

// CheckFit reads no weights. A quantized checkpoint is judged by the weights that its codes stand for.
func CheckFit(m *model.Model) Fit { return checkFitIn(m, m.Origin.Format) }

var errNoGGUF = errors.New("it is spelled for llama.cpp, which reads only GGUF")

// checkFitIn judges m as a container of the named format.
func checkFitIn(m *model.Model, format string) Fit {
	if spelling.SpelledForLlamaCpp(m) && format != gguf.Format.Name {
		return Fit{Unchecked: errNoGGUF}
	}
	if spelling.SpelledForLlamaCpp(m) || m.File(model.ConfigFile) == nil {
		return spelling.CheckFit(m)
	}
	cache := mmapio.NewCache(0, "")
	defer cache.Close()
	weights, err := quant.Apply(m, cache)
	if err != nil {
		return Fit{Unchecked: err}
	}
	return spelling.CheckFit(weights)
}

// CheckStillFits records a mismatch if result, which is about to be written in format with its files, fits
// less than source. removed are the tensors that edits have taken out. source is nil for a new container.
func CheckStillFits(source, result *model.Model, format *model.Format, removed []string, report *model.Report) {
	if source == nil || len(result.Tensors) == 0 {
		return
	}
	edited := *result
	edited.Dropped = slices.Concat(removed, result.Dropped)
	after := checkFitIn(&edited, format.Name)
	if after.Unchecked == nil && after.Tensors == nil && after.Tokens == nil {
		return
	}
	before := checkFitIn(source, gguf.Format.Name) // Any container could be copied into a GGUF.
	var faults []string
	switch {
	case after.Unchecked == nil:
		if spelling.Translated(result) || before.Unchecked == nil && before.Tensors == nil {
			faults = after.Tensors
		}
		if before.Unchecked == nil && before.Tokens == nil {
			faults = append(faults, after.Tokens...)
		}
	case len(result.Dropped) > 0 && modelType(result) != "":
		faults = []string{"its config.json may call for the dropped tensors, which a loader would make up: " +
			printable.Some(result.Dropped)}
	case after.Family != "" && before.Unchecked == nil && before.Tensors == nil:
		faults = []string{after.Unchecked.Error()}
	}
	if faults == nil {
		return
	}
	remedy := ""
	switch {
	case len(edited.Dropped) > 0 && after.Family == "": // --layers needs to know the family.
		remedy = "; a lone .safetensors file may hold any part"
	case len(edited.Dropped) > 0:
		remedy = "; --layers drops whole layers, and a lone .safetensors file may hold any part"
	}
	report.Lossf(model.Mismatch, "the result would not load as it should: %s%s", strings.Join(faults, "; "), remedy)
}

// modelType returns transformers' name for the family of a model that holds its own config.json, or "".
func modelType(m *model.Model) string {
	if m.File(model.ConfigFile) == nil {
		return ""
	}
	config, _ := m.Config() // A config that cannot be read names no family.
	return config.Text("model_type")
}

// WithConfigBeside returns a model that was named by its weights' file, with the config.json that lies next to that.
func WithConfigBeside(m *model.Model) *model.Model {
	if m.Beside == nil || m.File(model.ConfigFile) != nil {
		return m
	}
	config, err := m.Beside(model.ConfigFile)
	if err != nil {
		return m
	}
	return m.WithFile(model.ConfigFile, config)
}
