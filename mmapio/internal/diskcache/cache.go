// Package diskcache keeps fetched bytes on disk for all of a user's processes.
//
// Each page has a checksum, and a page that fails it is a miss. So data needs no
// lock and no sync: two writers of a page write the same bytes, and whatever a crash
// or a full disk tears is fetched again. Files are named by digests alone.
package diskcache

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"ztfs/internal/paths"
)

const (
	// folderName carries the version of the layout.
	folderName = "ztfs-blocks-v1"
	// usageName is a file that holds an upper bound of the room that the segments take.
	usageName = "usage"
)

var segmentName = regexp.MustCompile(`^([0-9a-f]{32})-\d+$`)

// Cache is a folder of segments. When it is full, those read least recently go.
type Cache struct {
	dir   string
	limit int64
	owned atomic.Bool

	mu sync.Mutex // spares this process's threads the wait for the lock on the usage file
	// counted says that this process has measured the usage, which a crash may have left too low.
	counted bool
}

// New returns the cache under dir. It touches no file.
func New(dir string, limit int64) *Cache {
	return &Cache{dir: filepath.Join(dir, folderName), limit: limit}
}

// check fails unless the folder is this user's: in a shared place, anyone could have made it.
func (c *Cache) check() error {
	if c.owned.Load() {
		return nil
	}
	info, err := os.Lstat(c.dir)
	if err == nil && (!info.IsDir() || paths.Owner(info) != os.Geteuid()) {
		err = fmt.Errorf("%s is not a folder of this user's", c.dir)
	}
	c.owned.Store(err == nil)
	return err
}

// charge adds to the usage what has been written.
func (c *Cache) charge(room int64) error {
	return c.updateUsage(func(usage int64) (int64, error) {
		if c.counted && usage >= 0 && usage <= c.limit-room {
			return usage + room, nil
		}
		c.counted = true
		return c.shrink(c.limit)
	})
}

// updateUsage runs update under the lock that all processes share. The usage is negative if it is unknown.
func (c *Cache) updateUsage(update func(usage int64) (int64, error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	file, err := os.OpenFile(filepath.Join(c.dir, usageName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
	}
	var usage int64
	if binary.Read(file, binary.LittleEndian, &usage) != nil {
		usage = -1
	}
	if usage, err = update(usage); err != nil {
		return err
	}
	return binary.Write(io.NewOffsetWriter(file, 0), binary.LittleEndian, usage)
}

// shrink returns the true usage. If that is near limit it first evicts a tenth, so that scans are rare.
func (c *Cache) shrink(limit int64) (int64, error) {
	segments, err := c.segments()
	var usage int64
	for _, segment := range segments {
		usage += roomOf(segment)
	}
	for _, segment := range segments {
		if usage <= limit-limit/10 && limit > 0 {
			break
		}
		if err := os.Remove(filepath.Join(c.dir, segment.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		usage -= roomOf(segment)
	}
	return usage, err
}

// segments returns the least recently used first.
func (c *Cache) segments() ([]fs.FileInfo, error) {
	entries, err := os.ReadDir(c.dir)
	var segments []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && segmentName.MatchString(entry.Name()) {
			segments = append(segments, info)
		}
	}
	slices.SortFunc(segments, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return segments, err
}

func roomOf(segment fs.FileInfo) int64 { return segment.Sys().(*syscall.Stat_t).Blocks * 512 }

// File is what the cache holds of one version of a remote file.
type File struct {
	Address string `json:"address"`
	Size    int64  `json:"size"`
	// Bytes is the room that it takes on disk.
	Bytes int64 `json:"bytes"`
}

// List returns the files by address.
func (c *Cache) List() ([]File, error) {
	files := []File{}
	if err := c.check(); err != nil {
		return files, unlessMissing(err)
	}
	segments, err := c.segments()
	places := map[string]int{}
	for _, segment := range segments {
		name := segmentName.FindStringSubmatch(segment.Name())[1]
		if _, seen := places[name]; !seen {
			places[name] = len(files)
			l := c.labelOf(segment)
			files = append(files, File{Address: l.Address, Size: l.Size})
		}
		files[places[name]].Bytes += roomOf(segment)
	}
	slices.SortStableFunc(files, func(a, b File) int { return cmp.Compare(a.Address, b.Address) })
	return files, err
}

func (c *Cache) labelOf(segment fs.FileInfo) label {
	l := label{Address: "(unknown)"}
	if file, err := os.Open(filepath.Join(c.dir, segment.Name())); err == nil {
		defer file.Close()
		_ = json.NewDecoder(io.LimitReader(file, tableStart)).Decode(&l) // A torn label stays unknown.
	}
	return l
}

// Clear removes every segment. Processes that use the cache meanwhile fetch again.
func (c *Cache) Clear() error {
	if err := c.check(); err != nil {
		return unlessMissing(err)
	}
	return c.updateUsage(func(int64) (int64, error) { return c.shrink(0) })
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
