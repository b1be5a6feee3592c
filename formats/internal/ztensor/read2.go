package ztensor

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	version2   = 2
	footerSize = 40
	// minAlignment is that of every blob and of the manifest.
	minAlignment = 4096
)

var digestForm = regexp.MustCompile(`^[a-z0-9]+:[0-9a-f]+$`)

type footer struct {
	ManifestOffset, ManifestLength, ManifestHash uint64
	Version, _                                   uint32
	Magic                                        [magicSize]byte
}

type manifest2 struct {
	Attributes item `cbor:"attributes,omitzero"`
	Shards     item `cbor:"shards,omitzero"`
	Objects    item `cbor:"objects"`
}

type object2 struct {
	Shape      []uint64         `cbor:"shape"`
	Layout     *string          `cbor:"layout"`
	Attributes item             `cbor:"attributes,omitzero"`
	Parts      map[string]part2 `cbor:"parts"`
}

type part2 struct {
	DType         string   `cbor:"dtype"`
	Type          string   `cbor:"type,omitempty"`
	Blob          []uint64 `cbor:"blob"` // offset, length
	Shard         *string  `cbor:"shard,omitempty"`
	Encoding      string   `cbor:"encoding,omitempty"`
	DecodedLength *uint64  `cbor:"decoded_length,omitempty"`
	Digest        string   `cbor:"digest,omitempty"`
}

// reader2 reads container version 2.
type reader2 struct {
	root   *heap
	shards map[string]shard
	cache  *mmapio.Cache
	places map[*heap][]place // all that are not empty, the manifest's included
}

func read2(in model.Input) (*model.Container, error) {
	r := &reader2{root: newHeap2(in.Name, in.Source), cache: in.Cache, places: map[*heap][]place{}}
	manifest, err := r.readManifest()
	if err != nil {
		return nil, err
	}
	if r.shards, err = openShards(in, manifest.Shards); err != nil {
		return nil, err
	}
	tensors, err := readObjects(manifest.Objects, r.readObject)
	if err = cmp.Or(err, r.checkOverlaps()); err != nil {
		return nil, err
	}
	slices.SortFunc(tensors, compareNames)
	c, err := generation2.container(tensors, manifest.Attributes)
	if len(r.shards) > 0 {
		c.Origin.Rewrite = "a sharded .zt is rewritten as one file; its shards are left where they are"
		c.Origin.Verify = func() error { return verifyShards(r.shards) }
	}
	return c, err
}

func compareNames(a, b *model.Tensor) int { return strings.Compare(a.Name, b.Name) }

func newHeap2(name string, src mmapio.Source) *heap { return &heap{name, src, src.Size() - footerSize} }

// readFooter checks both ends of a root or a shard.
func readFooter(src mmapio.Source) (f footer, err error) {
	if src.Size() < magicSize+footerSize {
		return f, fmt.Errorf("the file is too short: %w", formatkit.CutOff("a header with a footer", magicSize+footerSize, src.Size()))
	}
	var magic [magicSize]byte
	tail := mmapio.NewReader(mmapio.Slice(src, src.Size()-footerSize, footerSize))
	switch err := cmp.Or(mmapio.ReadFull(src, magic[:], 0), binary.Read(tail, le, &f)); {
	case err != nil:
		return f, err
	case string(magic[:]) != magic2:
		return f, errors.New("the magic in its header is damaged, as by a transfer in text mode; download or copy the file again")
	case string(f.Magic[:]) != magic2:
		return f, fmt.Errorf("its %d bytes do not end in a footer: the file is cut off, or an append was interrupted; download or copy it again", src.Size())
	case f.Version != version2:
		return f, fmt.Errorf("its footer gives container version %d, and ztfs knows only %d; a newer ztfs may read it", f.Version, version2)
	}
	return f, nil
}

