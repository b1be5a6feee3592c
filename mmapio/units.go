package mmapio

// Units returns a source that fill computes in whole units of unit bytes, from
// the one numbered first on. The last may reach past size. A unit is at most 128 KiB.
func Units(size, unit int64, fill func(dst []byte, first int64) error) Source {
	return Func(size, func(p []byte, off int64) (err error) {
		for len(p) > 0 && err == nil {
			n := int64(len(p)) / unit * unit
			if skip := off % unit; skip == 0 && n > 0 {
				err = fill(p[:n], off/unit)
			} else {
				g := gatherers.Get().(*gatherer)
				err = fill(g.buffer[:unit], off/unit)
				n = int64(copy(p, g.buffer[skip:unit]))
				gatherers.Put(g)
			}
			p, off = p[n:], off+n
		}
		return err
	})
}
