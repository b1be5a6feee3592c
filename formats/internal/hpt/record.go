package hpt

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	// maxFrame is the largest chunk that is decoded in one piece. A row is never
	// split, so a vector is one chunk whatever its size.
	maxFrame = 4 << 20
	// maxInflation is the most that a byte of deflate can stand for.
	maxInflation = 1032
)

// record says how a tensor is stored.
type record struct {
	file      mmapio.Source
	id        string // of the dtype
	shape     []int64
	codec     *codec
	bigEndian bool
	chunks    []chunk
}

type chunk struct{ row, offset, stored, decoded int64 }

// asRecord returns the fields of value if it is a record. A plain struct may have
// a shape or a size too, so it takes three fields to tell.
func asRecord(value any) (model.Metadata, bool) {
	fields, _ := value.(model.Metadata)
	_, hasIndices := fields.Get("indices").([]any)
	return fields, hasIndices && fields.Text("dtype") != "" && codecID(fields) != ""
}

func codecID(fields model.Metadata) string {
	return fields.Text("compress_algo", "compression_algo")
}

// parseRecord ignores "begin", which Hpt writes wrong and never reads. file ends where the header starts.
func parseRecord(fields model.Metadata, file mmapio.Source) (*record, error) {
	r := &record{file: file, id: fields.Text("dtype"), codec: findCodec(codecID(fields))}
	if r.codec == nil {
		return nil, fmt.Errorf("its compression %q is not known", codecID(fields))
	}
	var ok bool
	if r.shape, ok = model.Naturals(fields.Get("shape")); !ok {
		return nil, errors.New("its shape is not a list of dimensions, none negative")
	}
	if fields.Get(scalarField) == true && slices.Equal(r.shape, []int64{1}) {
		r.shape = []int64{}
	}
	endian := fields.Text("endian")
	if r.bigEndian = endian == "Big"; !r.bigEndian && endian != "Little" && endian != "Native" {
		return nil, fmt.Errorf("its byte order %q is not known", endian)
	}
	if r.bigEndian && !convert.CanSwap(dtypeOf(r.id)) {
		return nil, fmt.Errorf("it is big-endian, and its dtype %q is not known", r.id)
	}
	return r, r.parseChunks(fields.Get("indices").([]any))
}

func (r *record) parseChunks(indices []any) error {
	var total int64
	for i, index := range indices {
		n, _ := model.Naturals(index)
		if len(n) != 4 {
			return fmt.Errorf("chunk %d is not a list of four numbers, none negative", i)
		}
		c := chunk{row: n[0], offset: n[1], stored: n[2], decoded: n[3]}
		switch {
		case c.offset < preambleSize || c.stored > r.file.Size()-c.offset:
			return fmt.Errorf("chunk %d, of %d bytes at offset %d, lies outside the data, which ends at %d", i, c.stored, c.offset, r.file.Size())
		case r.codec == noCodec && c.stored != c.decoded, c.decoded/maxInflation > c.stored, c.decoded > math.MaxInt64-total:
			return fmt.Errorf("chunk %d has %d bytes, which cannot hold the %d that it declares", i, c.stored, c.decoded)
		case i > 0 && c.row < r.chunks[i-1].row:
			return fmt.Errorf("chunk %d is out of order", i)
		}
		r.chunks, total = append(r.chunks, c), total+c.decoded
	}
	return nil
}

func (r *record) stored(c chunk) mmapio.Source { return mmapio.Slice(r.file, c.offset, c.stored) }

func (r *record) tensor(name string, in model.Input) *model.Tensor {
	dtype, data := dtypeOf(r.id), r.decoded(in.Cache)
	stored := &model.Stored{File: in.Name, Offset: preambleSize, Encoding: r.codec.name, Native: r}
	adjacent := true
	for i, c := range r.chunks {
		if i == 0 {
			stored.Offset = c.offset
		}
		adjacent = adjacent && (c.stored == 0 || c.offset == stored.Offset+stored.Size)
		stored.Size += c.stored
	}
	if r.codec == noCodec {
		if stored.Encoding = "chunks"; adjacent {
			stored.Encoding, data = model.Raw, mmapio.Slice(r.file, stored.Offset, stored.Size)
		}
	}
	if r.bigEndian && dtype.Block().Bytes > 1 {
		stored.Encoding, data = "big-endian+"+stored.Encoding, formatkit.FromBigEndian(dtype, data)
	}
	return &model.Tensor{Name: name, Shape: r.shape, Parts: []model.Part{{DType: dtype, Data: data, Stored: stored}}}
}

// decoded returns the chunks joined. A read decodes only those that it touches.
func (r *record) decoded(cache *mmapio.Cache) mmapio.Source {
	chunks := slices.DeleteFunc(slices.Clone(r.chunks), func(c chunk) bool { return c.decoded == 0 })
	var pieces []mmapio.Source
	for len(chunks) > 0 {
		stored, n := r.stored(chunks[0]), 1
		switch {
		case r.codec == noCodec:
			pieces = append(pieces, stored)
		case chunks[0].decoded > maxFrame:
			pieces = append(pieces, cache.Stream(chunks[0].decoded, func() (io.ReadCloser, error) { return r.codec.open(stored) }))
		default:
			for n < len(chunks) && chunks[n].decoded <= maxFrame {
				n++
			}
			pieces = append(pieces, r.frames(cache, chunks[:n]))
		}
		chunks = chunks[n:]
	}
	return mmapio.Join(pieces...)
}

func (r *record) frames(cache *mmapio.Cache, chunks []chunk) mmapio.Source {
	ends, end := make([]int64, len(chunks)), int64(0)
	for i, c := range chunks {
		end += c.decoded
		ends[i] = end
	}
	return cache.Frames(ends, func(i int, dst []byte) error {
		if err := r.codec.decode(dst, r.stored(chunks[i])); err != nil {
			return fmt.Errorf("the %s chunk at offset %d: %w", r.codec.name, chunks[i].offset, err)
		}
		return nil
	})
}
