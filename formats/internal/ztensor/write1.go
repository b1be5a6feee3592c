package ztensor

import (
	"io"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	version1   = "1.2.0"
	alignment1 = 64
)

// writer1 writes version 1.2, with blobs and manifest in the container's order.
type writer1 struct {
	*mmapio.Writer
	plan       plan
	compressor *compressor
}

func write1(out *mmapio.Writer, c *model.Container, options model.Options) (err error) {
	w := &writer1{Writer: out, plan: generation1.plan(c, options)}
	if w.compressor, err = w.plan.newCompressor(); err != nil {
		return err
	}
	_, _ = io.WriteString(w, magic1) // The error sticks.
	entries, err := writeObjects(c.Tensors, w.writeObject)
	if err != nil {
		return err
	}
	manifest, err := encodeManifest(manifest1{Version: version1, Attributes: generation1.fileAttributes(c), Objects: encodeObjects(entries)})
	if err != nil {
		return err
	}
	_, err = w.Write(append(le.AppendUint64(manifest, uint64(len(manifest))), magic1...))
	return err
}

func (w *writer1) writeObject(t *model.Tensor) (_ any, err error) {
	t = generation1.object(t)
	object := object1{
		Shape: unsignedShape(t.Shape), Format: generation1.layoutID(t.Layout),
		Attributes: generation1.objectAttributes(t), Components: map[string]component1{},
	}
	for _, part := range t.Parts {
		if object.Components[part.Role], err = w.writePart(part); err != nil {
			return nil, err
		}
	}
	return object, nil
}

func (w *writer1) writePart(part model.Part) (component1, error) {
	if err := w.Pad(alignment1); err != nil {
		return component1{}, err
	}
	e, _ := generation1.elementType(part.DType)
	start := w.Offset()
	encoding, digest, err := w.writeBlob(part)
	component := component1{
		DType: e.storage, Type: e.logical, Encoding: encoding, Digest: digest,
		Offset: new(uint64(start)), Length: new(uint64(w.Offset() - start)),
	}
	if b := blobOf(part); encoding != "" && (b == nil || !b.unsized) {
		component.UncompressedLength = new(uint64(part.Data.Size()))
	}
	return component, err
}

func (w *writer1) writeBlob(part model.Part) (encoding, digest string, err error) {
	if b := w.plan.copyable(part); b != nil {
		return b.encoding, b.digest, w.Copy(b.stored)
	}
	sum := newCRC32C()
	if w.compressor != nil {
		encoding, err = zstdCodec, w.compressor.writeStream(io.MultiWriter(w, sum), part.Data)
	} else {
		err = copyDigested(w.Writer, part.Data, sum)
	}
	return encoding, sum.String(), err
}
