//go:build !noasm

package planes

import "golang.org/x/sys/cpu"

// join16Vectors joins the values that fill whole vectors, and returns their count.
func join16Vectors(values, exponents, fractions []byte) int {
	if !cpu.X86.HasAVX2 {
		return 0
	}
	count := len(exponents) &^ 15
	join16AVX2(values[:2*count], exponents[:count], fractions[:count])
	return count
}

//go:noescape
func join16AVX2(values, exponents, fractions []byte)
