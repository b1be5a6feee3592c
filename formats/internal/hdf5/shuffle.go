package hdf5

// unshuffle takes the first bytes of all elements, then their second bytes, and so on. Any odd bytes follow as they are.
func unshuffle(dst, src []byte, width int) {
	count, done := len(src)/width, 0
	switch width {
	case 2:
		done = unshuffle2(dst, src, count)
	case 4:
		done = unshuffle4(dst, src, count)
	}
	for plane := 0; plane < width && done < count; plane++ {
		for i, b := range src[plane*count:][done:count] {
			dst[(done+i)*width+plane] = b
		}
	}
	copy(dst[count*width:], src[count*width:])
}

// spread gives each of four bytes a 16-bit lane.
func spread(bytes []byte) uint64 {
	x := uint64(le.Uint32(bytes))
	x = (x | x<<16) & 0x0000ffff0000ffff
	return (x | x<<8) & 0x00ff00ff00ff00ff
}

// unshuffle2 and unshuffle4 work in words, and return how many elements fill whole ones.
func unshuffle2(dst, src []byte, count int) (done int) {
	low, high := src[:count], src[count:][:count]
	for ; done+4 <= count; done += 4 {
		le.PutUint64(dst[2*done:2*done+8], spread(low[done:done+4])|spread(high[done:done+4])<<8)
	}
	return done
}

func unshuffle4(dst, src []byte, count int) (done int) {
	const evenBytes, evenPairs, lowHalf = 0x00ff00ff00ff00ff, 0x0000ffff0000ffff, 0xffffffff
	p0, p1, p2, p3 := src[:count], src[count:][:count], src[2*count:][:count], src[3*count:][:count]
	for ; done+8 <= count; done += 8 {
		a, b := exchange(le.Uint64(p0[done:done+8]), le.Uint64(p1[done:done+8]), 8, evenBytes)
		c, d := exchange(le.Uint64(p2[done:done+8]), le.Uint64(p3[done:done+8]), 8, evenBytes)
		a, c = exchange(a, c, 16, evenPairs) // elements 0 and 4, and 2 and 6
		b, d = exchange(b, d, 16, evenPairs) // 1 and 5, and 3 and 7
		a, b = exchange(a, b, 32, lowHalf)
		c, d = exchange(c, d, 32, lowHalf)
		out := dst[4*done : 4*done+32]
		le.PutUint64(out, a)
		le.PutUint64(out[8:], c)
		le.PutUint64(out[16:], b)
		le.PutUint64(out[24:], d)
	}
	return done
}

// exchange swaps the fields of b that mask selects with those of a that lie shift bits higher.
func exchange(a, b uint64, shift uint, mask uint64) (uint64, uint64) {
	difference := (a>>shift ^ b) & mask
	return a ^ difference<<shift, b ^ difference
}
