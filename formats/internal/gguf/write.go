package gguf

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

var le = binary.LittleEndian

var capacity = model.Capacity{
	Hold: func(entry model.Entry) (model.Entry, bool) {
		if entry.Type == "" {
			entry.Type, _ = model.InferType(entry.Value) // Nothing fits the empty type.
		}
		var err error
		entry.Value, err = entry.Type.Fit(entry.Value)
		return entry, err == nil
	},
	HoldsKey: func(key string) bool {
		return key != "" && len(key) <= math.MaxUint16 && !slices.Contains(splitKeys, key)
	},
}

// lay arranges the file as libggml does: the tensors in order, each padded to the alignment.
func (p *part) lay() (mmapio.Source, error) {
	alignment, err := alignmentOf(p.stored)
	if err != nil {
		return nil, err
	}
	header := p.encodeKeys()
	if err := checkReadable(header, len(p.stored)); err != nil {
		return nil, err
	}
	pieces := make([]mmapio.Source, 2, 2+2*len(p.tensors))
	var offset int64
	for _, t := range p.tensors {
		if err := checkTensor(t, true); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		header = appendTensor(header, t, offset)
		pad := padding(t.Size(), alignment)
		pieces, offset = append(pieces, t.Data(), mmapio.Zeros(pad)), offset+t.Size()+pad
	}
	if len(header) > model.MaxIndexBytes {
		return nil, fmt.Errorf("the header would have %d bytes, over the limit of %d; remove some metadata", len(header), model.MaxIndexBytes)
	}
	if p.unpadded {
		return mmapio.Bytes(header), nil
	}
	pieces[0], pieces[1] = mmapio.Bytes(header), mmapio.Zeros(padding(int64(len(header)), alignment))
	return mmapio.Join(pieces...), nil
}

// encodeKeys returns the header up to the descriptions of the tensors.
func (p *part) encodeKeys() []byte {
	header := le.AppendUint32([]byte(magic), currentVersion)
	header = le.AppendUint64(le.AppendUint64(header, uint64(len(p.tensors))), uint64(len(p.stored)))
	for _, entry := range p.stored {
		header = le.AppendUint32(appendString(header, entry.Key), typeID(entry.Type))
		header = appendValue(header, entry.Value, entry.Type)
	}
	return header
}

func appendTensor(out []byte, t *model.Tensor, offset int64) []byte {
	out = le.AppendUint32(appendString(out, t.Name), uint32(len(t.Shape)))
	for _, dim := range slices.Backward(t.Shape) {
		out = le.AppendUint64(out, uint64(dim))
	}
	id, _ := idOf(t.DType())
	return le.AppendUint64(le.AppendUint32(out, id), uint64(offset))
}

func appendString(out []byte, s string) []byte {
	return append(le.AppendUint64(out, uint64(len(s))), s...)
}

func typeID(t model.Type) uint32 {
	if id := slices.IndexFunc(valueTypes, func(v valueType) bool { return v.name == t }); id >= 0 {
		return uint32(id)
	}
	return typeArray
}

// appendValue appends a value that fits t.
func appendValue(out []byte, value any, t model.Type) []byte {
	items, isArray := value.([]any)
	if !isArray {
		return appendScalar(out, value, typeID(t))
	}
	elements := t.Elements()
	id := typeID(elements[0])
	out = le.AppendUint64(le.AppendUint32(out, id), uint64(len(items)))
	for i, item := range items {
		if id == typeArray {
			out = appendValue(out, item, elements[i%len(elements)])
		} else {
			out = appendScalar(out, item, id)
		}
	}
	return out
}

func appendScalar(out []byte, value any, id uint32) []byte {
	var n uint64
	switch v := value.(type) {
	case string:
		return appendString(out, v)
	case bool:
		if v {
			n = 1
		}
	case int64:
		n = uint64(v)
	case uint64:
		n = v
	case float32:
		n = uint64(math.Float32bits(v))
	case float64:
		n = math.Float64bits(v)
	}
	return le.AppendUint64(out, n)[:len(out)+valueTypes[id].width]
}
