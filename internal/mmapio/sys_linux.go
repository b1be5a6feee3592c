package mmapio

import (
	"os"

	"golang.org/x/sys/unix"
)

// copyRange copies as much of extent to off in dst as the kernel will. A failure
// needs no report: the caller falls back on read and write, which meet it again.
func copyRange(dst *os.File, off int64, extent Extent) int64 {
	n, _ := unix.CopyFileRange(extent.File.fd, &extent.Offset, int(dst.Fd()), &off, int(extent.Length), 0)
	return int64(max(n, 0))
}

func startWriteback(file *os.File, off, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), off, length, unix.SYNC_FILE_RANGE_WRITE) // The final sync reports errors.
}
