package vector

import "math"

// Largest raises dst[i] to the largest magnitude in the i-th run of x. A NaN counts as larger than an infinity.
func Largest(dst, x []float32, run int) {
	if len(x) > 0 {
		fastest.largest(dst[:(len(x)-1)/run+1:len(dst)], x, run)
	}
}

func largest(dst, x []float32, run int) {
	for i := 0; len(x) > 0; i++ {
		part, most := x[:min(run, len(x))], math.Float32bits(dst[i])
		for _, value := range part {
			most = max(most, math.Float32bits(value)&^(1<<31))
		}
		dst[i], x = math.Float32frombits(most), x[len(part):]
	}
}

// PackE2M1 rounds an even number of values, none a NaN, to FP4 with ties to even.
// The first of a pair is its low nibble.
func PackE2M1(dst []byte, x []float32) { fastest.packE2M1(dst[:len(x)/2:len(dst)], x) }

func packE2M1(dst []byte, x []float32) {
	for i := range dst {
		dst[i] = e2m1Code(x[2*i]) | e2m1Code(x[2*i+1])<<4
	}
}

// e2m1Code uses that the values lie 0.5 apart up to 2, then 1 apart up to 4, and then 2 apart.
func e2m1Code(x float32) byte {
	a := min(math.Abs(float64(x)), 6)
	code := min(math.RoundToEven(2*a), math.RoundToEven(a)+2, math.RoundToEven(a/2)+4)
	return byte(code) | byte(math.Float32bits(x)>>28&8)
}
