package fusefs

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"ztfs/mmapio"
)

// probePassthrough offers the kernel no file at all. It looks at the descriptor only if all else is in order.
func probePassthrough(server *fuse.Server) error {
	if server.KernelSettings().Flags64()&fuse.CAP_PASSTHROUGH == 0 {
		return errors.New("this kernel has no FUSE passthrough, which came with Linux 6.9")
	}
	if _, errno := server.RegisterBackingFd(&fuse.BackingMap{Fd: -1}); errno != unix.EBADF {
		return errors.New("FUSE passthrough needs root (CAP_SYS_ADMIN)")
	}
	return nil
}

func registerBacking(server *fuse.Server, file *os.File) (int32, error) {
	id, errno := server.RegisterBackingFd(&fuse.BackingMap{Fd: int32(file.Fd())})
	if errno != 0 {
		return 0, errno
	}
	return id, nil
}

func unregisterBacking(server *fuse.Server, id int32) { _ = server.UnregisterBackingFd(id) } // It fails only after the unmount.

// stackDepth is one more than that of any backing file. The kernel allows 2, which leaves no
// room for an overlayfs above the mount, so it is only for a source in a container's overlayfs.
func stackDepth(options Options) int {
	onOverlay := func(file *mmapio.File) bool {
		var disk unix.Statfs_t
		return unix.Statfs(file.Path(), &disk) == nil && disk.Type == unix.OVERLAYFS_SUPER_MAGIC
	}
	if !options.NoPassthrough && os.Geteuid() == 0 && slices.ContainsFunc(options.Sources, onOverlay) {
		return 2
	}
	return 1
}

// openMemory makes a tmpfs, because a memfd gets huge pages only if the whole system is set up for that.
func openMemory() (*os.File, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	_ = unix.FsconfigSetString(config, "huge", "within_size") // A kernel without huge pages is only slower.
	if err := errors.Join(unix.FsconfigSetString(config, "size", "0"), unix.FsconfigCreate(config)); err != nil {
		return nil, err
	}
	root, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(root), "tmpfs"), nil
}

// createIn makes a file without a name.
func createIn(dir *os.File) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir.Name()), nil
}

func populate(mapping []byte) error { return unix.Madvise(mapping, unix.MADV_POPULATE_WRITE) }

// machineMemory takes a container for the machine.
func machineMemory() int64 {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // It cannot fail.
	total := int64(system.Totalram) * int64(system.Unit)
	text, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return min(total, limit)
	}
	return total
}
