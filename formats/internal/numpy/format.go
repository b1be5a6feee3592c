// Package numpy reads .npy files and .npz archives, and makes the header of a .npy file.
package numpy

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

const (
	extension = ".npy"
	// maxAppended bounds the arrays of a .npy file, which can be counted only by reading each header.
	maxAppended = 100_000
	// headsAtOnce is how many members of a remote archive have their headers fetched together. Only they tell a shape.
	headsAtOnce = 512
)

// Format is the row of this format in the table.
var Format = &model.Format{Name: "numpy", Extensions: []string{extension, ".npz"}, Detect: detect, Read: read}

func detect(head []byte, src mmapio.Source) bool {
	if !zipfile.Detect(head) {
		return bytes.HasPrefix(head, []byte(magic))
	}
	if isArray(zipfile.FirstName(head)) {
		return true
	}
	archive, err := zipfile.Open(src)
	if err != nil {
		return false
	}
	hasArray := slices.ContainsFunc(archive.Entries, func(e *zipfile.Entry) bool { return isArray(e.Name) })
	return hasArray || len(archive.Entries) == 0 // numpy.savez of no arrays
}

// isArray passes over the resource forks that macOS adds to an archive.
func isArray(name string) bool {
	return strings.HasSuffix(name, extension) && !strings.HasPrefix(name, "__MACOSX/")
}

func read(in model.Input) (*model.Container, error) {
	c := &model.Container{Origin: model.Origin{Format: "numpy"}}
	zipped, err := startsWith(in.Source, "PK")
	switch {
	case err != nil:
		return nil, err
	case zipped:
		err = readArchive(c, in)
	default:
		err = readArrays(c, in)
	}
	assumeBFloat16(c)
	return c, err
}

// assumeBFloat16 gives untyped pairs of bytes the one type that NumPy, JAX and MLX save so.
func assumeBFloat16(c *model.Container) {
	var names []string
	for _, t := range c.Tensors {
		if id, _ := t.DType().UnknownID(); strings.TrimLeft(id, "<|=") == "V2" {
			t.Parts[0].DType, names = convert.BFloat16, append(names, t.Name)
		}
	}
	if len(names) > 0 {
		c.Origin.Notices = append(c.Origin.Notices,
			"untyped pairs of bytes (V2) are read as bfloat16: "+printable.Some(names))
	}
}

// readArrays reads a .npy file, to which numpy.save may have appended further arrays.
func readArrays(c *model.Container, in model.Input) error {
	stem := strings.TrimSuffix(path.Base(in.Name), extension)
	for rest, name := in.Source, stem; ; name = fmt.Sprintf("%s.%d", stem, len(c.Tensors)) {
		if len(c.Tensors) == maxAppended {
			return fmt.Errorf("its arrays exceed the limit of %d for one .npy file; stack them, or save them with numpy.savez", maxAppended)
		}
		a, err := readArray(mmapio.NewReader(rest), rest)
		offset := in.Source.Size() - rest.Size()
		if len(c.Tensors) > 0 && errors.Is(err, errors.ErrUnsupported) {
			c.Origin.LeftOut = formatkit.Trailing(in.Name, in.Source, offset, fmt.Sprintf("they start with array %q: %v", name, err))
			return nil
		}
		if err != nil {
			return fmt.Errorf("array %q: %w", name, err)
		}
		stored := model.Stored{File: in.Name, Offset: offset, Encoding: model.Raw}
		c.Tensors, rest = append(c.Tensors, a.storedTensor(name, stored, in.Cache)), a.rest
		if more, err := startsWith(rest, magic); err != nil || !more {
			c.Origin.LeftOut = formatkit.Trailing(in.Name, rest, 0, "they follow the last array")
			return err
		}
	}
}

// readArchive makes a tensor of each .npy file in a zip archive, and a file of anything else.
func readArchive(c *model.Container, in model.Input) error {
	archive, err := zipfile.Open(in.Source)
	if err != nil {
		return err
	}
	var damage error
	var arrays []mmapio.Source
	for i, entry := range archive.Entries {
		if i%headsAtOnce == 0 {
			zipfile.PrefetchHeads(archive.Entries[i:min(i+headsAtOnce, len(archive.Entries))])
		}
		var err error
		switch {
		case strings.HasSuffix(entry.Name, "/"):
		case archive.Find(entry.Name) != entry:
			err = unsupported("a later member has the same name, and NumPy takes that")
		case isArray(entry.Name):
			data := entry.Data(in.Cache)
			arrays, err = append(arrays, data), addEntry(c, entry, data, in)
		case !model.ValidFileName(entry.Name):
			err = unsupported("its name is no plain path")
		default:
			c.Files = append(c.Files, model.File{Name: entry.Name, Data: entry.Data(in.Cache)})
		}
		if err == nil {
			continue
		}
		if !mmapio.Lasting(err) {
			return fmt.Errorf("array %q: %w", entry.Name, err)
		}
		c.Origin.LeftOut = append(c.Origin.LeftOut, model.Omission{Name: entry.Name, Size: entry.Size, Reason: err.Error(), Data: entry.Data(in.Cache)})
		if damage == nil && !errors.Is(err, errors.ErrUnsupported) {
			damage = fmt.Errorf("array %q: %w", entry.Name, err)
		}
	}
	if _, local := mmapio.Locate(in.Source, 0); local { // A wrong guess would cost a download.
		mmapio.InSeries(arrays)
	}
	c.Origin.LeftOut = append(c.Origin.LeftOut, archive.Trailing...)
	if c.Origin.Verify = func() error { return damage }; len(c.Tensors) == 0 {
		return damage
	}
	return nil
}

func addEntry(c *model.Container, entry *zipfile.Entry, data mmapio.Source, in model.Input) error {
	a, err := readMember(entry, data)
	if err != nil {
		return err
	}
	mmapio.CheckAfter(data, a.data.Size())
	stored := model.Stored{File: in.Name, Offset: entry.Offset, Size: entry.Stored.Size(), Encoding: entry.Encoding(), Verify: entry.Verify}
	c.Tensors = append(c.Tensors, a.storedTensor(strings.TrimSuffix(entry.Name, extension), stored, in.Cache))
	c.Origin.LeftOut = append(c.Origin.LeftOut, formatkit.Trailing(in.Name, a.rest, 0, fmt.Sprintf("they follow the array of %q", entry.Name))...)
	return nil
}

// readMember gives the header a reader of its own, so that listing an archive inflates little and caches nothing.
func readMember(entry *zipfile.Entry, data mmapio.Source) (*array, error) {
	if a, err := readArray(bytes.NewReader(entry.Head()), data); err == nil {
		return a, nil
	}
	content, err := entry.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return readArray(content, data)
}

// storedTensor is given where the whole .npy file lies.
func (a *array) storedTensor(name string, stored model.Stored, cache *mmapio.Cache) *model.Tensor {
	var steps []string
	if a.transposed() {
		steps = append(steps, "fortran")
	}
	if a.bigEndian {
		steps = append(steps, "big-endian")
	}
	if stored.Encoding == model.Raw {
		stored.Offset, stored.Size = stored.Offset+a.size, a.data.Size()
	} else {
		steps = append(steps, stored.Encoding)
	}
	if len(steps) > 0 {
		stored.Encoding = strings.Join(steps, "+")
	}
	t := a.tensor(name, cache)
	t.Parts[0].Stored = &stored
	return t
}
