package vector

import "encoding/binary"

// Transpose copies a matrix of 32-bit words from src, so that its columns are the rows of dst.
// The strides are the bytes from one row to the next.
func Transpose(dst []byte, dstStride int, src []byte, srcStride, rows, columns int) {
	if rows > 0 && columns > 0 {
		fastest.transpose(dst[:(columns-1)*dstStride+4*rows:len(dst)], dstStride, src[:(rows-1)*srcStride+4*columns:len(src)], srcStride, rows, columns)
	}
}

func transpose(dst []byte, dstStride int, src []byte, srcStride, rows, columns int) {
	for column := range columns {
		out := dst[column*dstStride:]
		for row := range rows {
			*(*[4]byte)(out[4*row:]) = [4]byte(src[row*srcStride+4*column:])
		}
	}
}

// TransposeNibbles takes eight equal rows of 32-bit words. In each column, it exchanges
// nibble k of row i with nibble i of row k.
func TransposeNibbles(rows []byte) { fastest.transposeNibbles(rows, len(rows)/8, len(rows)/32) }

func transposeNibbles(rows []byte, stride, columns int) {
	for at := 0; at < 4*columns; at += 4 {
		var words [8]uint32
		for i := range words {
			words[i] = binary.LittleEndian.Uint32(rows[i*stride+at:])
		}
		// Each stage exchanges the corners of squares of twice the side.
		for stage, mask := range [...]uint32{0x0f0f0f0f, 0x00ff00ff, 0x0000ffff} {
			side := 1 << stage
			for i := 0; i < 8; i = (i + side + 1) &^ side {
				difference := (words[i]>>(4*side) ^ words[i+side]) & mask
				words[i] ^= difference << (4 * side)
				words[i+side] ^= difference
			}
		}
		for i, word := range words {
			binary.LittleEndian.PutUint32(rows[i*stride+at:], word)
		}
	}
}