func (r *reader2) readManifest() (manifest manifest2, err error) {
	f, err := readFooter(r.root.source)
	switch {
	case err != nil:
		return manifest, err
	case f.ManifestOffset|f.ManifestLength|f.ManifestHash == 0:
		return manifest, errors.New("it is a data shard, which has no manifest; open the model's root file instead")
	case f.ManifestOffset%minAlignment != 0:
		return manifest, damagedManifest(fmt.Errorf("its offset %d is not aligned to %d", f.ManifestOffset, minAlignment))
	}
	encoded, err := readManifest(r.root.source, f.ManifestOffset, f.ManifestLength, r.root.end)
	if err != nil {
		return manifest, err
	}
	if xxh3.Hash(encoded) != f.ManifestHash {
		return manifest, damagedManifest(errors.New("it does not match the hash in the footer"))
	}
	if err := decoding.Unmarshal(encoded, &manifest); err != nil {
		return manifest, damagedManifest(err)
	}
	if _, err := item(encoded).checkDeterministic(0); err != nil {
		return manifest, fmt.Errorf("its manifest is not the deterministic CBOR that ztensor demands: %w; export the model again", err)
	}
	r.places[r.root] = []place{{r.root, int64(f.ManifestOffset), int64(f.ManifestLength)}}
	return manifest, nil
}

func (r *reader2) readObject(name string, encoded item) (*model.Tensor, error) {
	var object object2
	if err := decoding.Unmarshal(encoded, &object); err != nil {
		return nil, damagedEntry(err)
	}
	if object.Shape == nil || object.Layout == nil {
		return nil, errors.New("it has no shape or no layout")
	}
	t, err := generation2.newObject(name, object.Shape, *object.Layout)
	if err = cmp.Or(generation2.checkName("tensor", name), err); err != nil {
		return nil, err
	}
	for _, role := range slices.Sorted(maps.Keys(object.Parts)) {
		part, err := r.readPart(role, object.Parts[role])
		if err != nil {
			return nil, err
		}
		t.Parts = append(t.Parts, part)
	}
	return t, generation2.finishObject(t, object.Attributes)
}

func (r *reader2) readPart(role string, part part2) (model.Part, error) {
	dtype, typeErr := generation2.dtype(elementType{part.DType, part.Type})
	b, blobErr := r.readBlob(part)
	switch err := cmp.Or(generation2.checkName("part", role), typeErr, blobErr); {
	case err != nil:
		return model.Part{}, err
	case (part.Encoding == "") != (part.DecodedLength == nil):
		return model.Part{}, errors.New("a part must have both an encoding and a decoded_length, or neither")
	case part.Encoding == "":
		b.stored = b.checked(b.stored)
		return b.part(role, dtype, b.stored, model.Raw), nil
	}
	size, err := decodedSize(*part.DecodedLength)
	if b.encoding == seekableEncoding {
		return b.part(role, dtype, b.checked(openSeekable(r.cache, b.stored, size)), zstdCodec), err
	}
	return b.part(role, dtype, undecodable(size, b.encoding), b.encoding), err
}

func (r *reader2) readBlob(part part2) (*blob, error) {
	file := r.root
	if part.Shard != nil {
		if file = r.shards[*part.Shard].heap; file == nil {
			return nil, fmt.Errorf("its shard %.80q is not in the manifest's table of shards", *part.Shard)
		}
	}
	switch {
	case len(part.Blob) != 2:
		return nil, errors.New("a part's blob must be an offset and a length")
	case part.Blob[0] == 0 || part.Blob[0]%minAlignment != 0:
		return nil, fmt.Errorf("its offset %d is not aligned to a positive multiple of %d", part.Blob[0], minAlignment)
	case part.Digest != "" && !digestForm.MatchString(part.Digest):
		return nil, fmt.Errorf("its digest %.80q is not an algorithm and lower-case hex digits", part.Digest)
	}
	b, err := file.blob(generation2, part.Blob[0], part.Blob[1])
	if err != nil {
		return nil, err
	}
	b.encoding, b.digest = part.Encoding, part.Digest
	if b.place.length > 0 {
		r.places[file] = append(r.places[file], b.place)
	}
	return b, nil
}

// checkOverlaps demands that any two blobs are the same or apart.
func (r *reader2) checkOverlaps() error {
	for file, places := range r.places {
		slices.SortFunc(places, func(a, b place) int { return cmp.Compare(a.offset, b.offset) })
		for i := 1; i < len(places); i++ {
			if a, b := places[i-1], places[i]; a != b && a.offset+a.length > b.offset {
				return damagedManifest(fmt.Errorf("the blobs at offsets %d and %d of %q overlap in part", a.offset, b.offset, file.name))
			}
		}
	}
	return nil
}
