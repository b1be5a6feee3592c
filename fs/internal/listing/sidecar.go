package listing

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Describe returns the fields of a tensor's sidecar. They depend on the tensor
// alone, not on its format or its place in the container.
func Describe(t *model.Tensor) model.Metadata {
	shape := make([]any, len(t.Shape))
	for i, dim := range t.Shape {
		shape[i] = dim
	}
	fields := append(make(model.Metadata, 0, 7),
		model.Entry{Key: "name", Value: t.Name},
		model.Entry{Key: "dtype", Value: string(t.DType())},
		model.Entry{Key: "shape", Value: shape},
		model.Entry{Key: "nbytes", Value: t.Size()})
	if t.Plain() {
		fields = withBlock(fields, t.DType())
	} else {
		var parts model.Metadata
		for _, part := range t.Parts {
			parts = append(parts, model.Entry{Key: part.Role, Value: withBlock(model.Metadata{
				{Key: "file", Value: PartStem(t, part.Role) + dataSuffix},
				{Key: "dtype", Value: string(part.DType)},
				{Key: "nbytes", Value: part.Data.Size()},
			}, part.DType)})
		}
		fields = append(fields, model.Entry{Key: "layout", Value: t.Layout}, model.Entry{Key: "parts", Value: parts})
	}
	if len(t.Attributes) > 0 {
		fields = append(fields, model.Entry{Key: "attributes", Value: t.Attributes})
	}
	return fields
}

func withBlock(fields model.Metadata, dtype convert.DType) model.Metadata {
	if block := dtype.Block(); block.Elements > 1 {
		return append(fields, model.Entry{Key: "block", Value: model.Metadata{
			{Key: "elements", Value: int64(block.Elements)}, {Key: "bytes", Value: int64(block.Bytes)},
		}})
	}
	return fields
}

func encodeSidecar(t *model.Tensor) []byte {
	fields := Describe(t)
	// A name that is not UTF-8 would show as {"$bytes": ...}, and scripts want a string.
	out := model.AppendString(append(make([]byte, 0, 160), "{\n  \"name\": "...), t.Name)
	return append(appendLines(append(out, ','), fields[1:], "  "), "\n}\n"...)
}

// appendLines appends the fields of an object, one a line.
func appendLines(out []byte, fields model.Metadata, indent string) []byte {
	for i, field := range fields {
		if i > 0 {
			out = append(out, ',')
		}
		out = model.AppendString(append(append(out, '\n'), indent...), field.Key)
		out = model.AppendJSON(append(out, ": "...), field.Value)
	}
	return out
}

// sidecar is a description of a tensor. Its parts have no data yet.
type sidecar struct {
	model.Tensor
	hasName bool
	// sizes holds each part's nbytes, where it is given and its dtype and shape do not imply it.
	sizes map[string]int64
}

func sidecarOf(t *model.Tensor) *sidecar {
	s := &sidecar{Tensor: *t, hasName: true, sizes: map[string]int64{}}
	s.Parts = nil
	for _, part := range t.Parts {
		s.addPart(part.Role, part.DType, part.Data.Size())
	}
	return s
}

func (s *sidecar) addPart(role string, dtype convert.DType, nbytes any) {
	s.Parts = append(s.Parts, model.Part{Role: role, DType: dtype})
	if size, given := nbytes.(int64); given && (!s.Plain() || dtype.Kind() == convert.KindUnknown) {
		s.sizes[role] = size
	}
}

const sidecarExample = `{"dtype": "float32", "shape": [2, 3]}`

func parseSidecar(src mmapio.Source) (*sidecar, error) { return parseSidecarOf(src, nil) }

