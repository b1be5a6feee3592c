package model

import (
	"fmt"
	"io/fs"
	"path"
	"strings"

	"ztfs/convert"
)

// Limits that hold for every format, unless its own are lower.
const (
	MaxIndexBytes = 1 << 30
	MaxTensors    = 10_000_000
	MaxRank       = 64
	MaxNesting    = 64
)

// Validate checks what the rest of ztfs relies on, whatever the format.
func (c *Container) Validate() error {
	if len(c.Tensors) > MaxTensors {
		return fmt.Errorf("%d tensors exceed the limit of %d", len(c.Tensors), MaxTensors)
	}
	seen := make(map[string]struct{}, len(c.Tensors))
	for _, t := range c.Tensors {
		if _, twice := seen[t.Name]; twice {
			return fmt.Errorf("tensor %q appears twice; export the model again", t.Name)
		}
		seen[t.Name] = struct{}{}
		if err := t.Validate(); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	return validateFiles(c.Files)
}

// Validate checks that the description of t agrees with the size of its data.
func (t *Tensor) Validate() error {
	if len(t.Shape) > MaxRank {
		return fmt.Errorf("rank %d exceeds the limit of %d", len(t.Shape), MaxRank)
	}
	if _, err := convert.Elements(t.Shape); err != nil {
		return err
	}
	if len(t.Parts) == 0 {
		return fmt.Errorf("its %s layout has no parts", t.Layout)
	}
	if !t.Plain() || t.DType().Kind() == convert.KindUnknown {
		return nil
	}
	want, err := t.DType().Size(t.Shape)
	if err == nil && want != t.Data().Size() {
		err = fmt.Errorf("its size is %d bytes, but %s of shape %s needs %d", t.Data().Size(), t.DType(), convert.FormatShape(t.Shape), want)
	}
	return err
}

// ValidFileName reports whether name can be the name of a [File]: it stays
// within its folder, and a filesystem can hold each of its elements.
func ValidFileName(name string) bool {
	elements := strings.Split(name, "/")
	for _, element := range elements {
		if len(element) > 255 {
			return false
		}
	}
	return name != "." && len(elements) <= MaxNesting && !strings.Contains(name, "\x00") &&
		fs.ValidPath(strings.ToValidUTF8(name, "?"))
}

func validateFiles(files []File) error {
	names := make(map[string]bool, len(files))
	for _, file := range files {
		if !ValidFileName(file.Name) {
			return fmt.Errorf("the name of its file %q is not a plain relative path; pack the model again without it", file.Name)
		}
		if names[file.Name] {
			return fmt.Errorf("its file %q appears twice; pack the model again", file.Name)
		}
		names[file.Name] = true
	}
	for _, file := range files {
		for dir := path.Dir(file.Name); dir != "."; dir = path.Dir(dir) {
			if names[dir] {
				return fmt.Errorf("%q is both a file and a folder in it; pack the model again", dir)
			}
		}
	}
	return nil
}
