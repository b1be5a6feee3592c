package mmapio

import "encoding/binary"

// scatter copies the box whose first run is at src[from].
func scatter(dst, src []byte, from int64, box []axis, run int64) {
	a := box[0]
	if len(box) == 2 && a.stride == run && box[1].pitch == run && (run == 2 || run == 4) {
		rows := transpose(dst, src, from, a, box[1], run)
		if a.count -= rows; a.count == 0 {
			return
		}
		dst, from = dst[rows*a.pitch:], from+rows*run
	}
	end := a.count * a.pitch
	switch {
	case len(box) > 1:
		for to := int64(0); to < end; to, from = to+a.pitch, from+a.stride {
			scatter(dst[to:], src, from, box[1:], run)
		}
	case run == 1:
		for to := int64(0); to < end; to, from = to+a.pitch, from+a.stride {
			dst[to] = src[from]
		}
	case run == 2:
		for to := int64(0); to < end; to, from = to+a.pitch, from+a.stride {
			*(*[2]byte)(dst[to:]) = [2]byte(src[from:])
		}
	case run == 4:
		for to := int64(0); to < end; to, from = to+a.pitch, from+a.stride {
			*(*[4]byte)(dst[to:]) = [4]byte(src[from:])
		}
	case run == 8:
		for to := int64(0); to < end; to, from = to+a.pitch, from+a.stride {
			*(*[8]byte)(dst[to:]) = [8]byte(src[from:])
		}
	default:
		for to := int64(0); to < end; to, from = to+a.pitch, from+a.stride {
			copy(dst[to:to+run], src[from:])
		}
	}
}

// transpose copies a matrix of 2- or 4-byte elements in squares whose sides are one
// 64-bit word. It returns how many rows it did, which leaves fewer than a square has.
func transpose(dst, src []byte, from int64, rows, columns axis, run int64) int64 {
	const halves, quarters = 0x00000000ffffffff, 0x0000ffff0000ffff
	le, side, stride, pitch := binary.LittleEndian, 8/run, columns.stride, rows.pitch
	rows.count -= rows.count % side
	width := columns.count / side * 8
	for row := int64(0); row < rows.count; row += side {
		out, at := dst[row*pitch:], from+row*run
		if run == 4 {
			for to := int64(0); to < width; to, at = to+8, at+2*stride {
				a, b := swapBits(le.Uint64(src[at:at+8]), le.Uint64(src[at+stride:at+stride+8]), 32, halves)
				le.PutUint64(out[to:to+8], a)
				le.PutUint64(out[to+pitch:to+pitch+8], b)
			}
		} else {
			for to := int64(0); to < width; to, at = to+8, at+4*stride {
				a, b := swapBits(le.Uint64(src[at:at+8]), le.Uint64(src[at+stride:at+stride+8]), 16, quarters)
				c, d := swapBits(le.Uint64(src[at+2*stride:at+2*stride+8]), le.Uint64(src[at+3*stride:at+3*stride+8]), 16, quarters)
				a, c = swapBits(a, c, 32, halves)
				b, d = swapBits(b, d, 32, halves)
				le.PutUint64(out[to:to+8], a)
				le.PutUint64(out[to+pitch:to+pitch+8], b)
				le.PutUint64(out[to+2*pitch:to+2*pitch+8], c)
				le.PutUint64(out[to+3*pitch:to+3*pitch+8], d)
			}
		}
		for to := width; to < columns.count*run; to, at = to+run, at+stride {
			for i := range side {
				copy(out[to+i*pitch:][:run], src[at+i*run:])
			}
		}
	}
	return rows.count
}

// swapBits exchanges the fields of b that mask selects with those of a that lie shift bits higher.
func swapBits(a, b uint64, shift uint, mask uint64) (uint64, uint64) {
	difference := (a>>shift ^ b) & mask
	return a ^ difference<<shift, b ^ difference
}
