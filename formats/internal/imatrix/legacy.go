package imatrix

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// LegacyFormat is the file that llama-imatrix wrote before it took up GGUF. It is shown with the tensors and keys
// that the GGUF would have.
//
// It has a count of entries, each with a name, a count of calls and a list of float32. A count of chunks
// and the name of the data set may follow. Counts and lengths are int32.
var LegacyFormat = &model.Format{Name: "imatrix", Detect: detect, Read: read}

// maxText bounds a name or a path.
const maxText = 4096

var le = binary.LittleEndian

// detect goes by the first name, since there is no magic.
func detect(head []byte, _ mmapio.Source) bool {
	if len(head) < 8 || int32(le.Uint32(head)) < 1 {
		return false
	}
	length := int64(le.Uint32(head[4:]))
	return length <= min(int64(len(head))-8, 255) && bytes.HasSuffix(head[8:][:length], []byte(".weight"))
}

func read(in model.Input) (*model.Container, error) {
	r := &reader{src: in.Source}
	c := &model.Container{Metadata: model.Metadata{{Key: typeKey, Value: "imatrix"}}}
	c.Origin.Format = "imatrix"
	for entries := r.count(); entries > 0 && r.err == nil; entries-- {
		name, calls, length := r.text(), r.count(), r.count()
		counts := le.AppendUint32(nil, math.Float32bits(float32(max(calls, 1))))
		c.Tensors = append(c.Tensors,
			model.NewTensor(name+sumsSuffix, convert.Float32, []int64{length}, r.next(4*length)),
			model.NewTensor(name+countsSuffix, convert.Float32, []int64{1}, mmapio.Bytes(counts)))
	}
	if r.offset < r.src.Size() {
		chunks := model.Entry{Key: chunksKey, Value: r.count(), Type: "uint32"}
		c.Metadata = append(c.Metadata, chunks, model.Entry{Key: datasetsKey, Value: []any{r.text()}})
	}
	if r.err != nil {
		return nil, r.err
	}
	c.Origin.LeftOut = formatkit.Trailing(in.Name, r.src, r.offset, "they follow the name of the data set")
	return c, nil
}

// reader keeps its first error, and then gives zeros.
type reader struct {
	src    mmapio.Source
	offset int64
	err    error
}

func (r *reader) next(size int64) mmapio.Source {
	if r.err == nil && size > r.src.Size()-r.offset {
		r.err = formatkit.CutOff("the importance matrix", r.offset+size, r.src.Size())
	}
	if r.err != nil {
		return mmapio.Zeros(size)
	}
	r.offset += size
	return mmapio.Slice(r.src, r.offset-size, size)
}

func (r *reader) bytes(size int64) []byte {
	b := make([]byte, size)
	if err := mmapio.ReadFull(r.next(size), b, 0); err != nil {
		r.err = err
	}
	return b
}

func (r *reader) count() int64 { return int64(le.Uint32(r.bytes(4))) }

func (r *reader) text() string {
	length := r.count()
	if length > maxText {
		r.err = fmt.Errorf("the name at offset %d has %d bytes, over the limit of %d; make the importance matrix again",
			r.offset, length, maxText)
		return ""
	}
	return string(r.bytes(length))
}
