package mmapio

import (
	"bytes"
	"errors"
)

// Equal reports whether two sources hold the same bytes. It stops at the first
// difference, and reads nothing of what is the same range of one file in both.
func Equal(a, b Source) (bool, error) {
	if a.Size() != b.Size() {
		return false, nil
	}
	step := min(a.Size(), 256<<10)
	buffer := make([]byte, 2*step)
	for off := int64(0); off < a.Size(); {
		inA, plainA := Locate(a, off)
		inB, plainB := Locate(b, off)
		if plainA && plainB && inA.File == inB.File && inA.Offset == inB.Offset {
			off += min(inA.Length, inB.Length)
			continue
		}
		n := min(step, a.Size()-off)
		x, y := buffer[:n], buffer[step:][:n]
		if err := errors.Join(ReadFull(a, x, off), ReadFull(b, y, off)); err != nil || !bytes.Equal(x, y) {
			return false, err
		}
		off += n
	}
	return true, nil
}
