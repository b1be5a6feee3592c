package overlay

import (
	"slices"

	"ztfs/fs/internal/staging"
)

// Lose notes that a write to f has failed and its writer was not told, as happens
// under a shared mapping. The file is incomplete until those bytes are written again or cut off.
func (f *File) Lose(off, size int64) {
	a := f.area
	a.mu.Lock()
	defer a.mu.Unlock()
	f.lost.add(off, off+size)
	f.lost.clip(f.content.size)
	a.lossy[f] = true
	a.journalLoss(f)
}

// Incomplete returns the paths of the files that lack a write.
func (a *Area) Incomplete() (paths []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for f := range a.lossy {
		if f.path != "" && !f.lost.empty() {
			a.journalLoss(f)
			paths = append(paths, f.path)
		}
	}
	slices.Sort(paths)
	return paths
}

// journalLoss records whether f is incomplete, and not where: on a full disk the
// journal has little room. If that fails, the next call tries again.
func (a *Area) journalLoss(f *File) {
	if incomplete := !f.lost.empty(); incomplete != f.lossJournaled && a.store != nil {
		_ = a.commit(f, staging.Record{Op: staging.OpLost, File: f.id, Lost: incomplete})
	}
}

// applyLoss doubts all of the file after a replay.
func (f *File) applyLoss(lost bool) {
	if f.lossJournaled = lost; !lost {
		f.lost = spans{}
	} else if f.lost.empty() {
		f.lost.add(0, f.content.size)
		f.area.lossy[f] = true
	}
}
