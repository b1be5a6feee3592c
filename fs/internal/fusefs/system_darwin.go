package fusefs

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	mountType  = "macfuse"
	openDirect = 0
)

// Available says why this process cannot mount, and what to do about it.
func Available() error {
	if _, err := os.Stat("/Library/Filesystems/macfuse.fs"); err != nil {
		return errors.New("macFUSE is not installed; `ztfs cat`, `extract` and `convert` work without it")
	}
	return nil
}

func explainMountError(dir string, _ Options, err error) error {
	return fmt.Errorf("mounting on %s: %w; check that macFUSE's kernel extension is allowed", dir, err)
}

func unmount(dir string, forcibly bool) error {
	if forcibly {
		return unix.Unmount(dir, unix.MNT_FORCE)
	}
	return unix.Unmount(dir, 0)
}

func tune(string) {}
