package ztensor

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// canonicalAlignment lets each raw blob be mapped by itself, whatever the page size.
const canonicalAlignment = 64 << 10

// writer2 writes container version 2. If all parts are raw, the file is canonical:
// blobs in the order of their names, each content once, each with an xxh3 digest.
type writer2 struct {
	*mmapio.Writer
	plan       plan
	compressor *compressor
	alignment  int64 // of the manifest

	byContent map[contentKey]*payload
	byPlace   map[placeKey]*payload
}

// payload is what goes into one blob.
type payload struct {
	content  mmapio.Source
	compress bool   // content is decoded, and is not to stay so
	encoding string // of the blob
	digest   string // empty while it is not known
	blob     []uint64
}

// contentKey finds a blob that may have the same content; the bytes decide.
type contentKey struct {
	digest, encoding string
	size             int64
}

// placeKey finds the blob that a tied part was written to, without reading either.
type placeKey struct {
	place            place
	digest, encoding string
}

func write2(out *mmapio.Writer, c *model.Container, options model.Options) (err error) {
	w := &writer2{
		Writer: out, plan: generation2.plan(c, options), alignment: canonicalAlignment,
		byContent: map[contentKey]*payload{}, byPlace: map[placeKey]*payload{},
	}
	if w.compressor, err = w.plan.newCompressor(); err != nil {
		return err
	}
	_, _ = io.WriteString(w, magic2) // The error sticks.
	entries, err := writeObjects(slices.SortedFunc(slices.Values(c.Tensors), compareNames), w.writeObject)
	if err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b objectEntry) int { return compareKeys(a.name, b.name) })
	manifest, err := encodeManifest(manifest2{Attributes: generation2.fileAttributes(c), Objects: encodeObjects(entries)})
	if err != nil {
		return err
	}
	return w.writeManifest(manifest)
}

func (w *writer2) writeManifest(manifest []byte) error {
	if err := w.Pad(w.alignment); err != nil {
		return err
	}
	f := footer{
		ManifestOffset: uint64(w.Offset()), ManifestLength: uint64(len(manifest)), ManifestHash: xxh3.Hash(manifest),
		Version: version2, Magic: [magicSize]byte([]byte(magic2)),
	}
	if _, err := w.Write(manifest); err != nil {
		return err
	}
	return binary.Write(w, le, f)
}

func (w *writer2) writeObject(t *model.Tensor) (any, error) {
	t = generation2.object(t)
	object := object2{
		Shape: unsignedShape(t.Shape), Layout: new(generation2.layoutID(t.Layout)),
		Attributes: generation2.objectAttributes(t), Parts: map[string]part2{},
	}
	for _, part := range t.Parts {
		p, err := w.writePart(part)
		if err != nil {
			return nil, err
		}
		e, _ := generation2.elementType(part.DType)
		entry := part2{DType: e.storage, Type: e.logical, Blob: p.blob, Encoding: p.encoding, Digest: p.digest}
		if p.encoding != "" {
			entry.DecodedLength = new(uint64(part.Data.Size()))
		}
		object.Parts[part.Role] = entry
	}
	return object, nil
}

func (w *writer2) writePart(part model.Part) (*payload, error) {
	p := &payload{content: part.Data}
	if b := w.plan.copyable(part); b != nil {
		p.content, p.encoding = b.stored, b.encoding
	} else if w.compressor != nil {
		p.compress, p.encoding = true, seekableEncoding
	}
	b := blobOf(part)
	if b == nil || b.generation != generation2 {
		return p, w.store(p)
	}
	p.digest = b.digest // It covers the decoded bytes, so it holds however they are stored.
	key := placeKey{b.place, b.digest, b.encoding}
	if tied := w.byPlace[key]; tied != nil {
		return tied, nil
	}
	w.byPlace[key] = p
	return p, w.store(p)
}

// store gives p a blob. Only writing a part tells its digest, so one that proves to
// be a repeat is taken back: that is rare, and cheaper than reading all parts twice.
func (w *writer2) store(p *payload) error {
	before := w.Offset()
	if err := w.writeBlob(p); err != nil {
		return err
	}
	key := contentKey{p.digest, p.encoding, p.content.Size()}
	first := w.byContent[key]
	if first == nil {
		w.byContent[key] = p
		return nil
	}
	if same, err := mmapio.Equal(first.content, p.content); !same || first.compress != p.compress {
		return err
	}
	p.blob = first.blob
	return w.Rewind(before)
}

func (w *writer2) writeBlob(p *payload) (err error) {
	alignment := int64(canonicalAlignment)
	if p.encoding != "" { // Nobody maps it, and the file is not canonical anyway.
		alignment, w.alignment = minAlignment, minAlignment
	}
	if err := w.Pad(alignment); err != nil {
		return err
	}
	start := w.Offset()
	switch sum := newXXH3(); {
	case p.compress && p.digest != "":
		err = w.compressor.writeSeekable(w, p.content)
	case p.compress:
		err = w.compressor.writeSeekable(w, tee(p.content, sum))
		p.digest = sum.String()
	case p.digest != "" || p.encoding != "":
		err = w.Copy(p.content)
	default:
		err = copyDigested(w.Writer, p.content, sum)
		p.digest = sum.String()
	}
	p.blob = []uint64{uint64(start), uint64(w.Offset() - start)}
	return err
}
