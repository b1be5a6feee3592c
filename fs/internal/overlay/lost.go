package overlay

import (
	"slices"

	"ztfs/fs/internal/staging"
)

// completeness is what the journal says of a file's writes.
type completeness int

const (
	complete completeness = iota
	beingWritten
	lacksWrites
)

// Lose notes that a write to f has failed and its writer may not know, since the kernel had
// cached it. The file is incomplete until those bytes are written again or cut off.
func (f *File) Lose(off, size int64) {
	a := f.area
	a.mu.Lock()
	defer a.mu.Unlock()
	f.lost.add(off, off+size)
	a.lossy[f] = true
	a.journalLoss(f)
}

// Doubt counts a writer whose writes may not all have arrived, or takes one back. If the
// area ends while f has one, f is incomplete. This alone does not make the staging folder.
func (f *File) Doubt(doubted bool) {
	a := f.area
	a.mu.Lock()
	defer a.mu.Unlock()
	if doubted {
		a.writers[f]++
	} else if a.writers[f]--; a.writers[f] == 0 {
		delete(a.writers, f)
	}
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
	now := complete
	if !f.lost.empty() {
		now = lacksWrites
	} else if a.writers[f] > 0 {
		now = beingWritten
	}
	if now != f.journaled && a.store != nil && f.path != "" {
		record := staging.Record{Op: staging.OpLost, File: f.id, Lost: now != complete, Open: now == beingWritten}
		_ = a.commit(f, record)
	}
}

func (f *File) applyLoss(r staging.Record) {
	switch {
	case r.Open:
		f.journaled = beingWritten
	case r.Lost:
		f.journaled = lacksWrites
	default:
		f.journaled = complete
	}
}

// resumeLosses follows a replay, which does not tell what part of an incomplete file is missing.
func (a *Area) resumeLosses() {
	for _, f := range a.files {
		if f.journaled != complete {
			f.lost.add(0, max(f.content.size, 1))
			a.lossy[f] = true
		}
	}
}
