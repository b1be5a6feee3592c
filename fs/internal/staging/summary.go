package staging

import (
	"slices"
	"time"

	"ztfs/fs/internal/listing"
)

// Summary names the files with pending changes.
type Summary struct {
	Changed []string `json:"changed"`
	Removed []string `json:"removed"`
}

// Empty reports whether nothing is pending.
func (s Summary) Empty() bool { return len(s.Changed)+len(s.Removed) == 0 }

// summarize needs no container, and no lock: the journal only grows.
func (f *Folder) summarize() (Summary, error) {
	summary := Summary{Changed: []string{}, Removed: []string{}}
	a := NewArea(listing.NewFiles(".", nil), time.Time{}, nil)
	if _, err := a.replay(f); err != nil {
		return summary, err
	}
	for path, e := range a.overlay {
		if !e.exists() {
			summary.Removed = append(summary.Removed, path)
		} else if e.file != nil && e.changed(path) {
			summary.Changed = append(summary.Changed, path)
		}
	}
	slices.Sort(summary.Changed)
	slices.Sort(summary.Removed)
	return summary, nil
}
