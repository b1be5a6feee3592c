//go:build !noasm

package literals

import "golang.org/x/sys/cpu"

func init() {
	if cpu.X86.HasBMI1 && cpu.X86.HasBMI2 {
		interleave = interleaveBMI
	}
}

// interleaveBMI does not check the bounds of dst, for which the caller has counted the rounds. There is at least one.
//
//go:noescape
func interleaveBMI(h *huffman, dst []byte, s *[4]stream, rounds int)
