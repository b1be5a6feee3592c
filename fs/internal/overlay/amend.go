package overlay

import (
	"bytes"
	"iter"

	"ztfs/mmapio"
)

// joinedGap is how close two changed ranges must be to be staged as one.
const joinedGap = 4 << 10

// Amendment is a change to a file that does not come through the kernel's cache of that file.
type Amendment struct {
	Offset int64
	// Data holds the new bytes in the Ranges, which are in order. Amend fills in the rest.
	Data   []byte
	Ranges iter.Seq2[int, int]
	// Unit is the size of a value, or of a block of them.
	Unit int

	before []byte
}

// Amend applies m, and then calls uncache to make the kernel drop its pages of that range. Until
// then the kernel may write back a page that it read earlier, and such a write leaves m standing.
func (f *File) Amend(m *Amendment, uncache func(off, size int64)) error {
	a := f.area
	m.before = make([]byte, len(m.Data))
	a.amending.Lock()
	err := f.amend(m)
	a.amendments[m] = f
	a.amending.Unlock()

	uncache(m.Offset, int64(len(m.Data)))

	a.amending.Lock()
	delete(a.amendments, m)
	a.amending.Unlock()
	return err
}

func (f *File) amend(m *Amendment) error {
	if err := mmapio.ReadFull(f, m.before, m.Offset); err != nil {
		copy(m.before, m.Data)
		return err
	}
	var changed []span
	filled := 0
	for start, end := range m.Ranges {
		copy(m.Data[filled:start], m.before[filled:start])
		filled = end
		switch last := len(changed) - 1; {
		case bytes.Equal(m.Data[start:end], m.before[start:end]):
		case last >= 0 && int64(start)-changed[last].end < joinedGap:
			changed[last].end = int64(end)
		default:
			changed = append(changed, span{int64(start), int64(end)})
		}
	}
	copy(m.Data[filled:], m.before[filled:])
	for _, s := range changed {
		write := func() error { return f.write(m.Data[s.start:s.end], m.Offset+s.start) }
		if err := f.area.withRoom(write); err != nil {
			return err
		}
	}
	return nil
}

// carryInto gives the new values to those units of a write that still have the old ones.
func (m *Amendment) carryInto(p []byte, off int64) {
	shift := int(m.Offset - off)
	end := min(len(m.Data), len(p)-shift)
	for start := max(-shift, 0); start < end; {
		next := min(start-start%m.Unit+m.Unit, end)
		if written := p[start+shift : next+shift]; bytes.Equal(written, m.before[start:next]) {
			copy(written, m.Data[start:next])
		}
		start = next
	}
}
