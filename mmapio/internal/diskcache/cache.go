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
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"ztfs/internal/paths"
	"ztfs/mmapio/internal/errkind"
)

const (
	// folderName carries the version of the layout.
	folderName = "ztfs-blocks-v1"
	// usageName is a file that holds an upper bound of the room that the segments take.
	usageName = "usage"
	// fullDisk is the free room below which the user is told why nothing is kept.
	fullDisk = 16 << 20
)

var segmentName = regexp.MustCompile(`^([0-9a-f]{32})-\d+$`)

// Cache is a folder of segments. When it is full, those read least recently go.
type Cache struct {
	// Modest keeps the cache within a quarter of the room that its disk would have without it.
	Modest bool

	dir   string
	owned atomic.Bool
	// writing is the room that this process has charged, and not yet filled.
	writing atomic.Int64

	mu    sync.Mutex // spares this process's threads the wait for the lock on the usage file
	limit int64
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

// charge makes room for a write, and adds it to the usage. It reports whether the write fits.
func (c *Cache) charge(room int64) (fits bool, err error) {
	err = c.updateUsage(func(usage int64) (_ int64, err error) {
		if !c.counted || usage < 0 {
			if usage, err = c.shrink(math.MaxInt64); err != nil {
				return 0, err
			}
			c.counted = true
		}
		limit := c.limit
		if c.Modest {
			limit = min(limit, (usage+freeRoom(c.dir))/4)
		}
		if usage > limit-room {
			writing := c.writing.Load()
			usage, err = c.shrink(limit - room - writing)
			usage += writing
		}
		fits = err == nil && usage <= limit-room
		if fits {
			c.writing.Add(room)
			usage += room
		}
		return usage, err
	})
	if err == nil && !fits && freeRoom(c.dir) < fullDisk {
		err = syscall.ENOSPC
	}
	return fits, err
}

// freeRoom returns more than any cache takes if the filesystem does not say.
func freeRoom(dir string) int64 {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64 / 2
	}
	return int64(disk.Bavail * uint64(disk.Bsize))
}

// Yield leaves need bytes free in dir, as far as the cache is to blame. It evicts now, and stays that small.
func (c *Cache) Yield(dir string, need int64) {
	ours := c.dir
	for ; !exists(ours); ours = filepath.Dir(ours) {
		if ours == filepath.Dir(ours) {
			return
		}
	}
	var a, b unix.Stat_t
	if unix.Stat(ours, &a) != nil || unix.Stat(dir, &b) != nil || a.Dev != b.Dev {
		return
	}
	// Half of the spare room is left too, since need is an estimate.
	lower := func(usage int64) { c.limit = min(c.limit, max(usage+freeRoom(dir)-need, 0)/2) }
	if c.check() != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		lower(0)
		return
	}
	_ = c.updateUsage(func(int64) (int64, error) { // Whoever needs the room reports that it is missing.
		usage, err := c.shrink(math.MaxInt64)
		if err != nil {
			return 0, err
		}
		lower(usage)
		if freeRoom(dir) >= need+need/8 {
			return usage, nil
		}
		return c.shrink(c.limit)
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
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
	usage, err = update(usage)
	if err != nil {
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
		return files, errkind.UnlessMissing(err)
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
		return errkind.UnlessMissing(err)
	}
	return c.updateUsage(func(int64) (int64, error) { return c.shrink(0) })
}
