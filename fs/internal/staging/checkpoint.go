package staging

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// checkpointDelay bounds what a power cut can take from a writer that never syncs.
const checkpointDelay = 5 * time.Second

// lockStore returns the store with its checkpointing lock held, or nil before the first change.
func (a *Area) lockStore() *store {
	a.mu.RLock()
	s := a.store
	a.mu.RUnlock()
	if s != nil {
		s.checkpointing.Lock()
	}
	return s
}

// Sync makes all changes so far survive a power cut. Others go on meanwhile.
func (a *Area) Sync() error {
	s := a.lockStore()
	if s == nil {
		return nil
	}
	defer s.checkpointing.Unlock()
	if s.failure != nil || s.closed {
		return s.failure
	}

	a.mu.Lock()
	through, pending, unsynced, candidates := s.journal.size, s.pending, s.unsynced, len(s.abandoned)
	s.pending, s.unsynced = false, map[uint64]bool{}
	a.mu.Unlock()
	if pending {
		if s.failure = s.syncAll(unsynced); s.failure != nil {
			return s.failure
		}
		if err := a.markSynced(through); err != nil {
			return err
		}
	}
	return a.collect(candidates)
}

func (s *store) syncAll(data map[uint64]bool) error {
	if err := s.folder.Check(); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16) // Concurrent syncs share one commit of the filesystem's journal.
	for _, id := range slices.Sorted(maps.Keys(data)) {
		group.Go(func() error { return s.data.sync(id) })
	}
	return errors.Join(group.Wait(), s.data.release(), s.folder.disk.SyncDir(s.folder.join(dataDir)), s.journal.file.Sync())
}

func (a *Area) markSynced(through int64) error {
	s := a.store
	a.mu.Lock()
	err := s.journal.append([]record{{Op: opSynced, Offset: through}})
	s.pending = s.pending || err != nil
	a.mu.Unlock()
	if err != nil {
		return err
	}
	s.failure = s.journal.file.Sync()
	return s.failure
}

// collect removes those of the first n abandoned data files that nothing reads.
func (a *Area) collect(n int) (err error) {
	s := a.store
	var unread []uint64
	a.mu.Lock()
	kept := slices.DeleteFunc(s.abandoned[:n:n], func(x abandoned) bool {
		inUse := a.snapshots > 0 || x.file != nil && x.file.opens > 0
		if !inUse {
			unread = append(unread, x.data)
		}
		return !inUse
	})
	if s.abandoned = slices.Concat(kept, s.abandoned[n:]); len(kept) > 0 {
		s.timer.Reset(checkpointDelay)
	}
	a.mu.Unlock()
	for _, data := range unread {
		err = errors.Join(err, s.folder.disk.RemoveAll(s.folder.dataPath(data)))
	}
	return err
}
