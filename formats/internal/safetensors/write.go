package safetensors

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"unicode/utf8"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ownID is how the format spells its types, and so tells its unknown ones from those of other formats.
var ownID = regexp.MustCompile(`^[A-Z][A-Z0-9_]*$`)

func check(c *model.Container, _ model.Options, report *model.Report) {
	c = torchsla.Lower(c)
	for _, t := range c.Tensors {
		if err := checkTensor(t, c.Origin); err != nil {
			report.Problemf("tensor %q: %v", t.Name, err)
		} else if t.DType().Kind() == convert.KindUnknown {
			report.Addf("tensor %q has the type %s, which the safetensors library may refuse", t.Name, t.DType())
		}
	}
	if _, err := encodeHeader(c); err != nil {
		report.Problemf("%v", err)
	}
}

func checkTensor(t *model.Tensor, origin model.Origin) error {
	dtype := t.DType()
	id, unknown := dtype.UnknownID()
	elements, _ := convert.Elements(t.Shape) // The shape has been validated.
	switch {
	case t.Name == metadataKey:
		return errors.New("safetensors reserves that name; rename the tensor")
	case !utf8.ValidString(t.Name):
		return errors.New("safetensors holds only names in UTF-8; rename the tensor")
	case !t.Plain():
		return formatkit.LayoutError(formatName, t)
	case unknown && dtypes[id] == "" && (ownID.MatchString(id) || origin.Format == formatName):
		return nil
	case dtype.Kind() == convert.KindQuantized:
		return fmt.Errorf("safetensors cannot hold %s; take it from .as/float16/, or give --dtype float16", dtype)
	case dtypeIDs[dtype] == "":
		return fmt.Errorf("safetensors cannot hold %s; remove the tensor, or write another format", dtype)
	case elements%int64(dtype.Block().Elements) != 0:
		return fmt.Errorf("safetensors cannot hold %d elements of %s, which fill no whole bytes; take it from .as/float16/", elements, dtype)
	}
	return nil
}

// joinFile keeps the order of the tensors. The format allows no gaps between
// them, so all that can be aligned is the start of the data.
func joinFile(header []byte, c *model.Container) (mmapio.Source, error) {
	pieces := append(make([]mmapio.Source, 0, 1+len(c.Tensors)), mmapio.Bytes(header))
	for _, t := range c.Tensors {
		if err := checkTensor(t, c.Origin); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		pieces = append(pieces, t.Data())
	}
	return mmapio.Join(pieces...), nil
}

// encodeHeader returns the length and the header, spelled as the reference writer does.
func encodeHeader(c *model.Container) ([]byte, error) {
	out := append(make([]byte, lengthSize), '{')
	if metadata := model.EncodeMetadata(c.Metadata, capacityFor(c)); len(metadata) > 0 {
		out = append(appendKey(out, metadataKey), '{')
		for _, entry := range metadata {
			out = model.AppendString(appendKey(out, entry.Key), entry.Value.(string))
		}
		out = append(out, '}')
	}
	var offset int64
	for _, t := range c.Tensors {
		id, unknown := t.DType().UnknownID()
		if !unknown {
			id = dtypeIDs[t.DType()]
		}
		out = model.AppendString(append(appendKey(out, t.Name), `{"dtype":`...), id)
		out = appendList(append(out, `,"shape":`...), t.Shape...)
		out = appendList(append(out, `,"data_offsets":`...), offset, offset+t.Size())
		out = append(out, '}')
		offset += t.Size()
	}
	out = append(out, '}')
	for len(out)%8 != 0 {
		out = append(out, ' ')
	}
	length := len(out) - lengthSize
	if length > maxHeader {
		return nil, fmt.Errorf("the header would have %d bytes, and safetensors allows %d; write a .zt or a GGUF", length, maxHeader)
	}
	binary.LittleEndian.PutUint64(out, uint64(length))
	return out, nil
}

func appendKey(out []byte, key string) []byte {
	if out[len(out)-1] != '{' {
		out = append(out, ',')
	}
	return append(model.AppendString(out, key), ':')
}

func appendList(out []byte, numbers ...int64) []byte {
	out = append(out, '[')
	for i, n := range numbers {
		if i > 0 {
			out = append(out, ',')
		}
		out = strconv.AppendInt(out, n, 10)
	}
	return append(out, ']')
}
