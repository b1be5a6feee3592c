package staging

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Store adds to the journal and the data files of a folder. It is safe for concurrent use.
type Store struct {
	Folder *Folder
	data   dataFiles

	mu       sync.Mutex
	journal  *journal
	unsynced map[uint64]bool // data files written since the last checkpoint
	pending  bool            // there was a change since the last checkpoint

	checkpointing sync.Mutex // taken before mu; guards failure and closed
	// failure sticks: after a failed fsync, the kernel reports success for pages that it has dropped.
	failure error
	closed  bool
}

// Replay calls apply with each line of the journal that can be believed.
func (f *Folder) Replay(apply func([]Record) error) (*History, error) {
	h, err := readJournal(f.join(journalFile))
	for i := 0; err == nil && i < len(h.lines); i++ {
		err = apply(h.lines[i].records)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w; the files in its %s/ folder hold what was written", f.Path, err, dataDir)
	}
	return h, nil
}

// DataFiles returns the numbers of the folder's data files.
func (f *Folder) DataFiles() (numbers []uint64, err error) {
	entries, err := os.ReadDir(f.join(dataDir))
	for _, entry := range entries {
		if data, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil {
			numbers = append(numbers, data)
		}
	}
	return numbers, err
}

// OpenStore prepares to add to the history, which is empty for a new folder.
func (f *Folder) OpenStore(after *History) (*Store, error) {
	stored, err := f.DataFiles()
	if err != nil {
		return nil, err
	}
	s := &Store{Folder: f, data: dataFiles{folder: f}, unsynced: map[uint64]bool{}, pending: after.size > 0}
	for _, data := range stored {
		s.unsynced[data] = true // After a crash, the data may be in memory only.
	}
	if s.journal, err = openJournal(f, after.size); err != nil {
		return nil, err
	}
	return s, nil
}

// Append adds a line to the journal. The data that it names must have been written.
func (s *Store) Append(records []Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = true
	return s.journal.append(records)
}

// Reserve keeps room in the journal. Call it before data is written, which may fill the disk.
func (s *Store) Reserve() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journal.reserve()
}

// WriteData writes p at off in a data file, and makes the file if it is new.
func (s *Store) WriteData(data uint64, p []byte, off int64) error {
	if err := s.data.write(data, p, off); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsynced[data], s.pending = true, true
	return nil
}

// RemoveData removes a data file. The lines that made it needless must have been synced.
func (s *Store) RemoveData(data uint64) error {
	s.mu.Lock()
	delete(s.unsynced, data)
	s.mu.Unlock()
	return s.Folder.disk.RemoveAll(s.Folder.DataPath(data))
}

// Sync makes a checkpoint: all lines so far, and their data, survive a power cut. Writes go on meanwhile.
func (s *Store) Sync() error {
	s.checkpointing.Lock()
	defer s.checkpointing.Unlock()
	if s.failure != nil || s.closed {
		return s.failure
	}
	s.mu.Lock()
	through, pending, unsynced := s.journal.size, s.pending, s.unsynced
	s.pending, s.unsynced = false, map[uint64]bool{}
	s.mu.Unlock()
	if !pending {
		return nil
	}
	if s.failure = s.syncAll(unsynced); s.failure != nil {
		return s.failure
	}
	return s.markSynced(through)
}

func (s *Store) syncAll(data map[uint64]bool) error {
	if err := s.Folder.Check(); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16) // Concurrent syncs share one commit of the filesystem's journal.
	for _, id := range slices.Sorted(maps.Keys(data)) {
		group.Go(func() error { return s.data.sync(id) })
	}
	return errors.Join(group.Wait(), s.data.release(), s.Folder.disk.SyncDir(s.Folder.join(dataDir)), s.journal.file.Sync())
}

func (s *Store) markSynced(through int64) error {
	s.mu.Lock()
	err := s.journal.append([]Record{{Op: opSynced, Offset: through}})
	s.pending = s.pending || err != nil
	s.mu.Unlock()
	if err != nil {
		return err
	}
	s.failure = s.journal.file.Sync()
	return s.failure
}

// Close releases the store's descriptors. It does not sync.
func (s *Store) Close() error {
	s.checkpointing.Lock()
	defer s.checkpointing.Unlock()
	s.closed = true
	return errors.Join(s.data.release(), s.journal.file.Close())
}
