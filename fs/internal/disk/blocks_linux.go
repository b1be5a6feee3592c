package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

func insertRange(file *os.File, size int64) error {
	return os.NewSyscallError("inserting blocks", unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_INSERT_RANGE, 0, size))
}

func collapseRange(file *os.File, r Range) error {
	err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_COLLAPSE_RANGE, r.Start, r.End-r.Start)
	return os.NewSyscallError("removing blocks", err)
}

// CheckInsert says why [File.Insert] of size bytes would fail for a file in dir. It tries it on one that has no name.
func CheckInsert(dir string, size int64) error {
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(1); err != nil {
		return err
	}
	return insertRange(file, size)
}

func mayShareBlocks(file *os.File) bool {
	var stat unix.Statfs_t
	err := unix.Fstatfs(int(file.Fd()), &stat)
	return err != nil || stat.Type != unix.EXT4_SUPER_MAGIC && stat.Type != unix.TMPFS_MAGIC
}
