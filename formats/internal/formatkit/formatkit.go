// Package formatkit holds what several formats do alike: shards, byte order, and the words for common faults.
package formatkit

import (
	"cmp"
	"fmt"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ReadJSONIndex returns an index in which each tensor has the given mark so many times.
// It refuses too many tensors first, since parsing them would take gigabytes.
func ReadJSONIndex(src mmapio.Source, mark string, perTensor int64) ([]byte, error) {
	if src.Size()/int64(len(mark)) > model.MaxTensors*perTensor {
		if marks, err := mmapio.Count(src, mark); err != nil || marks > model.MaxTensors*perTensor {
			return nil, cmp.Or(err, fmt.Errorf("its tensors exceed the limit of %d", model.MaxTensors))
		}
	}
	return mmapio.ReadAll(src)
}

// Trailing returns the omission of the bytes of a file from end on, if it has any.
func Trailing(file string, src mmapio.Source, end int64, reason string) []model.Omission {
	if end >= src.Size() {
		return nil
	}
	data := mmapio.Slice(src, end, src.Size()-end)
	return []model.Omission{{Name: "trailing bytes", Size: data.Size(), Reason: reason, File: file, Data: data}}
}

// Streamed returns the layout of a format whose one file is written from start to end.
func Streamed(write func(*mmapio.Writer, *model.Container, model.Options) error) model.Layout {
	return func(c *model.Container, name string, options model.Options) ([]model.Output, error) {
		return []model.Output{{Name: name, Stream: func(w *mmapio.Writer) error { return write(w, c, options) }}}, nil
	}
}
