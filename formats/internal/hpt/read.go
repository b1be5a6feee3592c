package hpt

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// loneName is the name of a tensor that was saved by itself, and so has none.
const loneName = "tensor"

// savedStruct is the Native of a container that is not the named kind, which alone can be written.
type savedStruct struct{}

func read(in model.Input) (*model.Container, error) {
	offset, header, err := readHeader(in.Source)
	if err != nil {
		return nil, err
	}
	w := &walker{
		in: in, data: mmapio.Slice(in.Source, 0, offset), named: true, keys: map[string]bool{}, end: preambleSize,
		nameBudget: 1<<20 + 16*(in.Source.Size()-offset),
	}
	if err := w.walkHeader(header); err != nil {
		return nil, err
	}
	c := &w.container
	c.Origin.Format, c.Origin.LeftOut = formatName, formatkit.Trailing(in.Name, w.data, w.end, "they lie between the last tensor and the header")
	if !w.named {
		c.Origin.Native = savedStruct{}
	} else if w.bigEndian {
		c.Origin.Rewrite = "big-endian hpt tensors are rewritten as little-endian"
	}
	return c, nil
}

func readHeader(src mmapio.Source) (offset int64, header any, err error) {
	if src.Size() < preambleSize {
		return 0, nil, formatkit.CutOff("the header's offset", preambleSize, src.Size())
	}
	digits, err := mmapio.ReadAll(mmapio.Slice(src, int64(len(magic)), int64(len(placeholder))))
	if err != nil {
		return 0, nil, err
	}
	offset, err = strconv.ParseInt(strings.TrimSpace(string(digits)), 10, 64)
	switch {
	case string(digits) == placeholder:
		return 0, nil, errors.New("the save was interrupted before its header was written; save the tensors again")
	case err != nil || offset < preambleSize:
		return 0, nil, fmt.Errorf("%q is not the offset of a header; save or copy the file again", digits)
	case offset >= src.Size():
		return 0, nil, formatkit.CutOff("the data before the header", offset, src.Size())
	case src.Size()-offset > model.MaxIndexBytes:
		return 0, nil, fmt.Errorf("a header of %d bytes exceeds the limit of %d", src.Size()-offset, model.MaxIndexBytes)
	}
	text, err := formatkit.ReadJSONIndex(mmapio.Slice(src, offset, src.Size()-offset), `"indices"`, 1)
	if err != nil {
		return 0, nil, err
	}
	if header, err = model.ParseJSON(text); err != nil {
		return 0, nil, fmt.Errorf("the header is cut off or damaged: %w; copy the file again, "+
			"or save it with no quote or backslash in a name, since Hpt does not escape them", err)
	}
	return offset, header, nil
}

// walker turns the records of a header into tensors and its other values into
// metadata, each named by its path.
type walker struct {
	in        model.Input
	data      mmapio.Source
	container model.Container
	keys      map[string]bool
	// end is that of the last chunk in data.
	end int64
	// nameBudget keeps a long key above many values from making names without end.
	nameBudget       int64
	named, bigEndian bool
}

func (w *walker) walkHeader(header any) error {
	if fields, ok := asRecord(header); ok {
		return w.addTensor(loneName, fields)
	}
	switch header.(type) {
	case model.Metadata, []any:
		return w.walkChildren("", header)
	}
	return errors.New("the header is not a JSON object; save or copy the file again")
}

func (w *walker) walkChildren(prefix string, parent any) error {
	children, _ := parent.(model.Metadata)
	items, _ := parent.([]any)
	for i, item := range items {
		children = append(children, model.Entry{Key: strconv.Itoa(i), Value: item})
	}
	for _, child := range children {
		if err := w.walk(prefix+child.Key, child.Value); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) walk(path string, value any) error {
	if w.nameBudget -= int64(len(path)); w.nameBudget < 0 {
		return errors.New("the paths of the struct's fields exceed the limit for a header of this size")
	}
	if fields, ok := asRecord(value); ok {
		return w.addTensor(path, fields)
	}
	w.named = false
	if holdsRecord(value) {
		return w.walkChildren(path+".", value)
	}
	fields, _ := value.(model.Metadata)
	if fields.Get("indices") != nil && (codecID(fields) != "" || fields.Text("endian") != "") {
		return fmt.Errorf("tensor %q: its record is incomplete; save or copy the file again", path)
	}
	return w.addEntry(model.Entry{Key: path, Value: value})
}

func holdsRecord(value any) bool {
	if items, ok := value.([]any); ok {
		return slices.ContainsFunc(items, holdsRecord)
	}
	fields, ok := asRecord(value)
	return ok || slices.ContainsFunc(fields, func(e model.Entry) bool { return holdsRecord(e.Value) })
}

func (w *walker) addEntry(entry model.Entry) error {
	if w.keys[entry.Key] {
		return fmt.Errorf("two fields have the path %q; rename one and save again", entry.Key)
	}
	w.keys[entry.Key] = true
	w.container.Metadata = append(w.container.Metadata, entry)
	return nil
}

func (w *walker) addTensor(name string, fields model.Metadata) error {
	for _, entry := range model.DecodeMetadata(fields.Object(metadataField)) {
		if err := w.addEntry(entry); err != nil {
			return err
		}
	}
	r, err := parseRecord(fields, w.data)
	if err != nil {
		return fmt.Errorf("tensor %q: %w; save or copy the file again", name, err)
	}
	for _, c := range r.chunks {
		w.end = max(w.end, c.offset+c.stored)
	}
	t := r.tensor(name, w.in)
	if fields.Get(fillerField) == true && t.Size() == 0 {
		return nil
	}
	w.named = w.named && fields.Get("compress_algo") != nil
	w.bigEndian = w.bigEndian || r.bigEndian
	if r.codec != noCodec {
		w.container.Origin.Compression.Codec = r.codec.name
	}
	w.container.Tensors = append(w.container.Tensors, t)
	return nil
}
