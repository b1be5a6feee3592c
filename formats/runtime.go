package formats

import (
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
)

// CheckRuntime warns when c crosses into or out of GGUF, whose runtime spells models in its own way.
// What was copied into a new container shows where it came from only by its metadata.
func CheckRuntime(c *model.Container, to *model.Format, findings *model.Findings) {
	_, fromGGUF := c.Metadata.Find("general.architecture")
	if fromGGUF = fromGGUF || c.Origin.Format == gguf.Format.Name; fromGGUF != (to == gguf.Format) {
		findings.Warnf("only the container is converted: tensors are neither renamed nor permuted for another runtime")
	}
}
