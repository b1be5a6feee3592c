package staging

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"
)

// store is the part of an [Area] that is on disk. The area's lock guards its
// fields. A nil store, as during a replay, ignores what it is told.
type store struct {
	folder  *Folder
	journal *journal
	data    dataFiles

	unsynced  map[uint64]bool // data files written since the last checkpoint
	abandoned []abandoned
	pending   bool // there was a change since the last checkpoint
	timer     *time.Timer

	checkpointing sync.Mutex // taken before the area's lock; guards failure and closed
	// failure sticks: after a failed fsync, the kernel reports success for pages that it has dropped.
	failure error
	closed  bool
}

// abandoned is a data file that no name needs. It can go once that is durable and nothing reads it.
type abandoned struct {
	data uint64
	file *File // the file that may still be open, if any
}

func (s *store) changed() {
	if !s.pending {
		s.pending = true
		s.timer.Reset(checkpointDelay)
	}
}

func (s *store) wrote(data uint64) {
	if s != nil {
		s.unsynced[data] = true
	}
}

func (s *store) abandon(data uint64, file *File) {
	if s != nil && data != 0 {
		s.abandoned = append(s.abandoned, abandoned{data, file})
	}
}

// claim makes the folder if this is the first change. The caller holds a.mu.
func (a *Area) claim() error {
	if a.store != nil {
		return nil
	}
	folder, err := a.acquire()
	if err != nil {
		return err
	}
	return a.attach(folder, 0)
}

// attach starts to add to the folder's journal after its first size bytes.
func (a *Area) attach(folder *Folder, size int64) error {
	j, err := openJournal(folder, size)
	if err != nil {
		return err
	}
	a.store = &store{folder: folder, journal: j, data: dataFiles{folder: folder}, unsynced: map[uint64]bool{}}
	a.store.timer = time.AfterFunc(checkpointDelay, func() { _ = a.Sync() }) // A failure sticks, for the next caller.
	return nil
}

// Resume takes up the changes in a folder. It reports whether the last of them were lost to a power cut.
func (a *Area) Resume(folder *Folder) (dropped bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	h, err := a.replay(folder)
	if err != nil {
		return false, err
	}
	stored, err := os.ReadDir(folder.join(dataDir))
	if err != nil {
		return false, err
	}
	needed := map[uint64]bool{}
	for _, e := range a.overlay {
		if e.file != nil && e.file.data != 0 {
			needed[e.file.data] = true
		}
	}
	if err := a.attach(folder, h.size); err != nil {
		return false, err
	}
	a.store.unsynced, a.store.pending = needed, true // After a crash, the data may be in memory only.
	for _, file := range stored {
		if data, err := strconv.ParseUint(file.Name(), 10, 64); err == nil && !needed[data] {
			a.store.abandon(data, nil)
		}
	}
	return h.dropped, nil
}

func (a *Area) replay(folder *Folder) (*history, error) {
	h, err := readJournal(folder.join(journalFile))
	for i := 0; err == nil && i < len(h.lines); i++ {
		err = a.apply(h.lines[i].records, folder)
	}
	if err != nil {
		return h, fmt.Errorf("%s: %w; the files in its %s/ folder hold what was written", folder.Path, err, dataDir)
	}
	return h, nil
}

// Close stops the area's work on its folder. It does not sync. No change may follow.
func (a *Area) Close() error {
	s := a.lockStore()
	if s == nil {
		return nil
	}
	defer s.checkpointing.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.timer.Stop()
	return errors.Join(s.data.release(), s.journal.file.Close())
}
