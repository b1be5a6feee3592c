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

// Writer adds to the journal and the data files of a folder. It is safe for concurrent use.
type Writer struct {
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

// OpenWriter prepares to add to the history, which is empty for a new folder. If the
// folder cannot be written, the writer refuses every change, but its data can be read.
func (f *Folder) OpenWriter(after *History) (*Writer, error) {
	stored, err := f.DataFiles()
	if err != nil {
		return nil, err
	}
	w := &Writer{Folder: f, unsynced: map[uint64]bool{}, synced: after.synced}
	w.data.folder, w.data.made = f, map[uint64]bool{}
	for _, data := range stored {
		w.unsynced[data] = true // After a crash, the data may be in memory only.
	}
	for _, line := range after.lines {
		w.data.made[line.records[len(line.records)-1].Data] = true
	}
	w.journal, err = openJournal(f, after)
	if err != nil && after.size == 0 {
		return nil, err
	}
	f.writer, w.refusal, w.pending = w, err, err == nil && after.size > 0
	return w, nil
}

// Append adds a line to the journal. The data that it names must have been written.
func (w *Writer) Append(records []Record) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.append(records...)
}

func (w *Writer) append(records ...Record) error {
	if w.refusal != nil {
		return w.refusal
	}
	w.pending = true
	return w.journal.append(records)
}

// Reserve keeps room in the journal. Call it before data is written, which may fill the disk.
func (w *Writer) Reserve() error {
	if w.refusal != nil {
		return w.refusal
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.journal.reserve()
}

// WriteData writes p at off in a data file, and makes the file if it is new.
func (w *Writer) WriteData(data uint64, p []byte, off int64) error {
	writing := &w.writing[data%uint64(len(w.writing))]
	writing.Lock()
	defer writing.Unlock()
	return w.data.use(data, func(file *disk.File) error {
		announce := func(p []byte, size int) error {
			sums, err := blockSums(file, off, int64(size), p)
			if err != nil {
				return err
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			w.unsynced[data] = true
			return w.append(Record{Op: opSynced, Offset: w.synced},
				Record{Op: opSums, Data: data, Offset: off, Size: int64(size), Sums: sums})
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
func (w *Writer) RemoveData(data uint64) error {
	w.mu.Lock()
	unsynced := w.unsynced[data]
	w.mu.Unlock()
	if w.refusal != nil {
		return nil
	} else if unsynced { // Otherwise a replay would take the file for lost.
		if err := w.Sync(); err != nil {
			return err
		}
	}
	return w.data.remove(data)
}

// Sync makes a checkpoint: all lines so far, and their data, survive a power cut. Writes go on meanwhile.
func (w *Writer) Sync() error {
	w.checkpointing.Lock()
	defer w.checkpointing.Unlock()
	if w.closed || w.refusal != nil {
		return nil
	} else if w.failure != nil {
		return w.failure
	}
	through, pending, unsynced := w.takeUnsynced()
	if !pending {
		return nil
	}
	w.failure = w.syncAll(unsynced)
	if w.failure != nil {
		return w.failure
	}
	return w.markSynced(through)
}

func (w *Writer) takeUnsynced() (through int64, pending bool, unsynced map[uint64]bool) {
	for i := range w.writing {
		w.writing[i].Lock()
		defer w.writing[i].Unlock()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	through, pending, unsynced = w.journal.size, w.pending, w.unsynced
	w.pending, w.unsynced = false, map[uint64]bool{}
	return through, pending, unsynced
}

func (w *Writer) syncAll(data map[uint64]bool) error {
	if err := w.Folder.Check(); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16) // Concurrent syncs share one commit of the filesystem's journal.
	for _, id := range slices.Sorted(maps.Keys(data)) {
		group.Go(func() error { return w.data.sync(id) })
	}
	return errors.Join(group.Wait(), w.data.release(),
		w.Folder.disk.SyncDir(w.Folder.join(dataDir)), w.journal.file.Sync())
}

func (w *Writer) markSynced(through int64) error {
	w.mu.Lock()
	err := w.journal.append([]Record{{Op: opSynced, Offset: through}})
	w.pending = w.pending || err != nil
	if err == nil {
		w.synced = through
	}
	w.mu.Unlock()
	if err != nil {
		return err
	}
	w.failure = w.journal.file.Sync()
	return w.failure
}

// CheckWrites is for a folder that can no longer be synced. It reads back what was
// written since the last checkpoint, and fails if any of it is gone. No write may be in progress.
func (f *Folder) CheckWrites() error {
	if f.writer == nil || f.writer.refusal != nil {
		return nil
	}
	h, err := f.Replay(func([]Record) error { return nil })
	if err == nil && (h.Dropped || h.size != f.writer.journal.size) {
		return fmt.Errorf("the last writes never reached %s", f.Path)
	}
	return err
}

// Close releases the writer's descriptors. It does not sync.
func (w *Writer) Close() error {
	w.checkpointing.Lock()
	defer w.checkpointing.Unlock()
	w.closed = true
	if w.journal == nil {
		return nil
	}
	return errors.Join(w.data.release(), w.journal.file.Close())
}
