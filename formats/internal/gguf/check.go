package gguf

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

const (
	ggmlMaxName = 63
	ggmlMaxRank = 4
)

func check(c *model.Container, _ model.Options, report *model.Report) {
	// Only llama.cpp reads FP8 from a GGUF, so other models are not given it.
	takesFP8 := architectureOf(c.Metadata) != "" || c.Origin.Format == formatName
	for _, t := range c.Tensors {
		if err := checkTensor(t, takesFP8); err != nil {
			report.Problemf("tensor %q: %v", t.Name, err)
		}
	}
	stored := encodeMetadata(c.Metadata)
	checkMetadata(stored, report)

	warn := func(applies func(*model.Tensor) bool, warning string) {
		if i := slices.IndexFunc(c.Tensors, applies); i >= 0 {
			report.Addf("%s: %s", nameSome(c.Tensors[i:], applies), warning)
		}
	}
	warn(func(t *model.Tensor) bool { return len(t.Name) > ggmlMaxName },
		"llama.cpp refuses names of 64 bytes or more; rename with mv")
	warn(func(t *model.Tensor) bool { return len(t.Shape) > ggmlMaxRank },
		"llama.cpp refuses a rank over 4, as it holds no more than 4 dimensions; give a shape with fewer")
	warn(func(t *model.Tensor) bool { return t.DType() == convert.Float64 },
		"llama.cpp cannot compute with float64; give --dtype float32, or take them from .as/float32/")
	warn(func(t *model.Tensor) bool { return slices.Contains(t.Shape, 0) },
		"llama.cpp may crash on a tensor without elements; remove it, or drop it with --exclude")
	if architecture := architectureOf(stored); architecture != "" {
		warn(func(t *model.Tensor) bool { return tooNarrow(t, architecture) },
			"llama.cpp needs float32 here, and a patch cannot widen a tensor; pack without --in-place")
		checkKeyTypes(stored, report)
		checkFileType(c, stored, report)
		warn(func(t *model.Tensor) bool { return t.DType() == convert.Float8E4M3FN },
			"only recent builds of llama.cpp load float8_e4m3fn")
	}
}

func checkKeyTypes(stored model.Metadata, report *model.Report) {
	architecture := architectureOf(stored)
	for _, entry := range stored {
		if demanded := demandedType(architecture, entry.Key, entry.Value); demanded != "" && demanded != entry.Type && entry.Key != alignmentKey {
			report.Addf("metadata key %q is a %s, but llama.cpp demands a %s; set it again with `ztfs meta set`", entry.Key, entry.Type, demanded)
		}
	}
}

// checkFileType catches the key that stays behind when converted tensors are copied in.
func checkFileType(c *model.Container, stored model.Metadata, report *model.Report) {
	if !slices.ContainsFunc(c.Tensors, func(t *model.Tensor) bool { return len(t.Shape) >= 2 }) {
		return
	}
	for dtype, fileType := range fileTypes {
		has := func(t *model.Tensor) bool { return len(t.Shape) >= 2 && t.DType() == dtype }
		// Small models may have no rows that fit a block of 256, and mxfp4's number is also that of a mix for experts.
		small := dtype.Block().Elements == 1 || dtype.Block().Elements == 32
		if small && dtype != convert.MXFP4 && stored.Get(fileTypeKey) == any(fileType) && !slices.ContainsFunc(c.Tensors, has) {
			report.Addf("%s says %s, but no matrix has that type; correct the key, or convert with --dtype, which sets it", fileTypeKey, dtype)
		}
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

func checkTensor(t *model.Tensor, takesFP8 bool) error {
	_, held := idOf(t.DType())
	held = held && (takesFP8 || t.DType() != convert.Float8E4M3FN)
	switch {
	case !t.Plain():
		return formatkit.LayoutError("GGUF", t)
	case held && t.Size() == 0 && !slices.Contains(t.Shape, 0):
		return fmt.Errorf("it has no bytes, but its shape is %s; give it data, or remove it", convert.FormatShape(t.Shape))
	case held:
		return nil
	case t.DType().Kind() == convert.KindFloat:
		return fmt.Errorf("GGUF cannot hold %s; take it from .as/float16/, or give --dtype float16", t.DType())
	}
	return fmt.Errorf("GGUF cannot hold %s; remove the tensor, or write another format", t.DType())
}

func checkMetadata(stored model.Metadata, report *model.Report) {
	values := 0
	for _, entry := range stored {
		values += countValues(entry.Value)
		if strings.HasPrefix(string(entry.Type), "array<array") {
			report.Addf("metadata key %q: llama.cpp refuses nested arrays; remove the key, or make it a string", entry.Key)
		}
	}
	if values > maxValues {
		report.Problemf("the metadata has %d values, over the limit of %d; remove some", values, maxValues)
	}
	alignment, err := alignmentOf(stored)
	if err != nil {
		report.Problemf("%v; correct or remove the key", err)
	} else if entry, found := stored.Find(alignmentKey); found && (entry.Type != "uint32" || alignment&(alignment-1) != 0) {
		report.Addf("%s is the %s %d: llama.cpp refuses all but a uint32 that is a power of two", alignmentKey, entry.Type, alignment)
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
