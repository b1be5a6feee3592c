package remote

import "slices"

const maxSweeps = 8

// sweep is a stretch of a file through which reads move forward, whatever their ranges. It shows that
// all of a file is wanted even if several threads take turns, and read an archive's headers in between.
type sweep struct{ start, front, read int64 }

// isDense tells a reader of everything from one of a rank's shares, who skips at least half.
func (s sweep) isDense() bool { return s.read >= (s.front-s.start)/8*7 }

// sweeps holds the least recently used first.
type sweeps []sweep

// note records a read from off to end, and returns its sweep.
func (all *sweeps) note(off, end int64) sweep {
	current := sweep{start: off, front: off}
	if i := slices.IndexFunc(*all, func(s sweep) bool { return off >= s.start && near(off, s.front) }); i >= 0 {
		current = (*all)[i]
		*all = slices.Delete(*all, i, i+1)
	}
	current.front = max(current.front, end)
	current.read = min(current.read+end-off, current.front-current.start) // Some bytes are read twice.
	*all = append(slices.Delete(*all, 0, len(*all)/maxSweeps), current)
	return current
}
