package fusefs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	mountType  = "fuse." + typeName
	device     = "/dev/fuse"
	openDirect = unix.O_DIRECT
	// readAheadKiB lets the kernel have several requests in flight, and so use several cores.
	readAheadKiB = "1024"
	// dirtyPercent is our share of the kernel's dirty pages. With FUSE's usual 1, it keeps putting a copy to sleep.
	dirtyPercent = "10"
)

// Available says why this process cannot mount, and what to do about it.
func Available() error {
	switch err := unix.Access(device, unix.R_OK|unix.W_OK); {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("there is no " + device + "; run `modprobe fuse`, or start the container with " +
			"`--device /dev/fuse --cap-add SYS_ADMIN`. `ztfs cat`, `extract` and `convert` work without it")
	case err != nil:
		return fmt.Errorf("%s cannot be opened (%w); as root, run `chmod 666 %[1]s`, which is its usual mode", device, err)
	case os.Geteuid() == 0:
		return nil
	}
	_, err := fusermount()
	return err
}

func fusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is missing, and only root can mount without it; install the fuse3 package")
}

func explainMountError(dir string, options Options, err error) error {
	remedy := "the folder must be yours to write, and fusermount3 must be setuid root"
	if os.Geteuid() == 0 {
		remedy = "in a container, start it with `--device /dev/fuse --cap-add SYS_ADMIN`"
	} else if options.AllowOther {
		remedy = "--allow-other needs the line user_allow_other in /etc/fuse.conf, and " + remedy
	}
	return fmt.Errorf("mounting on %s: %s; %s", dir, strings.TrimSpace(err.Error()), remedy)
}

func unmount(dir string, lazily bool) error {
	flags, option := 0, "-u"
	if lazily {
		flags, option = unix.MNT_DETACH, "-uz"
	}
	if os.Geteuid() == 0 {
		return unix.Unmount(dir, flags)
	}
	helper, err := fusermount()
	if err != nil {
		return err
	}
	command := exec.Command(helper, option, dir)
	command.Env = []string{"LC_ALL=C"}
	switch said, err := command.CombinedOutput(); {
	case bytes.Contains(said, []byte("resource busy")), bytes.Contains(said, []byte("Resource busy")):
		return syscall.EBUSY
	case err != nil:
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(said), err)
	}
	return nil
}

// tune does what helps but may fail.
func tune(mountDevice string) {
	for name, value := range map[string]string{"read_ahead_kb": readAheadKiB, "max_ratio": dirtyPercent} {
		_ = os.WriteFile(filepath.Join("/sys/class/bdi", mountDevice, name), []byte(value), 0) // Only root may.
	}
	// go-fuse leaves the device open across exec, and a child that inherits it keeps a dead mount hanging.
	descriptors, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range descriptors {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == device {
			fd, _ := strconv.Atoi(entry.Name())
			unix.CloseOnExec(fd)
		}
	}
}