// parseSidecarOf lets the sidecar leave out its shape if known is not nil.
func parseSidecarOf(src mmapio.Source, known []int64) (*sidecar, error) {
	// Earlier releases wrote unapplied_scale, which staging folders may hold.
	fields, err := parseObject(src, sidecarExample,
		"name", "dtype", "shape", "nbytes", "block", "layout", "parts", "attributes", "unapplied_scale")
	if err != nil {
		return nil, err
	}
	s := &sidecar{sizes: map[string]int64{}}
	s.Name, s.hasName = model.Text(fields.Get("name"))
	if known != nil && fields.Get("shape") == nil {
		s.Shape = known
	} else if s.Shape, err = parseShape(fields.Get("shape")); err != nil {
		return nil, err
	}
	var ok bool
	if s.Attributes, ok = fields.Get("attributes").(model.Metadata); !ok && fields.Get("attributes") != nil {
		return nil, errors.New(`"attributes" must be an object`)
	}
	if fields.Get("layout") != nil || fields.Get("parts") != nil {
		return s, s.parseParts(fields)
	}
	return s, s.parsePart("", fields)
}

func (s *sidecar) parseParts(fields model.Metadata) error {
	s.Layout, _ = fields.Get("layout").(string)
	parts, _ := fields.Get("parts").(model.Metadata)
	if s.Layout == "" || len(parts) == 0 {
		return errors.New(`a tensor of several parts needs a "layout" and "parts", such as {"values": {"dtype": "float32"}}`)
	}
	for _, part := range parts {
		partFields, _ := part.Value.(model.Metadata)
		if err := s.parsePart(part.Key, partFields); err != nil {
			return fmt.Errorf("part %q: %w", part.Key, err)
		}
	}
	model.SortParts(s.Parts)
	if spelling, given := fields.Get("dtype").(string); given {
		if dtype, _ := convert.Parse(spelling); dtype != s.DType() {
			return fmt.Errorf(`"dtype" is %s, but part %q is %s; make them agree`, spelling, s.Parts[0].Role, s.DType())
		}
	}
	return nil
}

func (s *sidecar) parsePart(role string, fields model.Metadata) error {
	spelling, ok := fields.Get("dtype").(string)
	if !ok {
		return errors.New(`it needs a "dtype", as in ` + sidecarExample)
	}
	dtype, err := convert.Parse(spelling)
	s.addPart(role, dtype, fields.Get("nbytes"))
	return err
}

func parseShape(value any) ([]int64, error) {
	dims, ok := value.([]any)
	if !ok {
		return nil, errors.New(`it needs a "shape" that is a list, as in ` + sidecarExample)
	}
	shape := make([]int64, len(dims))
	for i, dim := range dims {
		fitted, err := model.Type("int64").Fit(dim)
		if shape[i], _ = fitted.(int64); err != nil || shape[i] < 0 {
			return nil, fmt.Errorf(`"shape" holds %.40s; write each dimension as a whole number, from 0 up`, model.AppendJSON(nil, dim))
		}
	}
	return shape, nil
}

// maxObjectBytes is more than the header of a safetensors file may have.
const maxObjectBytes = 128 << 20

// parseObject reads a JSON object whose keys, in any letter case, are among the
// known ones. Another is refused, since dropping it would lose what it says.
func parseObject(src mmapio.Source, example string, known ...string) (model.Metadata, error) {
	if src.Size() > maxObjectBytes {
		return nil, fmt.Errorf("%d bytes of JSON exceed the limit of %d; shorten or remove it", src.Size(), maxObjectBytes)
	}
	text, err := mmapio.ReadAll(src)
	if err != nil {
		return nil, err
	}
	fields, err := model.ParseObject(text)
	if err != nil {
		return nil, fmt.Errorf("%w; correct it", err)
	}
	if fields == nil {
		return nil, errors.New("it must be a JSON object such as " + example)
	}
	for i, field := range fields {
		key := strings.ToLower(field.Key)
		if !slices.Contains(known, key) {
			return nil, fmt.Errorf("the field %q is not one of %s; move or remove it, as in %s", field.Key, strings.Join(known, ", "), example)
		}
		if _, twice := fields[:i].Find(key); twice {
			return nil, fmt.Errorf("the field %q appears twice; remove one", key)
		}
		fields[i].Key = key
	}
	return fields, nil
}
