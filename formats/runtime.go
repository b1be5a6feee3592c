package formats

import (
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/runtime"
	"ztfs/formats/model"
)

// CheckRuntime warns when c crosses into or out of GGUF, whose runtime spells models in its own way.
// What was copied into a new container shows where it came from only by its metadata.
func CheckRuntime(c *model.Container, to *model.Format, findings *model.Findings) {
	fromGGUF := runtime.SpelledForLlamaCpp(c) || c.Origin.Format == gguf.Format.Name
	if runtime.Translated(c) || fromGGUF == (to == gguf.Format) {
		return
	}
	other := "llama.cpp"
	if fromGGUF {
		other = "transformers"
	}
	findings.Warnf("only the container is converted: tensors are neither renamed nor permuted for another runtime; --for %s does that", other)
}
