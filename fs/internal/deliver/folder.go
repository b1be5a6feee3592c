package deliver

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/mmapio"
)

const (
	// scratchPrefix starts the names of temporary files and receipts, which readers of a folder ignore.
	scratchPrefix  = ".ztfs-part-"
	labelAttribute = "user.ztfs.label"
	maxLabel       = 256
)

// Folder is the [Destination] of a folder on a disk, which other machines may share.
//
// A label holds for one size and time of its file. It is an extended attribute or, where the
// filesystem has none, a receipt: a hidden file that is written before the file appears.
type Folder struct {
	Disk disk.Disk
	// Path is absolute. The folder is made if it is missing.
	Path string

	// namesakes and weights have the access of the files that are being replaced.
	namesakes map[string]*disk.Access
	weights   *disk.Access
}

// Address implements [Destination].
func (f Folder) Address(name string) string { return filepath.Join(f.Path, name) }

// List implements [Destination].
func (f Folder) List(_ context.Context, dir string) (names []string, _ error) {
	entries, err := os.ReadDir(f.Address(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case strings.HasPrefix(name, scratchPrefix):
		case entry.IsDir():
			names = append(names, name+"/")
		default:
			names = append(names, name)
		}
	}
	return names, nil
}

// scratchOf starts the names, at the top of the folder, that serve one file.
func scratchOf(name string) string {
	return fmt.Sprintf("%s%.8x-", scratchPrefix, sha256.Sum256([]byte(name)))
}

func stateOf(info fs.FileInfo) string {
	return fmt.Sprintf("%d-%d", info.Size(), info.ModTime().UnixNano())
}

// Check implements [Destination].
func (f Folder) Check(_ context.Context, name string) (string, error) {
	info, err := os.Lstat(f.Address(name))
	if err != nil {
		return "", err
	}
	value := make([]byte, maxLabel)
	if n, err := unix.Lgetxattr(f.Address(name), labelAttribute, value); err == nil {
		if label, holds := strings.CutSuffix(string(value[:n]), " "+stateOf(info)); holds {
			return label, nil
		}
	}
	receipt, _ := os.ReadFile(f.Address(scratchOf(name) + stateOf(info)))
	return string(receipt), nil
}

// Replacing implements [Destination]. It looks now, since the old files go before the first new one appears.
func (f Folder) Replacing(files, weights []string) Destination {
	f.namesakes = map[string]*disk.Access{}
	for _, name := range files {
		f.namesakes[name] = accessAfter(f.Address(name))
	}
	f.weights = accessAfter(disk.MostPrivate(f.Path, weights))
	return f
}

// accessAfter returns the access of the file that succeeds one, or nil. Its owner must be able to label it.
func accessAfter(path string) *disk.Access {
	access := disk.AccessOf(path)
	if access != nil {
		access.Mode = access.Mode.Perm() | 0o600
	}
	return access
}

// Put implements [Destination].
func (f Folder) Put(ctx context.Context, file model.Output, label string, progress func(int64)) (Pending, error) {
	if err := f.makeFolder("."); err != nil {
		return nil, err
	}
	p := &pendingFile{folder: f, name: file.Name, label: label, path: f.Address(scratchOf(file.Name) + rand.Text())}
	access, mode := cmp.Or(f.namesakes[file.Name], f.weights), fs.FileMode(0o666)
	if access != nil {
		mode = 0o600 // Until it has the old file's owner.
	}
	var err error
	p.file, err = f.Disk.Until(ctx).Create(p.path, mode)
	if err != nil {
		return nil, err
	}
	w := mmapio.NewWriter(p.file)
	w.Progress = progress
	if err = file.Write(w); err == nil {
		err = w.Flush()
	}
	if err == nil && access != nil {
		err = p.file.SetAccess(access)
	}
	if err != nil {
		p.Abort()
		return nil, err
	}
	return p, nil
}

// makeFolder follows no link below the top, since one could lead into the source.
func (f Folder) makeFolder(dir string) error {
	if dir != "." {
		if err := f.makeFolder(path.Dir(dir)); err != nil {
			return err
		}
		if info, err := os.Lstat(f.Address(dir)); err == nil && !info.IsDir() {
			return fmt.Errorf("%s is a file or a link, where a folder is needed; remove it", f.Address(dir))
		}
	}
	if err := f.Disk.Mkdir(f.Address(dir), 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Remove implements [Destination].
func (f Folder) Remove(_ context.Context, name string) error {
	if err := f.makeFolder(path.Dir(name)); err != nil {
		return err
	}
	if err := f.Disk.RemoveAll(f.Address(name)); err != nil {
		return err
	}
	return f.Disk.SyncDir(f.Address(path.Dir(name)))
}

// Move implements [Destination].
func (f Folder) Move(_ context.Context, from, to string) error {
	if err := errors.Join(f.makeFolder(path.Dir(from)), f.makeFolder(path.Dir(to))); err != nil {
		return err
	}
	if err := f.Disk.Rename(f.Address(from), f.Address(to)); err != nil {
		return err
	}
	return f.Disk.SyncDir(f.Address(path.Dir(to)))
}

// Tidy implements [Destination].
func (f Folder) Tidy(_ context.Context, names []string) {
	ours := map[string]bool{}
	for _, name := range names {
		ours[scratchOf(name)] = true
	}
	entries, _ := os.ReadDir(f.Path)
	length := len(scratchOf(""))
	for _, entry := range entries {
		if name := entry.Name(); len(name) > length && ours[name[:length]] {
			_ = f.Disk.RemoveAll(f.Address(name)) // It only takes room.
		}
	}
}

// pendingFile lies at a temporary path of its own, so that two workers may write one file at once.
type pendingFile struct {
	folder            Folder
	name, label, path string
	file              *disk.File // nil once it is closed
	err               error
}

func (p *pendingFile) Wait() error {
	if p.file != nil {
		p.err = errors.Join(p.seal(), p.file.Close())
		p.file = nil
	}
	return p.err
}

// seal syncs before it looks at the time, which a file server sets as the bytes arrive.
func (p *pendingFile) seal() error {
	if err := p.file.Sync(); err != nil {
		return err
	}
	info, err := os.Stat(p.path)
	if err != nil {
		return err
	}
	if p.file.SetAttribute(labelAttribute, []byte(p.label+" "+stateOf(info))) == nil {
		return p.file.Sync()
	}
	receipt := p.folder.Address(scratchOf(p.name) + stateOf(info))
	return os.WriteFile(receipt, []byte(p.label), 0o666) // If it is lost, the file only does not count.
}

func (p *pendingFile) Commit(replace bool) error {
	if err := p.Wait(); err != nil {
		return err
	}
	if _, err := os.Lstat(p.folder.Address(p.name)); err == nil && !replace {
		return fs.ErrExist
	}
	return p.folder.Move(context.Background(), filepath.Base(p.path), p.name)
}

func (p *pendingFile) Abort() {
	if p.file != nil {
		p.file.Close()
		p.file, p.err = nil, fs.ErrClosed
	}
	_ = p.folder.Disk.RemoveAll(p.path) // Whoever finishes the model tries again.
}
