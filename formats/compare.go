package formats

import (
	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
)

// Comparable returns c without the changes of shape that only a format called for. It is not for writing.
func Comparable(c *model.Model) *model.Model { return c.WithContainer(gguf.Comparable(&c.Container)) }

// SameEntry reports whether an entry of a and one of b are the same but for the type that a conversion gives.
func SameEntry(a, b model.Metadata, ofA, ofB model.Entry) bool { return gguf.SameEntry(a, b, ofA, ofB) }
