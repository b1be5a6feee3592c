package literals

import (
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/huff0"

	"ztfs/mmapio"
)

const (
	rawBlock, runBlock, compressedBlock = 0, 1, 2
	// huffmanCoded is the kind of literals that have a table of their own.
	huffmanCoded = 2

	blockHeaderBytes = 3
	// maxHeaderBytes covers the headers of a block and of its literals.
	maxHeaderBytes = 8
	maxBlockBytes  = 128 << 10
)

var le = binary.LittleEndian

// block is what the headers of a block say.
type block struct {
	kind               int
	last, singleStream bool
	// stored includes the headers, which take the first body bytes.
	stored, body, decoded int
}

// parseBlock fails for a block that has sequences or needs an earlier one. Of those
// that it accepts, one whose body is as long as its content has that content for its body.
func parseBlock(data []byte) (b block, ok bool) {
	var padded [maxHeaderBytes]byte
	copy(padded[:], data)
	header := le.Uint64(padded[:])
	size := int(header >> 3 & (1<<21 - 1))
	b = block{kind: int(header >> 1 & 3), last: header&1 != 0, stored: blockHeaderBytes + size, body: blockHeaderBytes, decoded: size}
	switch b.kind {
	case rawBlock:
		ok = true
	case runBlock:
		b.stored, ok = blockHeaderBytes+1, size > 0
	case compressedBlock:
		literals := header >> 24
		format := literals >> 2 & 3
		width := [4]int{10, 10, 14, 18}[format] // of each of two sizes
		coded := int(literals >> (4 + width) & (1<<width - 1))
		b.singleStream, b.body, b.decoded = format == 0, blockHeaderBytes+(4+2*width)/8, int(literals>>4&(1<<width-1))
		// One byte is left to say that there are no sequences.
		ok = literals&3 == huffmanCoded && b.body+coded+1 == b.stored && size < b.decoded
	}
	return b, ok && b.decoded <= maxBlockBytes
}

// decoder keeps the block of which it last read a part, since the next read often starts in it.
type decoder struct {
	frame *frame
	start place

	scratch huff0.Scratch
	huffman
	kept [maxBlockBytes]byte
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

// read fills p from a block, skip bytes into its content.
func (d *decoder) read(p []byte, skip int64, f *frame, start, end place) error {
	size := end.decoded - start.decoded
	switch body := start.stored + blockHeaderBytes; {
	case end.stored-body == size:
		return mmapio.ReadFull(f.stored, p, body+skip)
	case int64(len(p)) == size:
		return d.load(p, f, start, end)
	case d.frame != f || d.start != start:
		d.frame = nil
		if err := d.load(d.kept[:size], f, start, end); err != nil {
			return err
		}
		d.frame, d.start = f, start
	}
	copy(p, d.kept[skip:])
	return nil
}

func (d *decoder) load(dst []byte, f *frame, start, end place) error {
	data := d.input[:end.stored-start.stored]
	if err := mmapio.ReadFull(f.stored, data, start.stored); err != nil {
		return err
	}
	if b, ok := parseBlock(data); !ok || b.stored != len(data) || b.decoded != len(dst) || !d.decode(dst, b) {
		return errGeneral
	}
	return nil
}

func (d *decoder) decode(dst []byte, b block) bool {
	out, end := dst[:len(dst):len(dst)], b.stored-1
	if b.kind == runBlock {
		out[0] = d.input[b.body]
		for n := 1; n < len(out); n *= 2 {
			copy(out[n:], out[:n])
		}
		return true
	}
	_, streams, err := huff0.ReadTable(d.input[b.body:end], &d.scratch)
	if err != nil || d.input[end] != 0 {
		return false
	}
	switch {
	case b.singleStream:
		out, err = d.scratch.Decoder().Decompress1X(out[:0], streams)
	case len(out) < leastWideBlock || 8*len(streams) > longestMeanCode*len(out):
		out, err = d.scratch.Decoder().Decompress4X(out[:0], streams)
	default:
		d.scratch.TableBits(&d.lengths)
		return d.decodeStreams(out, end-len(streams), end)
	}
	copy(dst, out) // huff0 does not promise to decode in place.
	return err == nil && len(out) == b.decoded
}
