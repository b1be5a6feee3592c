package disk

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Range is a run of a file's bytes.
type Range struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// Insert moves the whole content up by size, a multiple of the filesystem's block, without copying it. A crash can
// cut that short: the file then has its new size, and the hole lies between the blocks that have moved and the rest.
func (f *File) Insert(size int64) error {
	return f.disk.do("insert", f.file.Name(), func() error { return insertRange(f.file, size) })
}

// Collapse takes a hole that [File.Insert] left out of the file. A crash can leave the hole further on instead.
func (f *File) Collapse(hole Range) error {
	return f.disk.do("collapse", f.file.Name(), func() error { return collapseRange(f.file, hole) })
}

// Touch sets the file's time to the present.
func (f *File) Touch() error {
	return f.disk.do("touch", f.file.Name(), func() error { return unix.Utimes(f.file.Name(), nil) })
}

// Allocated returns the runs of whole blocks that are not holes.
func Allocated(file *os.File) (ranges []Range, _ error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	block := int64(info.Sys().(*syscall.Stat_t).Blksize) //nolint:unconvert // It is narrower on other systems.
	for r := (Range{}); ; ranges = append(ranges, r) {
		r.Start, err = file.Seek(r.End, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return ranges, nil
		}
		if err == nil {
			r.End, err = file.Seek(r.Start, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, err
		}
		r.End = (r.End + block - 1) / block * block
	}
}

// RoomToOverwrite returns how much free space it can take to overwrite the ranges of a file
// that first moves up by shift. A hole needs new blocks, and so does a block that may be shared.
func RoomToOverwrite(path string, ranges []Range, shift int64) (room int64) {
	var allocated []Range
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		if !mayShareBlocks(file) {
			allocated, _ = Allocated(file) // Without a map, every block counts.
		}
	}
	for _, r := range ranges {
		room += r.End - r.Start
		for len(allocated) > 0 && allocated[0].End+shift <= r.Start {
			allocated = allocated[1:]
		}
		for i := 0; i < len(allocated) && allocated[i].Start+shift < r.End; i++ {
			room -= min(r.End, allocated[i].End+shift) - max(r.Start, allocated[i].Start+shift)
		}
	}
	return room
}
