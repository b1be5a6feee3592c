package staging

import (
	"cmp"
	"errors"
	"sync"

	"ztfs/fs/internal/disk"
)

// dataFiles opens the data files of a folder. A model may have more of them than a
// process has descriptors, so only the latest stays open: cp makes thousands of writes to it.
type dataFiles struct {
	folder *Folder

	mu   sync.Mutex
	idle openData
	// made holds the files that must exist. To make one of them again would turn its bytes into zeros.
	made map[uint64]bool
	// lost sticks. A close can report that writes which had returned have failed after all, as on NFS.
	lost error
}

type openData struct {
	data uint64
	file *disk.File
}

// use runs body on a data file, which it makes if the number is new.
func (d *dataFiles) use(data uint64, body func(*disk.File) error) (err error) {
	if err := d.folder.Check(); err != nil {
		return err
	}
	open := d.swapIdle(openData{})
	if open.data != data {
		d.close(open)
		open.data = data
		if open.file, err = d.open(data); err != nil {
			return err
		}
	}
	err = body(open.file)
	d.close(d.swapIdle(open))
	return err
}

func (d *dataFiles) open(data uint64) (*disk.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.made[data] {
		return d.folder.disk.Reopen(d.folder.DataPath(data))
	}
	file, err := d.folder.disk.Open(d.folder.DataPath(data))
	d.made[data] = err == nil
	return file, err
}

func (d *dataFiles) remove(data uint64) error {
	d.mu.Lock()
	delete(d.made, data)
	d.mu.Unlock()
	return d.folder.disk.RemoveAll(d.folder.DataPath(data))
}

func (d *dataFiles) swapIdle(next openData) (previous openData) {
	d.mu.Lock()
	defer d.mu.Unlock()
	previous, d.idle = d.idle, next
	return previous
}

// close holds the lock, so that release cannot miss an error that is on its way.
func (d *dataFiles) close(open openData) {
	if open.file != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.lost = cmp.Or(d.lost, open.file.Close())
	}
}

// release closes the idle file, and reports whether any write was ever lost.
func (d *dataFiles) release() error {
	d.close(d.swapIdle(openData{}))
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lost
}

func (d *dataFiles) sync(data uint64) error {
	file, err := d.folder.disk.Reopen(d.folder.DataPath(data))
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
