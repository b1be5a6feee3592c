package convert

import "math"

// The types for models that were trained to two or three values. These quantizers give the bytes of
// ggml's reference ones, which keep such weights exactly. The unpackers give the layout of each block.

// quantizeQ1_0 keeps the signs, and the mean magnitude.
func quantizeQ1_0(block, x []byte) {
	var sum float32
	for i := range block[2:] {
		var signs byte
		for bit := range 8 {
			v := loadFloat32(x[4*(8*i+bit):])
			sum += abs(v)
			if v >= 0 {
				signs |= 1 << bit
			}
		}
		block[2+i] = signs
	}
	storeHalf(block, sum/128)
}

func quantizeQ2_0(block, x []byte) {
	var trits [64]byte
	storeHalf(block, roundToTrits(trits[:], x))
	for i := range block[2:] {
		block[2+i] = trits[4*i] | trits[4*i+1]<<2 | trits[4*i+2]<<4 | trits[4*i+3]<<6
	}
}

func quantizeTQ1_0(block, x []byte) {
	var trits [256]byte
	storeHalf(block[52:], roundToTrits(trits[:], x))
	storeTrits(block[:32], trits[:160])
	storeTrits(block[32:48], trits[160:240])
	storeTrits(block[48:52], trits[240:])
}

func quantizeTQ2_0(block, x []byte) {
	var trits [256]byte
	storeHalf(block[64:], roundToTrits(trits[:], x))
	interleave(block[:32], trits[:], 0, 2)
	interleave(block[32:64], trits[128:], 0, 2)
}

// roundToTrits gives each value 0, 1 or 2, for -1, 0 or 1 times the largest magnitude, which it returns.
func roundToTrits(trits, x []byte) (largest float32) {
	var magnitude uint32
	for i := range trits {
		magnitude = max(magnitude, le.Uint32(x[4*i:])&^sign32)
	}
	largest = math.Float32frombits(magnitude)
	perLargest := inverse(largest)
	for i := range trits {
		v := float64(mul(loadFloat32(x[4*i:]), perLargest))
		trits[i] = byte(int32(v+math.Copysign(0.5, v)) + 1)
	}
	return largest
}

// storeTrits makes each byte a fraction in base 3, whose digits lie len(dst) apart in trits.
func storeTrits(dst, trits []byte) {
	for i := range dst {
		number := 0
		for at, worth := i, 81; at < len(trits); at, worth = at+len(dst), worth/3 {
			number += worth * int(trits[at])
		}
		dst[i] = byte((number*256 + 242) / 243)
	}
}
