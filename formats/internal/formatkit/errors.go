package formatkit

import (
	"errors"
	"fmt"
	"io/fs"

	"ztfs/formats/model"
)

// CutOff returns the error for a file that ends before what its index describes.
func CutOff(what string, need, have int64) error {
	return fmt.Errorf("the file is cut off: %s needs %d bytes, but the file has %d; download or copy it again", what, need, have)
}

// TrailingError refuses a file that goes on after its last tensor, in a format that forbids that.
// Whoever knows the file's path adds the remedy.
type TrailingError struct {
	// File is the name within the model's folder.
	File      string
	End, Size int64
}

func (e TrailingError) Error() string {
	return fmt.Sprintf("the file has %d bytes, but its last tensor ends at %d, and the format allows no trailing bytes", e.Size, e.End)
}

// LayoutError says that a format of plain tensors cannot hold t, and what to do instead.
func LayoutError(format string, t *model.Tensor) error {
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
