package literals

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/huff0"
)

const (
	// FrameStart is the magic, no flags, and a window of 128 KiB.
	FrameStart = "\x28\xb5\x2f\xfd\x00\x38"
	// FrameEnd is an empty raw block that is marked as the last.
	FrameEnd = "\x01\x00\x00"

	// huffmanLiterals starts the 5-byte header of literals in four streams with a table of their own.
	huffmanLiterals = huffmanCoded | 3<<2
	// leastHuffmanBytes is the size below which a table cannot pay for itself.
	leastHuffmanBytes = 64
)

// Blocks that shrink by less than 2^-8 stay raw, which decodes much faster.
var huffmanScratches = sync.Pool{New: func() any { return &huff0.Scratch{Reuse: huff0.ReusePolicyNone, WantLogLess: 8} }}

// AppendBlocks appends blocks that hold data.
func AppendBlocks(out, data []byte) []byte {
	coder := huffmanScratches.Get().(*huff0.Scratch)
	defer huffmanScratches.Put(coder)
	for block := range slices.Chunk(data, maxBlockBytes) {
		var coded []byte
		err := huff0.ErrIncompressible
		if len(block) >= leastHuffmanBytes {
			coded, _, err = huff0.Compress4X(block, coder)
		}
		switch {
		case errors.Is(err, huff0.ErrUseRLE):
			out = append(appendBlockHeader(out, runBlock, len(block)), block[0])
		case err != nil || len(coded)+6 >= len(block):
			out = append(appendBlockHeader(out, rawBlock, len(block)), block...)
		default:
			out = appendBlockHeader(out, compressedBlock, len(coded)+6)
			out = appendLittleEndian(out, huffmanLiterals|uint64(len(block))<<4|uint64(len(coded))<<22, 5)
			out = append(append(out, coded...), 0) // no sequences
		}
	}
	return out
}

func appendBlockHeader(out []byte, kind, size int) []byte {
	return appendLittleEndian(out, uint64(size<<3|kind<<1), 3)
}

func appendLittleEndian(out []byte, value uint64, length int) []byte {
	return binary.LittleEndian.AppendUint64(out, value)[:len(out)+length]
}
