package literals

import (
	"math/bits"
	"slices"
)

// The exponents of weights have codes of two or three bits. huff0 decodes one symbol
// for each look at its table; this decodes all that fit in the bits that it looks at.
const (
	// The larger table pays only for a block this long, with codes this short.
	leastWideBlock, longestMeanCode = 16 << 10, 4

	tableBits  = 11 // the longest code in zstd
	maxSymbols = 6  // of an entry
	// A round is the looks that one load of 56 bits allows. The last stores a whole word.
	looksPerRound = 5
	roundBytes    = (looksPerRound-1)*maxSymbols + 8

	// A damaged stream runs past its start. Its offset is masked, and the input has room for a word at the highest.
	offsetMask = 2*maxBlockBytes - 1
)

// An entry has its symbols in the low bytes, then a byte for the bits that they take, and one for their count.
type entry uint64

const (
	bitsShift, countShift = 8 * maxSymbols, 56
	symbolMask            = 1<<bitsShift - 1
)

// huffman decodes the four streams of a block, which is in input.
type huffman struct {
	table [1 << tableBits]entry
	// tails[1<<k:][:1<<k] is the table for k bits, with room for one more symbol in front.
	tails   [1 << tableBits]entry
	lengths [256]uint8
	input   [offsetMask + 8]byte
}

// A code stands for the one symbol of first.
type code struct {
	first         entry
	length, value int
}

// codes appends them as zstd numbers them: from the longest to the shortest, and by symbol within one length.
func (h *huffman) codes(codes []code) []code {
	for symbol, length := range h.lengths {
		if length > 0 {
			codes = append(codes, code{first: 1<<countShift | entry(length)<<bitsShift | entry(symbol), length: int(length)})
		}
	}
	slices.SortStableFunc(codes, func(a, b code) int { return b.length - a.length })
	next := 0
	for i, c := range codes {
		codes[i].value = next >> (tableBits - c.length)
		next += 1 << (tableBits - c.length)
	}
	return codes
}

// buildTable makes the table for each count of bits from those for fewer.
func (h *huffman) buildTable() {
	codes := h.codes(make([]code, 0, len(h.lengths)))
	shortest := codes[len(codes)-1].length
	for k := 1; k <= tableBits-shortest; k++ {
		tails := h.tails[1<<k:][:1<<k]
		clear(tails)
		h.fill(tails, k, codes)
		for i, e := range tails {
			if e>>countShift == maxSymbols {
				e -= 1<<countShift + entry(h.lengths[byte(e>>(bitsShift-8))])<<bitsShift
			}
			tails[i] = e&^symbolMask | e<<8&symbolMask
		}
	}
	h.fill(h.table[:], tableBits, codes)
}

// fill sets those entries of the table for k bits that start with a whole code.
func (h *huffman) fill(table []entry, k int, codes []code) {
	for _, c := range codes {
		if rest := k - c.length; rest >= 0 {
			entries := table[c.value<<rest:][:1<<rest]
			for i, tail := range h.tails[1<<rest:][:len(entries)] {
				entries[i] = c.first + tail
			}
		}
	}
}

// A stream is read backwards, from the bit below position down to first.
type stream struct {
	position, first int
	out, end        int
}

// decodeStreams decodes input[from:to] to dst, and reports whether it is sound.
func (h *huffman) decodeStreams(dst []byte, from, to int) bool {
	const jumpTableBytes = 6
	size := len(dst)
	var streams [4]stream
	start, share := from+jumpTableBytes, (size+3)/4
	for i := range streams {
		end := to
		if i < 3 {
			end = start + int(le.Uint16(h.input[from+2*i:]))
		}
		if end <= start || end > to || h.input[end-1] == 0 {
			return false
		}
		// The highest set bit marks the start.
		streams[i] = stream{8*(end-1) + bits.Len8(h.input[end-1]) - 1, 8 * start, i * share, min((i+1)*share, size)}
		start = end
	}
	h.buildTable()
	for {
		room := size
		for _, s := range streams {
			room = min(room, s.end-s.out)
		}
		if room < roundBytes {
			break
		}
		interleave(h, dst, &streams, room/roundBytes)
	}
	for _, s := range streams {
		if !h.finish(dst, s) {
			return false
		}
	}
	return true
}

// load returns at least 56 bits from position down, above a set bit that counts those shifted out.
func (h *huffman) load(position int) uint64 {
	at := (position>>3 - 7) & offsetMask
	return le.Uint64(h.input[at:at+8])<<(8-position&7) | 1
}

func (h *huffman) look(dst []byte, window uint64, out int) (uint64, int) {
	e := h.table[window>>(64-tableBits)]
	le.PutUint64(dst[out:out+8], uint64(e))
	return window << (e >> bitsShift & 63), out + int(e>>countShift)
}

// interleave works on all streams at once, since each look must wait for the one before it in its stream.
var interleave = interleavePortable

func interleavePortable(h *huffman, dst []byte, s *[4]stream, rounds int) {
	out0, out1, out2, out3 := s[0].out, s[1].out, s[2].out, s[3].out
	for range rounds {
		w0, w1, w2, w3 := h.load(s[0].position), h.load(s[1].position), h.load(s[2].position), h.load(s[3].position)
		for range looksPerRound {
			w0, out0 = h.look(dst, w0, out0)
			w1, out1 = h.look(dst, w1, out1)
			w2, out2 = h.look(dst, w2, out2)
			w3, out3 = h.look(dst, w3, out3)
		}
		s[0].position -= bits.TrailingZeros64(w0)
		s[1].position -= bits.TrailingZeros64(w1)
		s[2].position -= bits.TrailingZeros64(w2)
		s[3].position -= bits.TrailingZeros64(w3)
	}
	s[0].out, s[1].out, s[2].out, s[3].out = out0, out1, out2, out3
}

// finish decodes the rest of one stream, and reports whether that takes exactly its bits.
func (h *huffman) finish(dst []byte, s stream) bool {
	for s.end-s.out >= 8 {
		var window uint64
		window, s.out = h.look(dst, h.load(s.position), s.out)
		s.position -= bits.TrailingZeros64(window)
	}
	for ; s.out < s.end; s.out++ {
		symbol := byte(h.table[h.load(s.position)>>(64-tableBits)])
		dst[s.out], s.position = symbol, s.position-int(h.lengths[symbol])
	}
	return s.position == s.first
}
