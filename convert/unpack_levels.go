package convert

import "math"

// The block types whose nibbles choose a level. Above each unpacker is its
// block, with the sizes of the fields in bytes.

// iq4_nl: scale 2, nibbles 16.
func unpackIQ4NL(groups []group, block []byte) {
	lookUpNibbles(groups, block[2:], &iq4Levels, loadHalf(block))
}

// iq4_xs: scale 2, high bits of eight 6-bit scales 2, their low bits 4, nibbles 128.
func unpackIQ4XS(groups []group, block []byte) {
	scale, high, low := loadHalf(block), le.Uint16(block[2:]), le.Uint32(block[4:])
	for i := range 8 {
		factor := byte(low>>(4*i)&15) | byte(high>>(2*i)&3)<<4
		lookUpNibbles(groups[2*i:], block[8+16*i:], &iq4Levels, scale*codeValues[factor-32])
	}
}

// mxfp4: exponent 1, nibbles 16.
func unpackMXFP4(groups []group, block []byte) {
	lookUpNibbles(groups, block[1:], &fp4Levels, mxfp4Scales[block[0]])
}

func lookUpNibbles(groups []group, nibbles []byte, levels *[16]int8, scale float32) {
	low, high := &groups[0], &groups[1]
	low.scale, low.bias, high.scale, high.bias = scale, 0, scale, 0
	for j, both := range (*[16]byte)(nibbles) {
		low.codes[j], high.codes[j] = byte(levels[both&15]), byte(levels[both>>4])
	}
}

// nvfp4: group scales 4, nibbles 32. Byte j of a group has elements j and j+8.
func unpackNVFP4(groups []group, block []byte) {
	for i := range groups {
		g := &groups[i]
		g.scale, g.bias = nvfp4Scales[block[i]], 0
		for j, both := range (*[8]byte)(block[4+8*i:]) {
			g.codes[j], g.codes[j+8] = byte(fp4Levels[both&15]), byte(fp4Levels[both>>4])
		}
	}
}

// These scales are halved, as fp4Levels are doubled. ggml gives neither a NaN.
var mxfp4Scales, nvfp4Scales = func() (mx, nv [256]float32) {
	for code := range 256 {
		mx[code] = float32(math.Ldexp(0.5, code-127))
		nv[code] = finiteValue(uint32(code&0x7f), e4m3fn.mantissaBits, e4m3fn.bias) / 2
	}
	nv[0x7f] = 0
	return mx, nv
}()
