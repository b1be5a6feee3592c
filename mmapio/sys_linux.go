package mmapio

import (
	"os"

	"golang.org/x/sys/unix"
)

// copyRange copies as much of extent to off in dst as the kernel will. A failure
// needs no report: the caller falls back on read and write, which meet it again.
func copyRange(dst *os.File, off int64, extent Extent) int64 {
	src, done, err := extent.File.held()
	if err != nil {
		return 0
	}
	defer done()
	n, _ := unix.CopyFileRange(src.fd, &extent.Offset, int(dst.Fd()), &off, int(extent.Length), 0)
	return int64(max(n, 0))
}

func startWriteback(file *os.File, off, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), off, length, unix.SYNC_FILE_RANGE_WRITE) // The final sync reports errors.
}

// onlyCopies reports whether copy_file_range is known to do nothing but copy into
// file. It does that in small pieces, and takes twice as long as read and write.
func onlyCopies(file *os.File) bool {
	var disk unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &disk) == nil && (disk.Type == unix.EXT4_SUPER_MAGIC || disk.Type == unix.TMPFS_MAGIC)
}

func allocate(file *os.File, off, length int64) {
	_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, off, length) // The writes report a full disk.
}

// loanByte lies beyond any file's end, where no other program locks on purpose.
const loanByte = 1 << 62

// zfsMagic is missing from x/sys.
const zfsMagic = 0x2fc12fc1

// locksAreCheap is true of local disks. On NFS each lock is a round trip, and empties the cache.
func locksAreCheap(fd int) bool {
	var disk unix.Statfs_t
	if unix.Fstatfs(fd, &disk) != nil {
		return false
	}
	switch disk.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}

func setLoanLock(fd int, kind int16) error {
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: loanByte, Len: 1})
}

func hasLoanLock(fd int) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: loanByte, Len: 1}
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock) == nil && lock.Type == unix.F_RDLCK && lock.Start == loanByte
}

// isCold reports whether most of a range is not in the page cache.
// Linux tells since 6.5, of a file that we own or may write.
func isCold(fd int, off, length int64) bool {
	var stat unix.Cachestat_t
	span := unix.CachestatRange{Off: uint64(off), Len: uint64(length)}
	if length <= 0 || unix.Cachestat(uint(fd), &span, &stat, 0) != nil {
		return false
	}
	return int64(stat.Cache)*int64(os.Getpagesize()) < length/2
}

func dropCached(fd int, off, length int64) { _ = unix.Fadvise(fd, off, length, unix.FADV_DONTNEED) } // Only advice.
