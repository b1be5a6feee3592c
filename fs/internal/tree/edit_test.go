package tree

import (
	"io/fs"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/overlay"
	"ztfs/fs/internal/staging"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// user works on a tree as the kernel does for a program.
type user struct {
	*Tree
	t *testing.T
}

func newUser(t *testing.T, access Access, tensors ...*model.Tensor) user {
	return userOfContainer(t, access, model.New(model.Container{Tensors: tensors, Files: []model.File{{Name: "config.json", Data: mmapio.Bytes([]byte("{}"))}}}))
}

func userOfContainer(t *testing.T, access Access, c *model.Model) user {
	base, now, file := listing.New(c), time.Now(), filepath.Join(t.TempDir(), "model")
	area := overlay.NewArea(base, now, func() (*staging.Folder, error) { return staging.Claim(disk.Disk{}, file, "", staging.Manifest{}) })
	t.Cleanup(func() { require.NoError(t, area.Close()) })
	return user{New(Config{Steps: step.Start(c, step.Env{}), Base: base, Area: area, Access: access, ModTime: now, SpaceDir: t.TempDir()}), t}
}

func (u user) lookup(name string) *Node {
	u.t.Helper()
	node, err := u.Lookup(name)
	require.NoError(u.t, err, name)
	return &node
}

func (u user) list(name string) []string {
	names, err := u.List(name)
	require.NoError(u.t, err)
	return names
}

func (u user) read(name string) string {
	u.t.Helper()
	node := u.lookup(name)
	require.NoError(u.t, node.Open(false), name)
	defer node.Close()
	return string(modeltest.Bytes(u.t, node.Data))
}

func (u user) write(name, data string) {
	u.t.Helper()
	if _, err := u.Lookup(name); err != nil {
		require.NoError(u.t, u.Create(name))
	}
	node := u.lookup(name)
	require.NoError(u.t, node.Open(true))
	defer node.Close()
	require.NoError(u.t, node.Truncate(0))
	require.NoError(u.t, node.Write([]byte(data), 0))
	require.NoError(u.t, node.Acknowledge())
}

func TestAccessSaysWhereWritesGo(t *testing.T) {
	for access, want := range map[Access]map[string]error{
		ReadOnly:  {"x": syscall.EROFS, ".staging/x": syscall.EROFS},
		Staged:    {"x": syscall.EROFS, ".staging/x": nil, ".staging/.npy": syscall.EPERM, ".staging/.staging": syscall.EPERM},
		ReadWrite: {"x": nil, ".staging/y": nil, ".npy/x": syscall.EROFS, "no/x": syscall.ENOENT, "__files__": syscall.EISDIR},
	} {
		u := newUser(t, access)
		for name, err := range want {
			require.Equal(t, err, u.Create(name), "%s in %s", name, access)
		}
	}
}

func TestStagingListsChangesAndTakesThemBack(t *testing.T) {
	u := newUser(t, Staged, text("w", "old"))
	_, err := u.Lookup(".staging/w.bin")
	require.ErrorIs(t, err, fs.ErrNotExist)

	u.write(".staging/w.bin", "new")
	u.write(".staging/__files__/config.json", "[]")
	require.Equal(t, []string{"__files__", "w.bin"}, u.list(".staging"))
	require.Equal(t, "new", u.read("w.bin"))

	require.NoError(t, u.Rename(".staging/w.bin", ".staging/v.bin"))
	require.Equal(t, []string{"old", "new"}, []string{u.read("w.bin"), u.read("v.bin")})
	require.NoError(t, u.Remove(".staging/__files__/config.json"))
	require.Equal(t, "{}", u.read("__files__/config.json"))
	require.Equal(t, []string{"v.bin"}, u.list(".staging"))
}

func TestMovingAFileOntoItsMirrorLeavesItAlone(t *testing.T) {
	u := newUser(t, ReadWrite, text("w", "old"))
	require.NoError(t, u.Rename("w.bin", ".staging/w.bin"))
	require.Equal(t, syscall.EINVAL, u.Rename("__files__", ".staging/__files__"))
	require.Equal(t, syscall.EXDEV, u.Rename("w.bin", ".staging/v.bin"))
	require.Equal(t, "old", u.read("w.bin"))
	require.Zero(t, u.Area.Version())
}
