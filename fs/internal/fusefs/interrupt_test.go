package fusefs

import (
	"log"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
)

// reading is a filesystem that answers every read with the result of a function.
type reading struct {
	fuse.RawFileSystem
	read func() fuse.ReadResult
}

func (r reading) Read(<-chan struct{}, *fuse.ReadIn, []byte) (fuse.ReadResult, fuse.Status) {
	return r.read(), fuse.OK
}

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	var logged strings.Builder
	f := &interruptible{RawFileSystem: reading{read: func() fuse.ReadResult { panic("a bad tensor") }}, log: log.New(&logged, "", 0)}
	_, status := f.Read(nil, &fuse.ReadIn{Size: 1}, make([]byte, 1))
	require.Equal(t, fuse.EIO, status)
	require.Contains(t, logged.String(), "a bad tensor")
}

// If Go copied the bytes, a truncation of their file would be SIGBUS.
func TestMappedReplyIsLeftToTheKernel(t *testing.T) {
	read, buffer := reader(t, "w.bin")
	mapped := read()
	f := &interruptible{RawFileSystem: reading{read: func() fuse.ReadResult { return mapped }}}
	result, status := f.Read(nil, &fuse.ReadIn{Size: maxRequest}, buffer)
	require.Equal(t, fuse.OK, status)
	require.True(t, result == mapped)
}
