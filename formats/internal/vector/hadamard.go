package vector

// Hadamard multiplies each group of x by the regular Hadamard matrix of that size, which is
// a power of 4, scaled to be its own inverse. It is a Kronecker power of the matrix for 4.
func Hadamard(x []float32, group int) { fastest.hadamard(x[:len(x)/group*group], group) }

func hadamard(x []float32, group int) {
	for stride := 1; stride < group; stride *= 4 {
		for start := 0; start < len(x); start += 4 * stride {
			for i := start; i < start+stride; i++ {
				a, b, c, d := x[i], x[i+stride], x[i+2*stride], x[i+3*stride]
				half := float32(((a + c) + (b + d)) * 0.5)
				x[i], x[i+stride], x[i+2*stride], x[i+3*stride] = half-d, half-c, half-b, half-a
			}
		}
	}
}
