package pack

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/moby/sys/mountinfo"

	"ztfs/fs/internal/disk"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// NewFolder is a folder that is filled under a hidden name, and then appears whole by one rename.
type NewFolder struct {
	// Path is the hidden folder.
	Path string

	disk    disk.Disk
	dest    string
	lock    *disk.File
	folders []string
}

// BeginFolder starts the folder dest, which must be absent or empty. It clears away an attempt that was killed.
func BeginFolder(d disk.Disk, dest string) (*NewFolder, error) {
	dest = paths.Real(dest)
	entries, err := os.ReadDir(dest)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(entries) > 0 {
		return nil, fmt.Errorf("%s is not empty, and ztfs writes a library only as a new folder; "+
			"choose another, or remove it", dest)
	}
	// No rename replaces a mount point, and a shell would be left in the folder that was replaced.
	working, _ := os.Getwd()
	if mounted, _ := mountinfo.Mounted(dest); mounted || paths.Same(dest, working) {
		return nil, fmt.Errorf("%s is a mount point or the working directory, and ztfs writes a library only "+
			"as a new folder; name one within it, such as %s/", dest, filepath.Join(dest, "models"))
	}
	if err := os.MkdirAll(filepath.Dir(dest), 0o777); err != nil {
		return nil, err
	}
	hidden := filepath.Join(filepath.Dir(dest), ".ztfs-"+filepath.Base(dest))
	lock, err := d.Lock(hidden+".lock", os.O_RDWR|os.O_CREATE, syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, disk.ErrLocked) {
		return nil, fmt.Errorf("another ztfs is writing %s; wait for it to end", dest)
	}
	if err != nil {
		return nil, err
	}
	f := &NewFolder{Path: hidden, disk: d, dest: dest, lock: lock}
	if err := d.RemoveAll(hidden); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Mkdir makes the folder name within it. The first is ".", which keeps the mode of an empty dest.
func (f *NewFolder) Mkdir(name string) error {
	path, mode := filepath.Join(f.Path, name), fs.FileMode(0o777)
	if info, err := os.Stat(f.dest); err == nil && name == "." {
		mode = info.Mode().Perm()
	}
	f.folders = append(f.folders, path)
	return f.disk.Mkdir(path, mode)
}

// Put writes a file within it.
func (f *NewFolder) Put(name string, data mmapio.Source) error {
	if err := mmapio.Err(data); err != nil {
		return err
	}
	file, err := f.disk.Create(filepath.Join(f.Path, name), 0o666)
	if err != nil {
		return err
	}
	w := mmapio.NewWriter(file)
	_ = w.Copy(data) // The error sticks.
	err = w.Flush()
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// Commit puts the folder in its place. The rename fails if dest has been filled meanwhile.
func (f *NewFolder) Commit() error {
	for _, folder := range f.folders {
		if err := f.disk.SyncDir(folder); err != nil {
			return err
		}
	}
	_ = f.disk.Rmdir(f.dest) // If it is in the way, the rename says so.
	if err := f.disk.Rename(f.Path, f.dest); err != nil {
		return err
	}
	return f.disk.SyncDir(filepath.Dir(f.dest))
}

// Close removes whatever was not committed. What it cannot remove, the next attempt does.
func (f *NewFolder) Close() {
	_ = f.disk.RemoveAll(f.Path)
	_ = f.disk.RemoveAll(f.Path + ".lock")
	_ = f.lock.Close()
}
