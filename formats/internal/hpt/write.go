package hpt

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/klauspost/compress/flate"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// chunkLimit is the most that Hpt puts in a chunk of several rows.
const chunkLimit = 1<<20 - 1

func check(c *model.Container, options model.Options, report *model.Report) {
	if options.Replaces != nil && options.Replaces.Origin.Native == (savedStruct{}) {
		report.Lossf(model.LeftOut, "an hpt struct would be rewritten as named tensors, which TensorLoader reads "+
			"and the struct's own load does not; write another file with --output")
	}
	chosen := compression(c, options)
	if findCodec(chosen.Codec) == nil || chosen.Level < 0 || chosen.Level > flate.BestCompression {
		report.Problemf("hpt takes the codecs gzip, deflate and zlib, with levels from 1 to %d; change --compress", flate.BestCompression)
	}
	for _, t := range c.Tensors {
		_, known := idOf(t.DType())
		switch {
		case !utf8.ValidString(t.Name):
			report.Problemf("tensor %q: hpt needs names in UTF-8; rename it", t.Name)
		case !t.Plain():
			report.Problemf("tensor %q: %v", t.Name, formatkit.LayoutError(formatName, t))
		case !known && t.DType().Kind() != convert.KindUnknown:
			report.Problemf("tensor %q: hpt has no %s; convert it with --dtype float32 or .as/float32/", t.Name, t.DType())
		case !known && nativeRecord(t) == nil:
			report.Problemf("tensor %q: hpt has no %s; remove it, or keep its own format", t.Name, t.DType())
		case t.Size() == 0:
			report.Addf("tensor %q is empty, and Hpt's TensorLoader panics when asked for an empty tensor, as by load_all", t.Name)
		}
	}
}

func compression(c *model.Container, options model.Options) model.Compression {
	var own model.Compression
	if c.Origin.Format == formatName {
		own = c.Origin.Compression
	}
	return cmp.Or(options.Compression, own, model.Compression{Codec: model.NoCodec})
}

// nativeRecord returns the record of a tensor that is as an hpt file holds it, or nil.
func nativeRecord(t *model.Tensor) *record {
	if stored := t.Parts[0].Stored; stored != nil {
		if r, ok := stored.Native.(*record); ok && dtypeOf(r.id) == t.DType() && slices.Equal(r.shape, t.Shape) {
			return r
		}
	}
	return nil
}

func write(w *mmapio.Writer, c *model.Container, options model.Options) error {
	tensors := c.Tensors
	if len(tensors) == 0 && len(c.Metadata) > 0 {
		tensors = []*model.Tensor{model.NewTensor(metadataField, convert.Uint8, []int64{0, 1}, mmapio.Zeros(0))}
	}
	if _, err := w.Write([]byte(magic + placeholder)); err != nil {
		return err
	}
	records, err := writeData(w, tensors, compression(c, options), options.Compression == model.Compression{})
	if err != nil {
		return err
	}
	offset := w.Offset()
	if err := writeHeader(w, c, tensors, records); err != nil {
		return err
	}
	_, err = w.WriteAt(fmt.Appendf(nil, "%*d", len(placeholder), offset), int64(len(magic)))
	return err
}

func writeData(w *mmapio.Writer, tensors []*model.Tensor, chosen model.Compression, keepStored bool) ([]*record, error) {
	out := newChunkWriter(w, chosen.Level)
	records := make([]*record, len(tensors))
	for i, t := range tensors {
		r, old := &record{shape: t.Shape, codec: findCodec(chosen.Codec)}, nativeRecord(t)
		r.id, _ = idOf(t.DType())
		if old != nil {
			if r.id = old.id; keepStored {
				r.codec = old.codec
			}
		}
		var err error
		if old != nil && keepStored && !old.bigEndian && len(old.chunks) > 0 {
			err = out.copyChunks(t.Name, r, old)
		} else {
			err = out.encodeRows(t, r)
		}
		if records[i] = r; err != nil {
			break
		}
	}
	return records, out.queue.Wait()
}

func writeHeader(w *mmapio.Writer, c *model.Container, tensors []*model.Tensor, records []*record) error {
	line := []byte("{")
	for i, t := range tensors {
		fields := records[i].fields(t.Name)
		if i > 0 {
			line = append(line, ",\n"...)
		} else if len(c.Metadata) > 0 {
			fields = append(fields, model.Entry{Key: metadataField, Value: model.EncodeMetadata(c.Metadata, model.Capacity{Hold: model.HoldJSON})})
		}
		if len(c.Tensors) == 0 {
			fields = append(fields, model.Entry{Key: fillerField, Value: true})
		}
		line = model.AppendJSON(append(model.AppendString(line, t.Name), ": "...), fields)
		if _, err := w.Write(line); err != nil {
			return err
		}
		line = line[:0]
	}
	_, err := w.Write(append(line, '}'))
	return err
}

// fields returns r as the header has it.
func (r *record) fields(name string) model.Metadata {
	dims := r.shape
	if len(dims) == 0 {
		dims = []int64{1}
	}
	shape, strides, size := make([]any, len(dims)), make([]any, len(dims)), int64(1)
	for axis, dim := range slices.Backward(dims) {
		shape[axis], strides[axis], size = dim, size, size*dim
	}
	indices := make([]any, len(r.chunks))
	for i, c := range r.chunks {
		indices[i] = []any{c.row, c.offset, c.stored, c.decoded}
	}
	fields := model.Metadata{
		{Key: "begin", Value: r.chunks[0].offset}, {Key: "name", Value: name},
		{Key: "shape", Value: shape}, {Key: "strides", Value: strides}, {Key: "size", Value: size},
		{Key: "dtype", Value: r.id}, {Key: "compress_algo", Value: r.codec.id}, {Key: "endian", Value: "Native"},
		{Key: "indices", Value: indices},
	}
	if len(r.shape) == 0 {
		fields = append(fields, model.Entry{Key: scalarField, Value: true})
	}
	return fields
}
