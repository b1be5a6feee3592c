package staging

import (
	"fmt"
	"maps"
	"slices"

	"ztfs/fs/internal/disk"
)

// Summary names the files with pending changes.
type Summary struct {
	Changed []string `json:"changed"`
	Removed []string `json:"removed"`
	// Incomplete names the files that may lack writes.
	Incomplete []string `json:"incomplete,omitempty"`

	dropped bool // as in [History]
}

// Empty reports whether nothing is pending.
func (s Summary) Empty() bool { return len(s.Changed)+len(s.Removed)+len(s.Incomplete) == 0 }

// summarize needs no container, and no lock: the journal only grows.
func (f *Folder) summarize(active bool) (Summary, error) {
	latest := map[disk.Path]Record{} // what last gave each path its content
	intact := map[uint64]disk.Path{} // the origin of each file that has not been edited
	lost := map[uint64]bool{}
	summary := Summary{Changed: []string{}, Removed: []string{}}
	h, err := f.readJournal()
	if err != nil {
		return summary, f.explain(err)
	}
	summary.dropped = h.Dropped
	for _, line := range h.lines {
		for _, r := range line.records {
			switch r.Op {
			case OpDeclare:
				intact[r.File] = r.Path
			case OpWrite, OpTruncate:
				delete(intact, r.File)
			case OpLost:
				lost[r.File] = r.Lost && (!r.Open || !active)
			case OpLink, OpRemove, OpRestore, OpMkdir:
				latest[r.Path] = r
			default:
				return summary, f.explain(fmt.Errorf("a %q record makes no sense", r.Op))
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(latest)) {
		r := latest[path]
		if lost[r.File] {
			summary.Incomplete = append(summary.Incomplete, string(path))
		}
		if r.Op == OpRemove {
			summary.Removed = append(summary.Removed, string(path))
		} else if r.Op == OpLink && intact[r.File] != path {
			summary.Changed = append(summary.Changed, string(path))
		}
	}
	return summary, nil
}
