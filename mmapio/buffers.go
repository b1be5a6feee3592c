package mmapio

import (
	"math/bits"
	"sync"
)

// bufferPools holds free buffers by the logarithm of their capacity, up to 16 MiB.
var bufferPools [25]sync.Pool

// buffer is memory that is reused, so that decoding makes no work for the collector.
type buffer struct{ bytes []byte }

// newBuffer returns size bytes of any content. size is not 0.
func newBuffer(size int) *buffer {
	class := sizeClass(size)
	if class >= len(bufferPools) {
		return &buffer{make([]byte, size)}
	}
	if b, ok := bufferPools[class].Get().(*buffer); ok {
		b.bytes = b.bytes[:size]
		return b
	}
	return &buffer{make([]byte, size, 1<<class)}
}

func (b *buffer) free() {
	if class := sizeClass(cap(b.bytes)); class < len(bufferPools) {
		bufferPools[class].Put(b)
	}
}

func sizeClass(size int) int { return bits.Len(uint(size - 1)) }
