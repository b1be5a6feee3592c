package fusefs

import (
	"log"
	"strings"
	"testing"

	"ztfs/fs/internal/tree"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"
)

func TestPanicFailsOnlyItsRequest(t *testing.T) {
	var logged strings.Builder
	f := &filesystem{tree: tree.New(tree.Config{Log: log.New(&logged, "", 0)})}
	status := f.await(nil, 0, func() fuse.Status { panic("a bad tensor") }, nil)
	require.Equal(t, fuse.EIO, status)
	require.Contains(t, logged.String(), "a bad tensor")
}

// If Go copied the bytes, a truncation of their file would be SIGBUS.
func TestMappedReplyIsLeftToTheKernel(t *testing.T) {
	read, _ := reader(t, "w.bin", openDirect)
	require.IsType(t, uncopiedReply{}, read())
}
