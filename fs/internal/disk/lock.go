package disk

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked reports that another process holds a lock, or removed its file while we reached for it.
var ErrLocked = errors.New("another ztfs is writing to it")

// Lock opens a file with the flags of [os.OpenFile], and locks it as flock(2) does with how. Close unlocks it.
func (d Disk) Lock(path string, flags, how int) (*File, error) {
	f, err := d.open("lock", path, flags|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.file.Fd()), how)
	}
	switch {
	case errors.Is(err, unix.EWOULDBLOCK), err == nil && !f.AtItsPath():
		err = ErrLocked
	case err != nil:
		err = &fs.PathError{Op: "lock", Path: path, Err: err}
	default:
		return f, nil
	}
	f.file.Close()
	return nil, err
}

// AtItsPath reports whether the file still has the path that it was opened by. A nil file has not.
func (f *File) AtItsPath() bool {
	if f == nil {
		return false
	}
	opened, _ := f.file.Stat()
	named, _ := os.Lstat(f.file.Name())
	return os.SameFile(opened, named)
}
