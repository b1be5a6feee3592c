package fusefs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/overlay"
	"ztfs/fs/internal/tree"
	"ztfs/mmapio"
)

// reader returns a function that answers one full-size request for name, without
// a mount. The tensor w is 4 MiB of bfloat16 in a file.
func reader(t testing.TB, name string, flags uint32) (read func() fuse.ReadResult, buffer []byte) {
	const size = 4 << 20
	path := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.WriteFile(path, make([]byte, 8+size), 0o600))
	file, err := mmapio.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	base := listing.New(model.New(model.Container{Tensors: []*model.Tensor{
		model.NewTensor("w", convert.BFloat16, []int64{size / 2}, mmapio.Slice(file, 8, size)),
	}}))
	files := tree.New(tree.Config{Steps: step.Start(base.Model, step.Env{}), Base: base, Area: overlay.NewArea(base, time.Time{}, nil)})
	node, err := files.Lookup(name)
	require.NoError(t, err)

	f := &filesystem{tree: files, inodes: newInodes(node)}
	in, buffer := &fuse.ReadIn{InHeader: fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, Flags: flags}, make([]byte, maxRequest)
	return func() fuse.ReadResult {
		result, _ := f.Read(nil, in, buffer)
		return result
	}, buffer
}

func TestRawReadIsNotCopied(t *testing.T) {
	read, buffer := reader(t, "w.bin", 0)
	data, _ := read().Bytes(buffer)
	require.Len(t, data, len(buffer))
	require.NotSame(t, &buffer[0], &data[0])
}

// go-fuse calls Done before the kernel has the bytes, unless the result has Slices.
func TestMappedReplyIsCheckedAfterItIsSent(t *testing.T) {
	read, _ := reader(t, "w.bin", 0)
	require.Implements(t, (*interface {
		Slices() ([][]byte, fuse.Status)
	})(nil), read())
}

func TestReadsDoNotAllocate(t *testing.T) {
	for _, name := range []string{"w.bin", ".as/float32/w.bin"} {
		read, _ := reader(t, name, 0)
		// The average is rounded down, which forgives the race detector for emptying pools now and then.
		require.Zero(t, testing.AllocsPerRun(200, func() { read().Done() }), name)
	}
}
