package mmapio

// CopyByKernel makes w act as it does on a filesystem that shares blocks, whichever the test runs on.
func (w *Writer) CopyByKernel(yes bool) *Writer {
	w.byKernel = yes
	return w
}
