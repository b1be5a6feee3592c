package convert

import "encoding/binary"

// A span is count numbers of width bytes each, at an offset in a block.
type span struct{ offset, width, count int }

// swappedSpans lists the multi-byte fields of ggml's blocks. The iq1, iq2 and
// iq3 types are left out: ggml reads their words and codebooks as bytes too, so
// its big-endian builds decode them to other values.
var swappedSpans = map[DType][]span{
	Q1_0:  {{0, 2, 1}},
	Q2_0:  {{0, 2, 1}},
	Q4_0:  {{0, 2, 1}},
	Q4_1:  {{0, 2, 2}},
	Q5_0:  {{0, 2, 1}, {2, 4, 1}},
	Q5_1:  {{0, 2, 2}, {4, 4, 1}},
	Q8_0:  {{0, 2, 1}},
	Q8_1:  {{0, 2, 2}},
	Q2K:   {{80, 2, 2}},
	Q3K:   {{108, 2, 1}},
	Q4K:   {{0, 2, 2}},
	Q5K:   {{0, 2, 2}},
	Q6K:   {{208, 2, 1}},
	Q8K:   {{0, 4, 1}, {260, 2, 16}},
	IQ4NL: {{0, 2, 1}},
	IQ4XS: {{0, 2, 2}},
	TQ1_0: {{52, 2, 1}},
	TQ2_0: {{64, 2, 1}},
	MXFP4: {},
	NVFP4: {},
}

// CanSwap reports whether t has a big-endian form.
func CanSwap(t DType) bool {
	if t.Kind() == KindQuantized {
		_, ok := swappedSpans[t]
		return ok
	}
	return t.Kind() != KindUnknown
}

// SwapBytes turns whole big-endian blocks into little-endian ones, in place.
// It leaves alone a type that [CanSwap] refuses.
func SwapBytes(t DType, blocks []byte) {
	size := t.Block().Bytes
	switch t.Kind() {
	case KindQuantized:
		for _, s := range swappedSpans[t] {
			for rest := blocks; len(rest) >= size; rest = rest[size:] {
				swapNumbers(rest[s.offset:s.offset+s.width*s.count], s.width)
			}
		}
	case KindComplex:
		swapNumbers(blocks, size/2)
	default:
		swapNumbers(blocks, size)
	}
}

// swapNumbers does nothing for other widths than 2, 4 and 8: those types are made of single bytes.
func swapNumbers(b []byte, width int) {
	switch width {
	case 2:
		for ; len(b) >= 2; b = b[2:] {
			le.PutUint16(b, binary.BigEndian.Uint16(b))
		}
	case 4:
		for ; len(b) >= 4; b = b[4:] {
			le.PutUint32(b, binary.BigEndian.Uint32(b))
		}
	case 8:
		for ; len(b) >= 8; b = b[8:] {
			le.PutUint64(b, binary.BigEndian.Uint64(b))
		}
	}
}
