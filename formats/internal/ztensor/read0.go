package ztensor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

// record0 is a tensor in the manifest of version 0.1, which is an array of these.
type record0 struct {
	Name       *string  `cbor:"name"`
	Offset     *uint64  `cbor:"offset"`
	Size       *uint64  `cbor:"size"`
	DType      string   `cbor:"dtype"`
	Layout     string   `cbor:"layout"`
	Shape      []uint64 `cbor:"shape"`
	Encoding   string   `cbor:"encoding"`
	Endianness string   `cbor:"data_endianness"`
	Checksum   string   `cbor:"checksum"`
}

// recordKeys are the keys of a [record0]. Any others are the tensor's attributes.
var recordKeys = []string{"name", "offset", "size", "dtype", "layout", "shape", "encoding", "data_endianness", "checksum"}

func (r *reader1) readRecords(manifest item) (*model.Container, error) {
	if !manifest.is(majorArray) {
		return nil, damagedManifest(errors.New("it is not an array"))
	}
	if err := checkTensorCount(manifest); err != nil {
		return nil, err
	}
	var tensors []*model.Tensor
	err := manifest.elements(func(encoded item) error {
		var record record0
		if err := decoding.Unmarshal(encoded, &record); err != nil {
			return damagedManifest(err)
		}
		if record.Name == nil || record.Shape == nil || !encoded.is(majorMap) {
			return damagedManifest(fmt.Errorf("record %d has no name or no shape", len(tensors)))
		}
		t, err := r.readRecord(record, encoded)
		tensors = append(tensors, t)
		return inTensor(*record.Name, err)
	})
	if err != nil {
		return nil, err
	}
	c, err := generation1.container(tensors, nil)
	c.Origin.Rewrite = "ztensor 0.1 is rewritten as version 1.2"
	return c, err
}

func (r *reader1) readRecord(record record0, encoded item) (*model.Tensor, error) {
	t, err := generation1.newObject(*record.Name, record.Shape, cmp.Or(record.Layout, denseLayout))
	if err != nil {
		return nil, err
	}
	part, err := r.readPart(t, dataRole, component1{
		DType: record.DType, Offset: record.Offset, Length: record.Size, Encoding: record.Encoding, Digest: record.Checksum,
	})
	if err != nil {
		return nil, err
	}
	if record.Endianness == "big" && part.Stored.Encoding == model.Raw && part.DType.Block().Bytes > 1 {
		part.Data, part.Stored.Encoding, blobOf(part).bigEndian = formatkit.FromBigEndian(part.DType, part.Data), "big-endian", true
	}
	t.Parts = []model.Part{part}
	return t, generation1.finishObject(t, customKeys(encoded))
}

// customKeys returns a map of the keys that a record has beyond the standard ones, or nil.
func customKeys(record item) item {
	var pairs []byte
	var count uint64
	_ = record.pairs(func(key, value item) error { // The record has been decoded once already.
		var name string
		if key.is(majorText) && decoding.Unmarshal(key, &name) == nil && !slices.Contains(recordKeys, name) {
			pairs, count = append(append(pairs, key...), value...), count+1
		}
		return nil
	})
	if count == 0 {
		return nil
	}
	return append(appendHead(nil, majorMap, count), pairs...)
}
