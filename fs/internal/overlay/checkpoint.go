package overlay

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"ztfs/fs/internal/staging"
)

const (
	// checkpointDelay bounds what a power cut can take from a writer that never syncs.
	checkpointDelay = 5 * time.Second
	// checkpointBytes start one sooner, so that the disk works during a large copy and not after it.
	checkpointBytes = 16 << 20
)

// abandoned is a data file that no name needs. It can go once that is durable and nothing reads it.
type abandoned struct {
	data uint64
	// file is set instead if the data is that of a removed file, which may still be open and written to.
	file *File
	// The snapshots of the versions in [since, until) read it.
	since, until uint64
}

// abandon does nothing during a replay, after which Resume looks for unused data files.
func (a *Area) abandon(x abandoned) {
	if x.until = a.version; a.store != nil {
		a.abandoned = append(a.abandoned, x)
	}
}

func (a *Area) inUse(x abandoned) bool {
	for version := range a.holds {
		if x.since <= version && version < x.until {
			return true
		}
	}
	return x.file != nil && x.file.opens > 0
}

// Reclaim frees the space of replaced and removed files now, instead of at the next checkpoint.
func (a *Area) Reclaim() {
	a.mu.RLock()
	unused := slices.ContainsFunc(a.abandoned, func(x abandoned) bool { return !a.inUse(x) })
	a.mu.RUnlock()
	if unused {
		_ = a.Sync() // A failure sticks, for the next caller.
	}
}

// withRoom makes a change, and tries it again if the disk was full of what can be freed.
func (a *Area) withRoom(change func() error) error {
	err := change()
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		if a.Sync() == nil { // It waits for a checkpoint that is freeing space already.
			return change()
		}
	}
	return err
}

// scheduleCheckpoint is called with a.mu held.
func (a *Area) scheduleCheckpoint() {
	if !a.due {
		a.due = true
		a.timer = time.AfterFunc(checkpointDelay, func() { _ = a.Sync() }) // A failure sticks, for the next caller.
	}
}

// countWritten is called with a.mu held, after scheduleCheckpoint.
func (a *Area) countWritten(size int64) {
	if a.unsynced += size; a.unsynced >= checkpointBytes && a.timer.Stop() {
		a.timer.Reset(0)
	}
}

// cancelCheckpoint returns the store, and how many data files have been abandoned so far.
func (a *Area) cancelCheckpoint() (store *staging.Writer, abandoned int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.due {
		a.due, a.unsynced = false, 0
		a.timer.Stop()
	}
	return a.store, len(a.abandoned)
}

// Sync makes all changes so far survive a power cut. Others go on meanwhile.
func (a *Area) Sync() error {
	a.checkpointing.Lock()
	defer a.checkpointing.Unlock()
	store, candidates := a.cancelCheckpoint()
	if store == nil {
		return nil
	}
	if err := store.Sync(); err != nil || a.closed {
		return err
	}
	return a.collect(candidates)
}

// collect removes those of the first n abandoned data files that nothing reads.
func (a *Area) collect(n int) (err error) {
	var unread []uint64
	a.mu.Lock()
	kept := slices.DeleteFunc(a.abandoned[:n:n], func(x abandoned) bool {
		if a.inUse(x) {
			return false
		}
		if x.file != nil {
			x.data = x.file.data
		}
		if x.data != 0 {
			unread = append(unread, x.data)
		}
		return true
	})
	if a.abandoned = slices.Concat(kept, a.abandoned[n:]); len(kept) > 0 {
		a.scheduleCheckpoint()
	}
	a.mu.Unlock()
	for _, data := range unread {
		err = errors.Join(err, a.store.RemoveData(data))
	}
	return err
}

// Close stops the area's work on its folder. It does not sync. No change may follow.
func (a *Area) Close() error {
	a.checkpointing.Lock()
	defer a.checkpointing.Unlock()
	store, _ := a.cancelCheckpoint()
	if store == nil || a.closed {
		return nil
	}
	a.closed = true
	return store.Close()
}
