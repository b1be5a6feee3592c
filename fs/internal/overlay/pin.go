package overlay

import (
	"slices"

	"ztfs/mmapio"
)

// Pin is the content that a file had at one version. Unlike a snapshot it stays
// readable: staged bytes are saved before they are overwritten.
type Pin struct {
	saved   *Scratch
	then    *content
	file    *File
	version uint64 // of the area
}

// Pin returns the present content of f, which is good until it is closed. dir takes the saved bytes.
func (f *File) Pin(dir string) *Pin {
	a := f.area
	a.writing.Lock()
	defer a.writing.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	then := f.content
	then.written = then.written.clone()
	p := &Pin{saved: NewScratch(mmapio.Func(then.size, then.read), dir), then: &then, file: f, version: a.version}
	a.holds[p.version]++
	a.pins[f] = append(a.pins[f], p)
	return p
}

// Size returns the size that the file had.
func (p *Pin) Size() int64 { return p.then.size }

// ReadAt reads the content that the file had.
func (p *Pin) ReadAt(b []byte, off int64) (int, error) { return p.saved.ReadAt(b, off) }

// Close frees what the pin holds.
func (p *Pin) Close() {
	a := p.file.area
	a.writing.Lock()
	a.pins[p.file] = slices.DeleteFunc(a.pins[p.file], func(other *Pin) bool { return other == p })
	if len(a.pins[p.file]) == 0 {
		delete(a.pins, p.file)
	}
	a.writing.Unlock()
	a.Release(p.version)
	p.saved.Close()
}

// save is called before [start, end) of the file is written.
func (p *Pin) save(start, end int64) error {
	s := p.saved
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, part := range p.then.written.within(start, end) {
		if s.content.written.covers(part.start, part.end) {
			continue
		}
		data := make([]byte, part.end-part.start)
		saved := s.content.written.within(part.start, part.end)
		if err := s.content.fillFrom(s.file, data, part.start, saved); err != nil {
			return err
		}
		if err := s.write(data, part.start); err != nil {
			return err
		}
	}
	return nil
}
