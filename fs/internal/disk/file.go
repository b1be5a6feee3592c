package disk

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// File is a file that is being written through a [Disk].
type File struct {
	disk Disk
	file *os.File
}

// ReadAt reads what has been written.
func (f *File) ReadAt(p []byte, off int64) (int, error) { return f.file.ReadAt(p, off) }

// WriteAt writes p at off.
func (f *File) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.disk.do("write", f.file.Name(), func() error {
		n, err = f.file.WriteAt(p, off)
		return err
	})
	return n, err
}

// Truncate sets the size.
func (f *File) Truncate(size int64) error {
	return f.disk.do("truncate", f.file.Name(), func() error { return f.file.Truncate(size) })
}

// Chmod sets the mode.
func (f *File) Chmod(mode fs.FileMode) error {
	return f.disk.do("chmod", f.file.Name(), func() error { return f.file.Chmod(mode) })
}

// Chown sets the owner and the group; -1 leaves one alone.
func (f *File) Chown(uid, gid int) error {
	return f.disk.do("chown", f.file.Name(), func() error { return f.file.Chown(uid, gid) })
}

// SetAttribute sets an extended attribute.
func (f *File) SetAttribute(name string, value []byte) error {
	return f.disk.do("setxattr", f.file.Name(), func() error {
		if f.disk.Simulated {
			return errors.ErrUnsupported
		}
		return unix.Fsetxattr(int(f.file.Fd()), name, value, 0)
	})
}

// RemoveAttribute removes an extended attribute.
func (f *File) RemoveAttribute(name string) error {
	return f.disk.do("removexattr", f.file.Name(), func() error { return unix.Fremovexattr(int(f.file.Fd()), name) })
}

// Sync makes the content durable.
func (f *File) Sync() error {
	return f.disk.do("sync", f.file.Name(), func() error { return f.disk.sync(f.file) })
}

// Close releases the descriptor, even when it reports an error.
func (f *File) Close() error {
	err := f.file.Close()
	return f.disk.do("close", f.file.Name(), func() error { return err })
}

// OS returns the open file, for the copying and writeback that [mmapio.Writer] leaves to the kernel.
func (f *File) OS() *os.File { return f.file }

// Copy runs a copy by the kernel into the file, which [mmapio.Writer] makes, as one call of the disk.
func (f *File) Copy(run func() error) error { return f.disk.do("copy", f.file.Name(), run) }
