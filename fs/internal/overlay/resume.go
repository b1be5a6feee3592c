package overlay

import "ztfs/fs/internal/staging"

// Claim makes the folder, as the first change would.
func (a *Area) Claim() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.claim()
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
	a.store, err = folder.OpenWriter(&staging.History{})
	for f := range a.writers {
		a.journalLoss(f)
	}
	return err
}

// Resume takes up the changes in a folder. It reports whether the last of them were lost to a power cut.
func (a *Area) Resume(folder *staging.Folder) (dropped bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	history, err := a.replay(folder)
	if err != nil {
		return false, err
	}
	stored, err := folder.DataFiles()
	if err != nil {
		return false, err
	}
	if a.store, err = folder.OpenWriter(history); err != nil {
		return false, err
	}
	a.resumeLosses()
	needed := map[uint64]bool{}
	for _, e := range a.overlay {
		if e.file != nil {
			needed[e.file.data] = true
		}
	}
	for _, data := range stored {
		if !needed[data] {
			a.abandon(abandoned{data: data, since: a.version})
		}
	}
	a.scheduleCheckpoint()
	return history.Dropped, nil
}

func (a *Area) replay(folder *staging.Folder) (*staging.History, error) {
	return folder.Replay(func(records []staging.Record) error { return a.apply(records, folder) })
}
