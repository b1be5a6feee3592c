package mmapio

import (
	"fmt"
	"io/fs"
	"os"
)

// OpenOnEachRead returns the file that info describes at the cost of no
// descriptor, for when there may be more files than descriptors.
func OpenOnEachRead(path string, info fs.FileInfo) Source { return &unopened{path, info} }

type unopened struct {
	path string
	info fs.FileInfo
}

func (u *unopened) Size() int64 { return u.info.Size() }

func (u *unopened) ReadAt(p []byte, off int64) (int, error) {
	file, err := u.open()
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.ReadAt(p, off)
}

func (u *unopened) open() (*File, error) {
	file, err := openHeld(u.path)
	if err != nil {
		return nil, err
	}
	if now := file.Info(); !os.SameFile(u.info, now) || now.Size() != u.Size() || !now.ModTime().Equal(u.info.ModTime()) {
		file.Close()
		return nil, fmt.Errorf("%s: %w", u.path, ErrChanged)
	}
	return file, nil
}

// WholeFile looks for a local file that has exactly the bytes of src. It returns nil, or a function
// that opens the file afresh, and fails with [ErrChanged] once another program has written to it.
func WholeFile(src Source) (open func() (*os.File, error)) {
	if u, ok := src.(*unopened); ok {
		return func() (*os.File, error) {
			file, err := u.open()
			if err != nil {
				return nil, err
			}
			return file.file, nil
		}
	}
	// A file that ztfs lays out starts with a header in memory, and ends with its last tensor.
	last, plain := Locate(src, max(src.Size()-1, 0))
	if !plain {
		return nil
	}
	if same, _ := Equal(src, last.File); !same {
		return nil
	}
	return last.File.reopen
}

// reopen goes by the descriptor, since the path may have come to mean another file.
func (f *File) reopen() (*os.File, error) {
	f, done, err := f.held()
	if err != nil {
		return nil, err
	}
	defer done()
	if err := f.Check(); err != nil {
		return nil, err
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", f.fd))
}
