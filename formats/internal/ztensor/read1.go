package ztensor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	lengthSize = 8 // of the manifest's length, near the end of the file
	// Before 1.2, only decoding tells the size of a compressed sparse part. A file
	// may cost this much decoding to open, and this much more for each of its bytes.
	measureAllowance = 64 << 20
	measurePerByte   = 1 << 10
)

type manifest1 struct {
	Version    string `cbor:"version"`
	Attributes item   `cbor:"attributes,omitzero"`
	Objects    item   `cbor:"objects"`
	Tensors    item   `cbor:"tensors,omitzero"` // 1.0's name for objects
}

type object1 struct {
	Shape      []uint64              `cbor:"shape"`
	Format     string                `cbor:"format"`
	DType      string                `cbor:"dtype,omitempty"` // only in 1.0
	Attributes item                  `cbor:"attributes,omitzero"`
	Components map[string]component1 `cbor:"components"`
}

type component1 struct {
	DType              string  `cbor:"dtype"`
	Type               string  `cbor:"type,omitempty"`
	Offset             *uint64 `cbor:"offset"`
	Length             *uint64 `cbor:"length"`
	UncompressedLength *uint64 `cbor:"uncompressed_length,omitempty"`
	Encoding           string  `cbor:"encoding,omitempty"`
	Digest             string  `cbor:"digest,omitempty"`
}

// reader1 reads versions 0.1 to 1.2.
type reader1 struct {
	heap       *heap
	cache      *mmapio.Cache
	measurable int64 // bytes that may yet be decoded to learn sizes
}

func read1(in model.Input) (*model.Container, error) {
	size := in.Source.Size()
	if size <= magicSize+lengthSize {
		return nil, formatkit.CutOff("a header and a manifest", magicSize+lengthSize+1, size)
	}
	var magic [magicSize]byte
	var tail [lengthSize + magicSize]byte
	if err := cmp.Or(mmapio.ReadFull(in.Source, magic[:], 0), mmapio.ReadFull(in.Source, tail[:], size-int64(len(tail)))); err != nil {
		return nil, err
	}
	end, length := size-lengthSize, le.Uint64(tail[lengthSize:])
	if string(tail[lengthSize:]) == magic1 { // Since 1.1.
		end, length = end-magicSize, le.Uint64(tail[:])
	}
	manifest, err := readManifest(in.Source, uint64(end)-length, length, end)
	if err != nil {
		return nil, err
	}
	if err := decoding.Wellformed(manifest); err != nil {
		return nil, damagedManifest(err)
	}
	r := &reader1{&heap{in.Name, in.Source, end - int64(length)}, in.Cache, measureAllowance + min(size, 1<<50)*measurePerByte}
	if string(magic[:]) == magic0 {
		return r.readRecords(manifest)
	}
	return r.readManifest(manifest)
}

func (r *reader1) readManifest(encoded item) (*model.Container, error) {
	var manifest manifest1
	if err := decoding.Unmarshal(encoded, &manifest); err != nil {
		return nil, damagedManifest(err)
	}
	if major, _, _ := strings.Cut(manifest.Version, "."); major != "1" {
		return nil, fmt.Errorf("its manifest has version %.40q, but only 1.x goes with its header; a newer ztfs may read it", manifest.Version)
	}
	if manifest.Objects == nil {
		manifest.Objects = manifest.Tensors
	}
	tensors, err := readObjects(manifest.Objects, r.readObject)
	if err != nil {
		return nil, err
	}
	// The manifest is sorted by name; the blobs keep the order in which they were added.
	slices.SortStableFunc(tensors, func(a, b *model.Tensor) int {
		return cmp.Compare(a.Parts[0].Stored.Offset, b.Parts[0].Stored.Offset)
	})
	c, err := generation1.container(tensors, manifest.Attributes)
	if !strings.HasPrefix(manifest.Version+".", "1.2.") {
		c.Origin.Rewrite = fmt.Sprintf("ztensor %.40q is rewritten as version 1.2", manifest.Version)
	}
	return c, err
}

func (r *reader1) readObject(name string, encoded item) (*model.Tensor, error) {
	var object object1
	if err := decoding.Unmarshal(encoded, &object); err != nil {
		return nil, damagedEntry(err)
	}
	if object.Shape == nil {
		return nil, errors.New("it has no shape")
	}
	t, err := generation1.newObject(name, object.Shape, cmp.Or(object.Format, denseLayout))
	if err != nil {
		return nil, err
	}
	for _, role := range slices.Sorted(maps.Keys(object.Components)) {
		component := object.Components[role]
		if component.DType == "" && t.Sparse() && role != valuesRole {
			component.DType = "u64"
		}
		component.DType = cmp.Or(component.DType, object.DType)
		part, err := r.readPart(t, role, component)
		if err != nil {
			return nil, err
		}
		t.Parts = append(t.Parts, part)
	}
	return t, generation1.finishObject(t, object.Attributes)
}

func (r *reader1) readPart(t *model.Tensor, role string, component component1) (model.Part, error) {
	if component.Offset == nil || component.Length == nil {
		return model.Part{}, fmt.Errorf("its part %.80q has no offset or no length", role)
	}
	dtype, typeErr := generation1.dtype(elementType{component.DType, component.Type})
	b, blobErr := r.heap.blob(generation1, *component.Offset, *component.Length)
	if err := cmp.Or(typeErr, blobErr); err != nil {
		return model.Part{}, err
	}
	b.digest = component.Digest
	b.stored = b.checked(b.stored)
	if component.Encoding == "" || component.Encoding == model.Raw {
		return b.part(role, dtype, b.stored, model.Raw), nil
	}
	b.encoding = component.Encoding
	data, err := r.decoded(t, model.Part{Role: role, DType: dtype}, b, component.UncompressedLength)
	b.unsized = component.UncompressedLength == nil && mmapio.Err(data) != nil
	return b.part(role, dtype, data, b.encoding), err
}

// decoded returns the bytes of an encoded part, whose size is declared, implied by the shape, or measured.
func (r *reader1) decoded(t *model.Tensor, part model.Part, b *blob, declared *uint64) (_ mmapio.Source, err error) {
	size := b.stored.Size()
	switch {
	case declared != nil:
		size, err = decodedSize(*declared)
	case t.Layout == denseLayout && part.Role == dataRole && part.DType.Kind() != convert.KindUnknown:
		size, err = part.DType.Size(t.Shape)
	case b.encoding == zstdCodec:
		var damage error
		if size, damage = r.measure(b.stored); damage != nil {
			return mmapio.Broken(size, damage), nil
		}
		if r.measurable < 0 {
			err = fmt.Errorf("its parts record no size, and inflate more than %d times", measurePerByte)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case b.encoding != zstdCodec:
		return undecodable(size, b.encoding), nil
	case size <= frameSize:
		// In one piece, a small part needs no window, however large a one it asks for.
		return r.cache.Frames([]int64{size}, func(_ int, dst []byte) error { return mmapio.DecodeZstd(dst, b.stored) }), nil
	}
	return r.cache.Stream(size, func() (io.ReadCloser, error) { return mmapio.OpenZstd(b.stored) }), nil
}

func (r *reader1) measure(stored mmapio.Source) (int64, error) {
	decoder, err := mmapio.OpenZstd(stored)
	if err != nil {
		return 0, err
	}
	defer decoder.Close()
	size, err := io.Copy(io.Discard, io.LimitReader(decoder, r.measurable+1))
	r.measurable -= size
	return size, err
}
