// Package model is the one description of containers and tensors that every
// format reads into and writes from, and that every view maps onto itself.
//
// A container does not change once it is made. Code that derives one copies what
// it alters and shares the rest.
package model

import (
	"cmp"
	"slices"

	"ztfs/convert"
	"ztfs/mmapio"
)

// Container is what a format stores: tensors in order, metadata, and the files that come with them.
type Container struct {
	Tensors  []*Tensor
	Metadata Metadata
	// Files are shown under __files__/.
	Files  []File
	Origin Origin
}

// Origin is what a format learned as it read a container. It is zero for a new one.
type Origin struct {
	// Format is the name of the format that would write the container again.
	Format string
	// LeftOut is what the source holds that is not shown.
	LeftOut []Omission
	// Notices are what else the user should know of how the source was read.
	Notices []string
	// Incomplete says why the source is only a part of its model, if it is. It can be read, but not passed on.
	Incomplete []string
	// Rewrite says how a rewritten file would differ in form, if it would: "GGUF version 1 is rewritten as version 3".
	Rewrite string
	// Compression is what the container uses, and so what edited tensors get by default.
	Compression Compression
	// Native is the format's own record of the container, for its writer.
	Native any

	// The functions may be nil. Those that take a container get it as edited or viewed.

	// Verify checks the rules that concern no single part, such as a shard's digest.
	Verify func() error
	// Exports assembles whole files from the tensors, which are shown under .export/.
	Exports func(*Container) []File
	// Program returns the graph around the tensors, without their data, for comparing.
	Program func() mmapio.Source
	// Outline splits an ONNX model into graph and weights, for tsar.
	Outline func(*Container) (*Outline, error)
}

// Outline is a model whose program finds its large tensors in a data file.
type Outline struct {
	// Files are the container's own, and the program under the name Program.
	Files             []File
	Program, DataFile string
	// Placed make up the data file. Unused are the tensors that the program does not
	// know. All others are within the program.
	Placed []Placement
	Unused []*Tensor
}

// Placement is the place of a tensor in a data file.
type Placement struct {
	Tensor *Tensor
	Offset int64
	// Number tells the tensor from the program's others.
	Number int
}

// File is a file that comes with a model. Its name is a clean, relative path with slashes.
type File struct {
	Name string
	Data mmapio.Source
}

// The layouts of tensors of several parts that ztfs can compute with. Any other
// goes by the format's own id.
const (
	SparseCSR  = "sparse_csr"  // values, indices, indptr
	SparseCOO  = "sparse_coo"  // values, coords: all of axis 0, then all of axis 1...
	MX         = "mx"          // data, scales
	QuantGroup = "quant_group" // data, scales, and perhaps zeros
)

// Tensor is a description and the bytes that it describes.
type Tensor struct {
	Name string
	// Shape is in NumPy order and counts elements.
	Shape []int64
	// Layout is empty for a plain tensor, which has one part with no role.
	Layout string
	// Parts are in the order of [SortParts].
	Parts      []Part
	Attributes Metadata
}

// Part is one array of a tensor.
type Part struct {
	Role  string
	DType convert.DType
	// Data is decoded, little-endian and row-major.
	Data mmapio.Source
	// Stored is nil unless Data is exactly what a container holds.
	Stored *Stored
}

// Stored says how a part lies in its container.
type Stored struct {
	// File is the name, within the model's folder, of the file that holds the part.
	File         string
	Offset, Size int64
	// Encoding is "raw", or a short name for what must be undone: "zstd", "split+zstd".
	Encoding string
	// Repeated is set if Data is larger than the storage whose elements it repeats, as a broadcast
	// is. A broadcast can be huge, so verify reads its storage instead.
	Repeated mmapio.Source
	// Verify checks the part's digests and the format's rules for its data. It may be nil.
	Verify func() error
	// Native is the format's own record, by which its writer copies the part as stored.
	Native any
}

// Raw is the encoding of a part that is a plain range of its file.
const Raw = "raw"

// NewTensor returns a plain tensor.
func NewTensor(name string, dtype convert.DType, shape []int64, data mmapio.Source) *Tensor {
	return &Tensor{Name: name, Shape: shape, Parts: []Part{{DType: dtype, Data: data}}}
}

// Plain reports whether t is a single array.
func (t *Tensor) Plain() bool { return t.Layout == "" }

// Sparse reports whether t is CSR or COO.
func (t *Tensor) Sparse() bool { return t.Layout == SparseCSR || t.Layout == SparseCOO }

// DType returns the type of a plain tensor, or of another's main part.
func (t *Tensor) DType() convert.DType { return t.Parts[0].DType }

// Data returns the bytes of a plain tensor, or of another's main part.
func (t *Tensor) Data() mmapio.Source { return t.Parts[0].Data }

// Part returns the part with the given role, or nil.
func (t *Tensor) Part(role string) *Part {
	if i := slices.IndexFunc(t.Parts, func(p Part) bool { return p.Role == role }); i >= 0 {
		return &t.Parts[i]
	}
	return nil
}

// Size returns the decoded size of all parts.
func (t *Tensor) Size() (size int64) {
	for _, part := range t.Parts {
		size += part.Data.Size()
	}
	return size
}

// Elements returns the product of the shape. [Tensor.Validate] has made sure that it does not overflow.
func (t *Tensor) Elements() int64 {
	count, _ := convert.Elements(t.Shape)
	return count
}

// WithName returns a copy of t that has another name and shares its parts.
func (t *Tensor) WithName(name string) *Tensor {
	renamed := *t
	renamed.Name = name
	return &renamed
}

// ByName indexes tensors by their names.
func ByName(tensors []*Tensor) map[string]*Tensor {
	index := make(map[string]*Tensor, len(tensors))
	for _, t := range tensors {
		index[t.Name] = t
	}
	return index
}

// SortParts puts the main part first and the others in order of their roles, so
// that a tensor looks the same from any format.
func SortParts(parts []Part) {
	rank := func(p Part) int {
		if p.Role == "values" || p.Role == "data" {
			return 0
		}
		return 1
	}
	slices.SortFunc(parts, func(a, b Part) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Role, b.Role)) })
}

// File returns the content of the file with the given name, or nil.
func (c *Container) File(name string) mmapio.Source {
	if i := c.indexOfFile(name); i >= 0 {
		return c.Files[i].Data
	}
	return nil
}

func (c *Container) indexOfFile(name string) int {
	return slices.IndexFunc(c.Files, func(f File) bool { return f.Name == name })
}

// WithTensors returns a copy of c that has the given tensors.
func (c *Container) WithTensors(tensors []*Tensor) *Container {
	derived := *c
	derived.Tensors = tensors
	return &derived
}
