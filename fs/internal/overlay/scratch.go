package overlay

import (
	"errors"
	"os"
	"sync"

	"ztfs/mmapio"
)

// Scratch is a file that starts as a copy of its origin, and is never synced or journaled. What
// is written goes to a temporary file without a name. It is safe for concurrent use.
type Scratch struct {
	dir string

	mu      sync.RWMutex
	content content
	file    *os.File // nil until the first write
}

// NewScratch returns a scratch file whose writes go to the disk that holds dir.
func NewScratch(origin mmapio.Source, dir string) *Scratch {
	return &Scratch{dir: dir, content: content{size: origin.Size(), origin: origin, inherited: origin.Size()}}
}

// Size returns the present size.
func (s *Scratch) Size() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.content.size
}

// ReadAt reads the present content.
func (s *Scratch) ReadAt(p []byte, off int64) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	p, end := mmapio.Clip(p, off, s.content.size)
	staged := s.content.written.within(off, off+int64(len(p)))
	if err := s.content.fillFrom(s.file, p, off, staged); err != nil {
		return 0, err
	}
	return len(p), end
}

// Write puts p at off.
func (s *Scratch) Write(p []byte, off int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.write(p, off)
}

func (s *Scratch) write(p []byte, off int64) error {
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, ".ztfs-*.tmp")
		if err != nil {
			return err
		}
		if err := os.Remove(file.Name()); err != nil {
			return errors.Join(err, file.Close())
		}
		s.file = file
	}
	if _, err := s.file.WriteAt(p, off); err != nil {
		return err
	}
	s.content.add(off, off+int64(len(p)))
	return nil
}

// Truncate sets the size.
func (s *Scratch) Truncate(size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.content.truncate(size)
}

// Close frees the disk.
func (s *Scratch) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		// Freeing the cached pages of a large file takes a while, and nothing in it is needed.
		go s.file.Close()
	}
}
