package step

import (
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling"
)

// CheckRuntime warns when c crosses into or out of GGUF, whose runtime spells models in its own way.
// What was copied into a new container shows where it came from only by its metadata.
func CheckRuntime(c *model.Model, to *model.Format, findings *model.Findings) {
	fromGGUF := spelling.SpelledForLlamaCpp(c) || c.Origin.Format == gguf.Format.Name
	const untranslated = "only the container is converted: tensors are neither renamed nor permuted for another runtime; --for %s does that"
	switch translated := spelling.Translated(c); {
	case fromGGUF == (to == gguf.Format):
	case translated && fromGGUF:
		findings.Warnf("the model is spelled for llama.cpp, which reads only GGUF; write a .gguf, or give --format gguf")
	case translated:
		findings.Warnf("the model is spelled for transformers, so no runtime takes it as a GGUF; write a folder, whose name ends in /")
	case fromGGUF:
		findings.Warnf(untranslated, "transformers")
	default:
		findings.Warnf(untranslated, "llama.cpp")
	}
}
