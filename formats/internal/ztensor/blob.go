package ztensor

import (
	"errors"
	"fmt"
	"math"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// blob is the record of a stored part, by which a writer copies it as it is.
type blob struct {
	generation generation
	place      place
	stored     mmapio.Source
	encoding   string // the manifest's id, or empty for raw bytes
	// digest covers the stored bytes in generation 1, and the decoded ones in 2. It may be empty.
	digest     string
	digested   mmapio.Source    // those bytes with their check, if the algorithm is known
	tensor     string           // its name
	attributes storedAttributes // of the tensor
	bigEndian  bool             // only in 0.1
	unsized    bool             // it cannot be decoded, and the manifest gives no decoded size
}

// place is a range of a file, which several parts may share.
type place struct {
	file           *heap
	offset, length int64
}

// heap is the region of a file in which blobs lie.
type heap struct {
	name   string
	source mmapio.Source
	end    int64
}

// blob returns the record of a range of h, if it has that range.
func (h *heap) blob(g generation, offset, length uint64) (*blob, error) {
	if end := uint64(h.end); offset > end || length > end-offset {
		return nil, fmt.Errorf("its %d bytes at offset %d lie beyond the data of %q, which ends at %d", length, offset, h.name, h.end)
	}
	at := place{h, int64(offset), int64(length)}
	return &blob{generation: g, place: at, stored: mmapio.Slice(h.source, at.offset, at.length)}, nil
}

// part returns the part that b holds. encoding is the name that users see.
func (b *blob) part(role string, dtype convert.DType, data mmapio.Source, encoding string) model.Part {
	return model.Part{Role: role, DType: dtype, Data: data, Stored: &model.Stored{
		File: b.place.file.name, Offset: b.place.offset, Size: b.place.length, Encoding: encoding, Native: b,
	}}
}

// blobOf returns the record of a part that came from a .zt file, or nil.
func blobOf(part model.Part) *blob {
	if part.Stored == nil {
		return nil
	}
	b, _ := part.Stored.Native.(*blob)
	return b
}

func undecodable(size int64, encoding string) mmapio.Source {
	return mmapio.Broken(size, mmapio.Mark(errors.ErrUnsupported,
		fmt.Errorf("ztfs cannot decode its encoding %q; save it raw or with zstd from the program that wrote it", encoding)))
}

func decodedSize(declared uint64) (int64, error) {
	if declared > math.MaxInt64 {
		return 0, fmt.Errorf("its decoded size of %d bytes is too large", declared)
	}
	return int64(declared), nil
}

// verifyDigest checks b, whose decoded bytes are data.
func (b *blob) verifyDigest(data mmapio.Source) error {
	switch {
	case b.digest == "":
		return nil
	case b.digested != nil && b.digested.Size() > 0:
		return mmapio.CheckNow(b.digested)
	case b.generation == generation1:
		return verifyDigest(b.digest, b.stored)
	}
	return verifyDigest(b.digest, data)
}
