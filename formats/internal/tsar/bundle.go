package tsar

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/convert"
	"ztfs/formats/model"
)

// bundle is the index of an archive.
type bundle struct {
	files []string
	blobs []*blob
}

type blob struct {
	name     string
	dataType uint64
	dims     []int64
	chunks   []string
	stages   []stage
	target   string
	offset   int64
}

// The numbers of the protobuf fields.
const (
	bundleFile, bundleBlob = 1, 2
	fileName               = 1

	blobName, blobType, blobDims, blobChunks, blobStages, blobTarget, blobOffset = 1, 2, 3, 4, 5, 6, 7
)

// opaqueType is the data type of bytes whose meaning only the model's program knows.
const opaqueType = 1

// dtypes lists the data types from opaqueType on.
var dtypes = []convert.DType{
	convert.Uint8, convert.Float32, convert.Float64, convert.Float16, convert.BFloat16, convert.Int8, convert.Uint8,
	convert.Int16, convert.Uint16, convert.Int32, convert.Uint32, convert.Int64, convert.Uint64,
}

func (b *blob) dtype() convert.DType {
	if i := b.dataType - opaqueType; i < uint64(len(dtypes)) {
		return dtypes[i]
	}
	return convert.Unknown(strconv.FormatUint(b.dataType, 10))
}

func dataTypeOf(dtype convert.DType) (uint64, bool) {
	i := slices.Index(dtypes[1:], dtype)
	return uint64(opaqueType + 1 + i), i >= 0
}

// field is a varint or a run of bytes.
type field struct {
	number protowire.Number
	varint uint64
	bytes  []byte // nil for a varint
}

func eachField(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		number, kind, tagLength := protowire.ConsumeTag(message)
		_, _, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		f, value := field{number: number}, message[tagLength:length]
		message = message[length:]
		switch kind {
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(value)
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(value)
		default:
			continue
		}
		if err := visit(f); err != nil {
			return err
		}
	}
	return nil
}

// appendNumbers takes a repeated field, which older writers leave unpacked.
func appendNumbers[T int64 | stage](list []T, f field) ([]T, error) {
	if f.bytes == nil {
		list = append(list, T(f.varint))
	}
	for packed := f.bytes; len(packed) > 0 && len(list) <= model.MaxRank; {
		value, length := protowire.ConsumeVarint(packed)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		list, packed = append(list, T(value)), packed[length:]
	}
	if len(list) > model.MaxRank {
		return nil, fmt.Errorf("a blob's rank or its stages exceed the limit of %d", model.MaxRank)
	}
	return list, nil
}

// parseBundle refuses repeated names as it meets them, since a deflated bundle can repeat one cheaply.
func parseBundle(message []byte) (*bundle, error) {
	count := 0
	_ = eachField(message, func(field) error { count++; return nil }) // The next pass meets any damage again.
	if count > model.MaxTensors {
		return nil, fmt.Errorf("its %d entries exceed the limit of %d", count, model.MaxTensors)
	}
	var index bundle
	files, blobs := map[string]bool{}, map[string]bool{}
	return &index, eachField(message, func(f field) (err error) {
		switch f.number {
		case bundleFile:
			var name string
			err = eachField(f.bytes, func(f field) error {
				if f.number == fileName {
					name = string(f.bytes)
				}
				return nil
			})
			index.files, err = append(index.files, name), errors.Join(err, claim(files, name))
		case bundleBlob:
			b := &blob{}
			if err = eachField(f.bytes, b.set); err == nil {
				index.blobs, err = append(index.blobs, b), claim(blobs, b.name)
			}
		}
		return err
	})
}

func claim(names map[string]bool, name string) error {
	if names[name] {
		return fmt.Errorf("%q appears twice", name)
	}
	names[name] = true
	return nil
}

func (b *blob) set(f field) (err error) {
	switch f.number {
	case blobName:
		b.name = string(f.bytes)
	case blobType:
		b.dataType = f.varint
	case blobDims:
		b.dims, err = appendNumbers(b.dims, f)
	case blobChunks:
		if b.chunks = append(b.chunks, string(f.bytes)); len(b.chunks) > maxChunks {
			err = fmt.Errorf("a blob's chunks exceed the limit of %d", maxChunks)
		}
	case blobStages:
		b.stages, err = appendNumbers(b.stages, f)
	case blobTarget:
		b.target = string(f.bytes)
	case blobOffset:
		b.offset = int64(f.varint)
	}
	return err
}

func (index *bundle) marshal() (out []byte) {
	for _, name := range index.files {
		out = appendBytes(out, bundleFile, appendBytes(nil, fileName, name))
	}
	for _, b := range index.blobs {
		out = appendBytes(out, bundleBlob, b.marshal())
	}
	return out
}

func (b *blob) marshal() []byte {
	out := appendVarint(appendBytes(nil, blobName, b.name), blobType, b.dataType)
	out = appendBytes(out, blobDims, pack(b.dims))
	for _, id := range b.chunks {
		out = appendBytes(out, blobChunks, id)
	}
	out = appendBytes(appendBytes(out, blobStages, pack(b.stages)), blobTarget, b.target)
	return appendVarint(out, blobOffset, uint64(b.offset))
}

func appendBytes[T string | []byte](out []byte, number protowire.Number, value T) []byte {
	if len(value) == 0 {
		return out
	}
	return protowire.AppendBytes(protowire.AppendTag(out, number, protowire.BytesType), []byte(value))
}

func appendVarint(out []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(out, number, protowire.VarintType), value)
}

func pack[T int64 | stage](list []T) (out []byte) {
	for _, value := range list {
		out = protowire.AppendVarint(out, uint64(value))
	}
	return out
}
