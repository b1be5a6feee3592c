package tree

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyFilesThatNoWriteCanReachAreFixed(t *testing.T) {
	for access, inRoot := range map[Access]bool{ReadOnly: true, Staged: true, ReadWrite: false} {
		u := newUser(t, access, text("w", "old"))
		require.Equal(t, inRoot, u.lookup("w.bin").Fixed() != nil, access)
		require.NotNil(t, u.lookup(".dense/w.bin").Fixed(), access)
		require.Nil(t, u.lookup("__files__").Fixed(), access)
	}
	u := newUser(t, Staged, text("w", "old"))
	u.write(".staging/w.bin", "new")
	require.Nil(t, u.lookup("w.bin").Fixed())
	require.Nil(t, u.lookup(".staging/w.bin").Fixed())
}

func TestReadOnlyMirrorGetsANewKeyWithEachWrite(t *testing.T) {
	u := newUser(t, Staged, text("w", "old"))
	require.Equal(t, syscall.EROFS, u.lookup("w.bin").Open(true))
	u.write(".staging/w.bin", "new")
	mirror, staged := u.lookup("w.bin"), u.lookup(".staging/w.bin")
	require.Equal(t, staged.Attr().Number, mirror.Attr().Number)
	require.True(t, mirror.Attr().Volatile)

	u.write(".staging/w.bin", "two")
	require.NotEqual(t, mirror.Key, u.lookup("w.bin").Key)
	require.Equal(t, staged.Key, u.lookup(".staging/w.bin").Key)
}

func TestListingAndLookupAgreeOnNumbers(t *testing.T) {
	u := newUser(t, ReadWrite, text("v", "old"), text("w", "old"))
	moved := u.lookup("v.bin").Attr().Number
	require.NoError(t, u.Rename("v.bin", "x.bin"))
	require.NoError(t, u.Mkdir("folder"))
	require.Equal(t, moved, u.lookup("x.bin").Attr().Number)

	var untouched []string
	for _, name := range u.list(".") {
		if number, ok := u.UntouchedNumber(name); ok {
			require.Equal(t, u.lookup(name).Attr().Number, number, name)
			untouched = append(untouched, name)
		}
	}
	require.Equal(t, []string{"__metadata__.json", "v.json", "w.bin", "w.json"}, untouched)
}

func TestFileSaysWhatToAskFor(t *testing.T) {
	u := newUser(t, ReadOnly, text("w", "old"))
	for name, advice := range map[string]string{"w": "ask for w.bin or w.json", "/__files__/": "is a folder", "v.bin": "`ztfs ls`"} {
		_, err := u.File(name)
		require.ErrorContains(t, err, advice)
	}
	_, err := u.Lookup(".staging")
	require.ErrorIs(t, err, fs.ErrNotExist)
}
