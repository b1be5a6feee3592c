package replace

import (
	"cmp"
	"slices"

	"ztfs/fs/internal/disk"
	"ztfs/mmapio"
)

// pendingShift returns how far the file has yet to move: all of the shift, or 0. It undoes a partial shift.
func (m Move) pendingShift() (int64, error) {
	patch := m.Patch
	switch size := disk.FingerprintAt(string(m.To)).Size; {
	case size == m.Old.Size:
		return patch.Shift, nil
	case size != m.Old.Size+patch.Shift:
		return 0, replaced(m)
	case patch.Shifted:
		return 0, nil
	}
	// The first block is the last to move, and no container starts with zeros.
	var head [8]byte
	if err := mmapio.ReadFull(patch.file, head[:], 0); err != nil || head == [8]byte{} {
		return 0, err
	}
	now, err := disk.Allocated(patch.file.OS())
	if err != nil {
		return 0, err
	}
	if slices.Equal(now, patch.Allocated) {
		err = patch.file.Truncate(m.Old.Size)
	} else if hole, found := findHole(patch.Allocated, now, patch.Shift); found {
		err = patch.file.Collapse(hole)
	} else {
		return 0, replaced(m)
	}
	return patch.Shift, cmp.Or(err, patch.file.Sync())
}

// findHole returns the hole of the given size whose insertion turns the map before into the map now.
func findHole(before, now []disk.Range, size int64) (hole disk.Range, found bool) {
	for i, r := range before[:min(len(before), len(now))] {
		if r == now[i] {
			continue
		}
		want, at := slices.Clone(before[:i]), r.Start
		if now[i].Start == r.Start {
			want, at = append(want, now[i]), now[i].End
		}
		for _, moved := range before[i:] {
			want = append(want, disk.Range{Start: max(moved.Start, at) + size, End: moved.End + size})
		}
		return disk.Range{Start: at, End: at + size}, slices.Equal(want, now)
	}
	return hole, false
}

func (m Move) shift(pending int64, save func() error) error {
	patch := m.Patch
	if patch.Shifted && pending > 0 { // The old file has been put back, as from a backup.
		patch.Shifted = false
		if err := save(); err != nil {
			return err
		}
	}
	if patch.Shift == 0 || patch.Shifted {
		return nil
	}
	if pending > 0 {
		if err := patch.file.Insert(pending); err != nil {
			return err
		}
	}
	if err := patch.file.Sync(); err != nil {
		return err
	}
	patch.Shifted = true
	return save()
}
