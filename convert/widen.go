package convert

import "unsafe"

// numberLoaders reads the types that float32 cannot hold or that have no kernel.
var numberLoaders = map[DType]func([]byte) float64{
	Bool:    func(b []byte) float64 { return float64(min(b[0], 1)) },
	Int8:    func(b []byte) float64 { return float64(int8(b[0])) },
	Int16:   func(b []byte) float64 { return float64(int16(le.Uint16(b))) },
	Int32:   func(b []byte) float64 { return float64(int32(le.Uint32(b))) },
	Int64:   func(b []byte) float64 { return float64(int64(le.Uint64(b))) },
	Uint8:   func(b []byte) float64 { return float64(b[0]) },
	Uint16:  func(b []byte) float64 { return float64(le.Uint16(b)) },
	Uint32:  func(b []byte) float64 { return float64(le.Uint32(b)) },
	Uint64:  func(b []byte) float64 { return float64(le.Uint64(b)) },
	Float64: loadFloat64,
}

// Widen writes the values of the whole blocks in src to dst, as many as fit; a
// complex number takes two places. It returns false, whatever the slices hold,
// for a type whose values it cannot tell.
func Widen(t DType, dst []float64, src []byte) bool {
	switch t {
	case Complex64:
		t = Float32
	case Complex128:
		t = Float64
	}
	block := t.Block()
	if load, ok := numberLoaders[t]; ok {
		for i := range min(len(dst), len(src)/block.Bytes) {
			dst[i] = load(src[i*block.Bytes:])
		}
		return true
	}
	decode, ok := fastest[pair{t, Float32}]
	if !ok {
		return false
	}
	widen := fastest[pair{Float32, Float64}]
	buffer := floatBuffers.Get().(*floatBuffer)
	defer floatBuffers.Put(buffer)
	for len(src) >= block.Bytes && len(dst) > 0 {
		elements := min(len(src)/block.Bytes*block.Elements, batchElements)
		floats := src[:block.bytesOf(elements)]
		if t != Float32 {
			decode(buffer[:4*elements], floats)
			floats = buffer[:]
		}
		n := min(elements, len(dst))
		// Kernels write little-endian bytes, which is how every supported processor holds a float64.
		widen(unsafe.Slice((*byte)(unsafe.Pointer(&dst[0])), 8*n), floats[:4*n])
		dst, src = dst[n:], src[block.bytesOf(elements):]
	}
	if (t == Float6E2M3FN || t == Float6E3M2FN) && len(src) > 0 && len(dst) > 0 { // The last group need not fill its three bytes.
		var group [3]byte
		return Widen(t, dst[:min(len(dst), copy(group[:], src)*8/6)], group[:])
	}
	return true
}
