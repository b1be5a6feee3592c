package gguf

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
)

const (
	ggmlMaxName = 63
	ggmlMaxRank = 4
)

func check(c *model.Container, _ model.Options, findings *model.Findings) {
	for _, t := range c.Tensors {
		if err := checkTensor(t); err != nil {
			findings.Problemf("tensor %q: %v", t.Name, err)
		}
	}
	checkMetadata(model.EncodeMetadata(c.Metadata, capacity), findings)

	warn := func(applies func(*model.Tensor) bool, warning string) {
		if i := slices.IndexFunc(c.Tensors, applies); i >= 0 {
			findings.Warnf("%s: %s", nameSome(c.Tensors[i:], applies), warning)
		}
	}
	warn(func(t *model.Tensor) bool { return len(t.Name) > ggmlMaxName },
		"llama.cpp refuses names of 64 bytes or more; rename with mv")
	warn(func(t *model.Tensor) bool { return len(t.Shape) > ggmlMaxRank },
		"llama.cpp refuses a rank over 4, as it holds no more than 4 dimensions; give a shape with fewer")
	if _, runnable := c.Metadata.Find("general.architecture"); runnable {
		warn(func(t *model.Tensor) bool {
			return len(t.Shape) < 2 && (t.DType() == convert.Float16 || t.DType() == convert.BFloat16)
		}, "llama.cpp aborts on 16-bit norms and other tensors of rank below 2; take them from .as/float32/")
	}
}

// nameSome names the first of the tensors, and counts the others to which the same applies.
func nameSome(tensors []*model.Tensor, applies func(*model.Tensor) bool) string {
	others := 0
	for _, t := range tensors[1:] {
		if applies(t) {
			others++
		}
	}
	if others == 0 {
		return fmt.Sprintf("tensor %q", tensors[0].Name)
	}
	return fmt.Sprintf("tensor %q and %d more", tensors[0].Name, others)
}

func checkTensor(t *model.Tensor) error {
	_, held := idOf(t.DType())
	switch {
	case !t.Plain():
		return model.LayoutError("GGUF", t)
	case held && t.Size() == 0 && !slices.Contains(t.Shape, 0):
		return fmt.Errorf("it has no bytes, but its shape is %s; give it data, or remove it", convert.FormatShape(t.Shape))
	case held:
		return nil
	case t.DType().Kind() == convert.KindFloat:
		return fmt.Errorf("GGUF cannot hold %s; take it from .as/float16/, or give --dtype float16", t.DType())
	}
	return fmt.Errorf("GGUF cannot hold %s; remove the tensor, or write another format", t.DType())
}

func checkMetadata(stored model.Metadata, findings *model.Findings) {
	values := 0
	for _, entry := range stored {
		values += countValues(entry.Value)
		if strings.HasPrefix(string(entry.Type), "array<array") {
			findings.Warnf("metadata key %q: llama.cpp refuses nested arrays; remove the key, or make it a string", entry.Key)
		}
	}
	if values > maxValues {
		findings.Problemf("the metadata has %d values, over the limit of %d; remove some", values, maxValues)
	}
	alignment, err := alignmentOf(stored)
	if err != nil {
		findings.Problemf("%v; correct or remove the key", err)
	} else if entry, found := stored.Find(alignmentKey); found && (entry.Type != "uint32" || alignment&(alignment-1) != 0) {
		findings.Warnf("%s is the %s %d: llama.cpp refuses all but a uint32 that is a power of two", alignmentKey, entry.Type, alignment)
	}
}

func countValues(value any) int {
	count := 1
	items, _ := value.([]any)
	for _, item := range items {
		count += countValues(item)
	}
	return count
}
