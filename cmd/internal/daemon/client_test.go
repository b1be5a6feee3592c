package daemon

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/fs"
)

func TestDialFindsTheDaemonByItsDevice(t *testing.T) {
	state, err := os.MkdirTemp("", "ztfs-state-") //nolint:usetesting // A socket's path must be short.
	require.NoError(t, err)
	defer os.RemoveAll(state)
	t.Setenv(stateVariable, state)
	dir, err := ownStateDir()
	require.NoError(t, err)
	serve := func(device string) net.Listener {
		listener, err := listen(dir, device)
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		go accept(listener, func() Info { return Info{File: "served by " + device} }, nil, nil)
		return listener
	}
	serve("0:1")
	serve("0:2")
	dead := serve("0:3").(*net.UnixListener)
	dead.SetUnlinkOnClose(false)
	require.NoError(t, dead.Close())

	for _, device := range []string{"0:1", "0:2"} {
		client := Dial(&fs.MountEntry{Dir: "/renamed", Device: device, Owner: os.Geteuid()})
		require.NotNil(t, client)
		require.Equal(t, "served by "+device, client.File)
		require.NoError(t, client.Close())
	}
	require.Nil(t, Dial(&fs.MountEntry{Dir: "/mnt", Device: "0:3", Owner: os.Geteuid()}), "the folder's other daemons will not do")
	require.NoFileExists(t, dead.Addr().String())
}
