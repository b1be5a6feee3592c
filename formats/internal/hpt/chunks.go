package hpt

import (
	"bytes"
	"cmp"
	"hash"
	"sync"

	"github.com/klauspost/compress/flate"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/internal/inorder"
	"ztfs/mmapio"
)

// pieceSize is how much one core deflates at a time. Pieces end on a byte and
// refer to no other, so those of a long row join into one stream.
const pieceSize = 1 << 20

// chunkWriter appends chunks to a file and notes them in their records. Only the
// finishing steps of its queue write. Its methods return the queue's error.
type chunkWriter struct {
	file   *mmapio.Writer
	queue  inorder.Queue
	pieces sync.Pool
}

type piece struct {
	plain            []byte
	deflated, spare  bytes.Buffer
	matcher, huffman *flate.Writer
}

func newChunkWriter(file *mmapio.Writer, level int) *chunkWriter {
	return &chunkWriter{file: file, pieces: sync.Pool{New: func() any {
		matcher, _ := flate.NewWriter(nil, cmp.Or(level, flate.DefaultCompression)) // The level has been checked.
		huffman, _ := flate.NewWriter(nil, flate.HuffmanOnly)
		return &piece{plain: make([]byte, pieceSize), matcher: matcher, huffman: huffman}
	}}}
}

// copyChunks gives r the chunks of old, as they are stored.
func (w *chunkWriter) copyChunks(name string, r, old *record) error {
	stored := make([]mmapio.Source, len(old.chunks))
	for i, c := range old.chunks {
		stored[i] = old.stored(c)
	}
	return w.appendStored(name, r, old.chunks, mmapio.Join(stored...))
}

func (w *chunkWriter) appendStored(name string, r *record, chunks []chunk, stored mmapio.Source) error {
	return w.queue.Go(nil, func() error {
		offset := w.file.Offset()
		for _, c := range chunks {
			c.offset, offset = offset, offset+c.stored
			r.chunks = append(r.chunks, c)
		}
		return formatkit.InTensor(name, w.file.Copy(stored))
	})
}

// encodeRows gives r the data of t.
func (w *chunkWriter) encodeRows(t *model.Tensor, r *record) error {
	chunks := splitRows(t)
	if r.codec == noCodec {
		return w.appendStored(t.Name, r, chunks, t.Data())
	}
	var start int64
	for _, c := range chunks {
		if err := w.deflate(t.Name, r, c, mmapio.Slice(t.Data(), start, c.decoded)); err != nil {
			return err
		}
		start += c.decoded
	}
	return nil
}

// splitRows returns the chunks of t without compression. Hpt's reader needs at
// least one, and the same number of rows in all but the last.
func splitRows(t *model.Tensor) []chunk {
	size, rows := t.Data().Size(), int64(1)
	if len(t.Shape) > 1 {
		rows, _ = convert.Elements(t.Shape[:len(t.Shape)-1])
	}
	if rows == 0 || size < rows || size%rows != 0 {
		return []chunk{{stored: size, decoded: size}}
	}
	rowSize := size / rows
	step := max(chunkLimit/rowSize, 1)
	var chunks []chunk
	for row := int64(0); row < rows; row += step {
		n := min(step, rows-row) * rowSize
		chunks = append(chunks, chunk{row: row, stored: n, decoded: n})
	}
	return chunks
}

// deflate writes data as the one stream of c.
func (w *chunkWriter) deflate(name string, r *record, c chunk, data mmapio.Source) (err error) {
	var sum hash.Hash32
	if r.codec.newSum != nil {
		sum = r.codec.newSum()
	}
	for off := int64(0); err == nil && (off == 0 || off < c.decoded); off += pieceSize {
		p := w.pieces.Get().(*piece)
		p.plain = p.plain[:min(pieceSize, c.decoded-off)]
		last := c.decoded-off <= pieceSize
		err = w.queue.Go(func() error { return formatkit.InTensor(name, p.fill(data, off, last)) }, func() error {
			defer w.pieces.Put(p)
			if off == 0 {
				c.offset = w.file.Offset()
				_, _ = w.file.Write(r.codec.header) // The error sticks.
			}
			if sum != nil {
				if sum.Write(p.plain); last {
					p.deflated.Write(r.codec.trailer(sum.Sum32(), c.decoded))
				}
			}
			_, err := w.file.Write(p.deflated.Bytes())
			if last {
				c.stored = w.file.Offset() - c.offset
				r.chunks = append(r.chunks, c)
			}
			return err
		})
	}
	return err
}

func (p *piece) fill(data mmapio.Source, off int64, last bool) error {
	if err := mmapio.ReadFull(data, p.plain, off); err != nil {
		return err
	}
	if err := deflatePiece(&p.deflated, p.matcher, p.plain, last); err != nil || p.deflated.Len() < len(p.plain)/2 {
		return err
	}
	// Up to level 6, flate stores a block in which it finds no repeat. Weights have
	// none, but their exponents are skewed, so Huffman codes alone shrink them.
	err := deflatePiece(&p.spare, p.huffman, p.plain, last)
	if p.spare.Len() < p.deflated.Len() {
		p.deflated, p.spare = p.spare, p.deflated
	}
	return err
}

func deflatePiece(out *bytes.Buffer, deflater *flate.Writer, plain []byte, last bool) error {
	out.Reset()
	deflater.Reset(out)
	if _, err := deflater.Write(plain); err != nil {
		return err
	}
	if last {
		return deflater.Close()
	}
	return deflater.Flush()
}
