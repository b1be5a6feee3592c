package model

import "ztfs/mmapio"

// Output is one file of a model that has been laid out. A pack copies it, and
// .export/ serves it. With neither Data nor Stream, it is a file to remove.
type Output struct {
	// Name is relative to the model's folder.
	Name string
	// Data is set if the size is known beforehand, and Stream if it depends on the data.
	Data   mmapio.Source
	Stream func(*mmapio.Writer) error
	// Shift is 0 unless [Options.Block] was given.
	Shift int64
}

// Removed reports whether the file is no longer needed.
func (o Output) Removed() bool { return o.Data == nil && o.Stream == nil }

// Write appends the file to w, which the caller flushes.
func (o Output) Write(w *mmapio.Writer) error {
	if o.Stream != nil {
		return o.Stream(w)
	}
	return w.Copy(o.Data)
}

// Layout gives the files of a container that has passed its format's Check. name
// is that of the file, from which those of any shards are made. The first output
// of a new model is the one by which it is opened.
type Layout func(c *Container, name string, options Options) ([]Output, error)
