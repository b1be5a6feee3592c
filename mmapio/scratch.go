package mmapio

// SharesScratch reports whether [Writer.Copy] would share the blocks of a staged file instead of reading src.
func (w *Writer) SharesScratch(src Source) bool {
	return src.Size() > 0 && w.canShare(locateScratch(src, 0))
}

func (w *Writer) canShare(s scratch) bool {
	return w.byKernel && s.length >= writeBuffer && (s.offset-w.Offset())%diskBlock == 0
}

// openScratch opens the file that holds the bytes of src at off, if its blocks can be shared.
func (w *Writer) openScratch(src Source, off int64) (Extent, bool) {
	s := locateScratch(src, off)
	if !w.canShare(s) {
		return Extent{}, false
	}
	file, err := Open(s.path) // A read will meet the error again.
	return Extent{file, s.offset, s.length}, err == nil
}

// scratch is a range of a file that is not open and may be written to later, as a staged file is.
// No reply may come straight from it, so [Locate] does not find it; but a pack may copy it.
type scratch struct {
	path           string
	offset, length int64
}

func locateScratch(src Source, off int64) (s scratch) {
	switch src := src.(type) {
	case *slice:
		s = locateScratch(src.whole, src.start+off)
		s.length = min(s.length, src.size-off)
	case *joined:
		i := src.pieceAt(off)
		s = locateScratch(src.pieces[i], off-src.starts[i])
	case interface{ LocateScratch(int64) (string, int64) }:
		s.path, s.length = src.LocateScratch(off)
		s.offset = off
	}
	return s
}
