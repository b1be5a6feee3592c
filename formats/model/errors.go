package model

import (
	"errors"
	"fmt"
	"io/fs"
)

// CutOff returns the error for a file that ends before what its index describes.
func CutOff(what string, need, have int64) error {
	return fmt.Errorf("the file is cut off: %s needs %d bytes, but the file has %d; download or copy it again", what, need, have)
}

// LayoutError says that a format of plain tensors cannot hold t, and what to do instead.
func LayoutError(format string, t *Tensor) error {
	view := ".as/float32/"
	if t.Sparse() {
		view = ".dense/"
	}
	return fmt.Errorf("%s cannot hold the %s layout; take it from %s, or write a .zt", format, t.Layout, view)
}

// InTensor names the tensor that err, if there is one, is about.
func InTensor(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("tensor %q: %w", name, err)
}

// ShardError names the shard or part that err, from opening or reading it, is about.
func ShardError(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("its shard %q is missing; download or copy it into the same folder", name)
	}
	return fmt.Errorf("its shard %q: %w", name, err)
}
