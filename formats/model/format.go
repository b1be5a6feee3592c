package model

import (
	"ztfs/mmapio"
)

// HeadSize is how much of a file is read to find its format.
const HeadSize = 4096

// Format is what ztfs knows of one kind of container.
type Format struct {
	// Name is what --format takes.
	Name string
	// Extensions choose the format for a new file, and mark a folder's containers.
	Extensions []string

	// Detect reports whether src looks like this format, whole or damaged. head is
	// its first [HeadSize] bytes, unless the file is shorter.
	Detect func(head []byte, src mmapio.Source) bool
	// Read parses the index and decodes no tensor, unless only that tells a size.
	// The caller adds the file's name to an error, and applies [Container.Validate].
	Read func(Input) (*Container, error)

	// The next two serve models of several files. They look at no other file than the input.

	// Shards returns the names of the siblings that the input lists as its shards.
	Shards func(Input) []string
	// First returns the name of the part by which the input's model is read, which may be its own.
	First func(Input) string

	// The rest is nil for a format that is only read.

	// Codecs are the values that --compress takes, besides "none".
	Codecs []string
	// Lossy says whether the format takes --max-error.
	Lossy bool
	// HoldsFiles says that the format carries files besides tensors and metadata.
	HoldsFiles bool
	// HoldsAttribute reports whether it carries a tensor's attribute. It is nil if it carries none.
	HoldsAttribute func(key string) bool
	// OnlyStrings says that other metadata values are held as text.
	OnlyStrings bool
	// KeyType, if set, returns the type that the format's runtime demands of a key in m with such a value, or "".
	KeyType func(m Metadata, key string, value any) Type
	// Check adds to report each tensor or key that the format cannot hold, and
	// what its usual reader will refuse. It reads no tensor data.
	Check  func(c *Container, options Options, report *Report)
	Layout Layout
	// Exported says that, without compression, Layout gives Data. The format is then in .export/.
	Exported bool
	// Splits says that the format takes [Options.MaxShardSize].
	Splits bool
	// Patches says that the format takes [Options.Block].
	Patches bool
}

// Writable reports whether ztfs writes the format.
func (f *Format) Writable() bool { return f.Layout != nil }

// Input is a file to be read as a container.
type Input struct {
	// Name is the file's name within Folder.
	Name   string
	Source mmapio.Source
	// Shards, if set, names a numbered set of files that has no index. Name is the first of them.
	Shards []string
	Folder Folder
	Cache  *mmapio.Cache
}

// Folder opens the siblings of a container: shards and external data.
type Folder interface {
	// Open refuses a name that leads out of the folder. The error for a missing
	// file is fs.ErrNotExist. The source lives as long as the container.
	Open(name string) (mmapio.Source, error)
	// Expect gives the order of files that are about to be opened concurrently.
	Expect(names []string)
}

// Options are the user's choices for writing.
type Options struct {
	// Compression is zero unless the user chose one. Then parts stored in this
	// format are copied as they are, and others get the container's own compression
	// if it came from this format, else the format's default.
	Compression Compression
	// MaxError is the absolute error allowed to a lossy format; 0 is bit-exact.
	MaxError float64
	// MaxShardSize, unless 0, bounds the tensor data of one file. A larger tensor gets a file of its own.
	MaxShardSize int64
	// Partitions is the number of ranks that a partitioned format is written for.
	Partitions int
	// Replaces is set if the container is an edit of this one, and goes over its files.
	// Of a model of several files, only those that change are then laid out.
	Replaces *Container
	// Block, unless 0, asks for files that can be patched over those of Replaces: the tensors of
	// each stay at their offsets, or all move by a multiple of Block, which is its [Output.Shift].
	Block int64
}

// Compression is a codec and its level, where 0 is the codec's default.
type Compression struct {
	Codec string `json:"codec,omitempty"`
	Level int    `json:"level,omitempty"`
}

// NoCodec is the codec that a user chooses to have no compression.
const NoCodec = "none"
