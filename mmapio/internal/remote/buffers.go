package remote

import (
	"math/bits"
	"slices"
)

// roomFor returns the capacity of a buffer of the given size. A power of two suits many sizes.
func roomFor(size int64) int64 { return 1 << bits.Len64(uint64(size-1)) }

// spares are buffers to use again, since fresh memory costs more than the copy from a socket
// does. Unlike a [sync.Pool], they stay within a limit.
type spares struct {
	all         [][]byte // the oldest first
	room, limit int64
}

func (s *spares) take(size int64) []byte {
	for i, p := range slices.Backward(s.all) {
		if int64(cap(p)) == roomFor(size) {
			s.remove(i)
			return p[:size]
		}
	}
	return make([]byte, size, roomFor(size))
}

func (s *spares) put(p []byte) {
	s.all, s.room = append(s.all, p), s.room+int64(cap(p))
	for s.room > s.limit {
		s.remove(0)
	}
}

func (s *spares) remove(i int) {
	s.room -= int64(cap(s.all[i]))
	s.all = slices.Delete(s.all, i, i+1)
}
