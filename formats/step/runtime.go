package step

import (
	"fmt"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/merge"
	"ztfs/formats/step/internal/spelling"
)

// SpelledFor returns the chain with the --for that writing it in format implies, unless one was given.
// asFolder says that the model is written with its config and tokenizer.
func (chain Chain) SpelledFor(format *model.Format, asFolder bool) (Chain, error) {
	m := chain.Model
	var runtime string
	switch fromGGUF := spelling.SpelledForLlamaCpp(m); {
	case m.SpellingChosen:
		return chain, nil
	case !fromGGUF && format == gguf.Format && m.Origin.Format != gguf.Format.Name && isForTransformers(m):
		runtime = llamaCpp
	case fromGGUF && format == safetensors.Format && m.Origin.Format == gguf.Format.Name && asFolder:
		runtime = transformers
	default:
		return chain, nil
	}
	spelled, err := chain.Then(forStep, runtime)
	if err != nil {
		return Chain{}, fmt.Errorf("the model cannot be spelled for %s: %w; to change only the container, give "+
			"--for none",
			runtime, err)
	}
	return spelled, nil
}

// isForTransformers reports whether m is a folder that transformers or PEFT loads.
func isForTransformers(m *model.Model) bool {
	return modelType(m) != "" || m.File("adapter_config.json") != nil && merge.IsAdapter(m)
}

// CheckRuntime reports a model that crosses into or out of GGUF in a spelling that the other side does not read.
// What was copied into a new container shows where it came from only by its metadata.
func CheckRuntime(m *model.Model, to *model.Format, report *model.Report) {
	fromGGUF := spelling.SpelledForLlamaCpp(m) || m.Origin.Format == gguf.Format.Name
	const untranslated = "only the container is converted: tensors are neither renamed nor permuted for another " +
		"runtime; " +
		"--for %s does that"
	switch translated := spelling.Translated(m); {
	case fromGGUF == (to == gguf.Format):
	case translated && fromGGUF:
		report.Lossf(model.Mismatch, "the model is spelled for llama.cpp, which reads only GGUF; "+
			"write a .gguf, or give --format gguf")
	case translated:
		report.Lossf(model.Mismatch, "the model is spelled for transformers, so no runtime takes it as a GGUF; "+
			"write a folder, whose name ends in /")
	case m.SpellingChosen:
	case fromGGUF:
		report.Addf(untranslated, transformers)
	default:
		report.Addf(untranslated, llamaCpp)
	}
}
