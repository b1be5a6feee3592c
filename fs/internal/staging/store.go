package staging

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"

	"ztfs/fs/internal/disk"

	"golang.org/x/sync/errgroup"
)

// Store adds to the journal and the data files of a folder. It is safe for concurrent use.
type Store struct {
	Folder  *Folder
	data    dataFiles
	refusal error // why the folder cannot be written, if it cannot

	// writing serializes the writes to each data file. A checkpoint takes all of
	// the locks for a moment, so that it never parts a write from its announcement.
	writing [8]sync.Mutex

	mu       sync.Mutex
	synced   int64           // the offset of the last checkpoint
	journal  *journal        // nil if the folder cannot be written
	unsynced map[uint64]bool // data files written since the last checkpoint
	pending  bool            // there was a change since the last checkpoint

	checkpointing sync.Mutex // taken before the other locks; guards failure and closed
	// failure sticks: after a failed fsync, the kernel reports success for pages that it has dropped.
	failure error
	closed  bool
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

// OpenStore prepares to add to the history, which is empty for a new folder. If the
// folder cannot be written, the store refuses every change, but its data can be read.
func (f *Folder) OpenStore(after *History) (*Store, error) {
	stored, err := f.DataFiles()
	if err != nil {
		return nil, err
	}
	s := &Store{Folder: f, data: dataFiles{folder: f, made: map[uint64]bool{}}, unsynced: map[uint64]bool{}, synced: after.synced}
	for _, data := range stored {
		s.unsynced[data] = true // After a crash, the data may be in memory only.
	}
	for _, line := range after.lines {
		s.data.made[line.records[len(line.records)-1].Data] = true
	}
	if s.journal, err = openJournal(f, after); err != nil && after.size == 0 {
		return nil, err
	}
	f.store, s.refusal, s.pending = s, err, err == nil && after.size > 0
	return s, nil
}

// Append adds a line to the journal. The data that it names must have been written.
func (s *Store) Append(records []Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.append(records...)
}

func (s *Store) append(records ...Record) error {
	if s.refusal != nil {
		return s.refusal
	}
	s.pending = true
	return s.journal.append(records)
}

// Reserve keeps room in the journal. Call it before data is written, which may fill the disk.
func (s *Store) Reserve() error {
	if s.refusal != nil {
		return s.refusal
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.journal.reserve()
}

// WriteData writes p at off in a data file, and makes the file if it is new.
func (s *Store) WriteData(data uint64, p []byte, off int64) error {
	writing := &s.writing[data%uint64(len(s.writing))]
	writing.Lock()
	defer writing.Unlock()
	return s.data.use(data, func(file *disk.File) error {
		announce := func(p []byte, size int) error {
			sums, err := blockSums(file, off, int64(size), p)
			if err != nil {
				return err
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.unsynced[data] = true
			return s.append(Record{Op: opSynced, Offset: s.synced}, Record{Op: opSums, Data: data, Offset: off, Size: int64(size), Sums: sums})
		}
		if err := announce(p, len(p)); err != nil {
			return err
		}
		if _, err := file.WriteAt(p, off); err != nil {
			_ = announce(nil, len(p)) // What the blocks hold after all.
			return err
		}
		return nil
	})
}

// RemoveData removes a data file. The lines that made it needless must have been synced.
func (s *Store) RemoveData(data uint64) error {
	s.mu.Lock()
	unsynced := s.unsynced[data]
	s.mu.Unlock()
	if s.refusal != nil {
		return nil
	} else if unsynced { // Otherwise a replay would take the file for lost.
		if err := s.Sync(); err != nil {
			return err
		}
	}
	return s.data.remove(data)
}

// Sync makes a checkpoint: all lines so far, and their data, survive a power cut. Writes go on meanwhile.
func (s *Store) Sync() error {
	s.checkpointing.Lock()
	defer s.checkpointing.Unlock()
	if s.closed || s.refusal != nil {
		return nil
	} else if s.failure != nil {
		return s.failure
	}
	through, pending, unsynced := s.takeUnsynced()
	if !pending {
		return nil
	}
	if s.failure = s.syncAll(unsynced); s.failure != nil {
		return s.failure
	}
	return s.markSynced(through)
}

func (s *Store) takeUnsynced() (through int64, pending bool, unsynced map[uint64]bool) {
	for i := range s.writing {
		s.writing[i].Lock()
		defer s.writing[i].Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	through, pending, unsynced = s.journal.size, s.pending, s.unsynced
	s.pending, s.unsynced = false, map[uint64]bool{}
	return through, pending, unsynced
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
	if s.pending = s.pending || err != nil; err == nil {
		s.synced = through
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	s.failure = s.journal.file.Sync()
	return s.failure
}

// CheckWrites is for a folder that can no longer be synced. It reads back what was
// written since the last checkpoint, and fails if any of it is gone. No write may be in progress.
func (f *Folder) CheckWrites() error {
	if f.store == nil || f.store.refusal != nil {
		return nil
	}
	h, err := f.Replay(func([]Record) error { return nil })
	if err == nil && (h.Dropped || h.size != f.store.journal.size) {
		return fmt.Errorf("the last writes never reached %s", f.Path)
	}
	return err
}

// Close releases the store's descriptors. It does not sync.
func (s *Store) Close() error {
	s.checkpointing.Lock()
	defer s.checkpointing.Unlock()
	if s.closed = true; s.journal == nil {
		return nil
	}
	return errors.Join(s.data.release(), s.journal.file.Close())
}
