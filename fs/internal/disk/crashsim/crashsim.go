// Package crashsim records what a [disk.Disk] does to a folder, and then gives the
// states in which a power cut at any of its calls could have left that folder.
//
// It assumes little of the disk. Until a file is synced, each of its sectors, its size and its time
// may be that of any moment since the last sync, so writes are lost, reordered and torn. Until a
// folder is synced, any of the changes to its names may be lost. It does assume that a sector is
// written whole, that a rename happens whole, and that a shift of blocks leaves one hole.
//
// It learns of changes by looking at the folder before each call, so it also sees what the kernel copies.
package crashsim

import (
	"bytes"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/fs/internal/disk"
)

// Recorder holds the history of a folder. A moment is the number of calls that have been made.
type Recorder struct {
	t    testing.TB
	root string

	mu      sync.Mutex
	calls   []string
	nodes   map[uint64]*node // by inode
	top     *node
	changes []*change
}

// node is a file or a folder.
type node struct {
	// open keeps the inode from being used again.
	open     *os.File
	names    map[string]*node // as last seen; nil for a file
	versions []version
	syncs    []int // the moments just before each sync
}

type version struct {
	moment int
	data   []byte
	time   time.Time
	// moved says that blocks were shifted, which mixes with no other version.
	moved bool
}

// change gives a node a name, takes one away, or does both at once.
type change struct {
	moment   int
	node     *node
	from, to place
	durable  int // the first moment at which it cannot be lost
}

type place struct {
	dir  *node
	name string
}

// Record starts a history of root, whose present content counts as synced.
func Record(t testing.TB, root string) *Recorder {
	r := &Recorder{t: t, root: root, nodes: map[uint64]*node{}}
	r.observe()
	for _, c := range r.changes {
		c.durable = 0
	}
	return r
}

// Disk returns a disk whose calls are recorded. boot stands for the system's boot ID.
func (r *Recorder) Disk(boot string) disk.Disk {
	return disk.Disk{Intercept: r.intercept, Simulated: true, Boot: boot}
}

// Now returns the present moment.
func (r *Recorder) Now() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.calls)
}

// Call describes the call that led to a moment.
func (r *Recorder) Call(moment int) string {
	if moment == 0 {
		return "the start"
	}
	return r.calls[moment-1]
}

// Stop ends the history.
func (r *Recorder) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observe()
	for _, n := range r.nodes {
		require.NoError(r.t, n.open.Close())
	}
}

func (r *Recorder) intercept(call, path string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observe()
	now := len(r.calls)
	r.calls = append(r.calls, call+" "+path)
	if call != "sync" && call != "syncdir" {
		return nil
	}
	n := r.nodeAt(path)
	n.syncs = append(n.syncs, now)
	for _, c := range r.changes {
		if c.to.dir == n || c.to.dir == nil && c.from.dir == n {
			c.durable = min(c.durable, now+1)
		}
	}
	return nil
}

func (r *Recorder) nodeAt(path string) *node {
	info, err := os.Lstat(path)
	require.NoError(r.t, err)
	inode := info.Sys().(*syscall.Stat_t).Ino
	if r.nodes[inode] == nil {
		n := &node{}
		n.open, err = os.Open(path)
		require.NoError(r.t, err)
		if r.nodes[inode] = n; info.IsDir() {
			n.names = map[string]*node{}
		}
	}
	return r.nodes[inode]
}

// observe notes what has changed since it last looked. A name that went and one that came are a rename if they have the same node.
func (r *Recorder) observe() {
	var seen []*change
	changeOf := func(n *node) *change {
		i := slices.IndexFunc(seen, func(c *change) bool { return c.node == n })
		if i < 0 {
			i, seen = len(seen), append(seen, &change{moment: len(r.calls), node: n, durable: math.MaxInt})
		}
		return seen[i]
	}
	var visit func(path string) *node
	visit = func(path string) *node {
		n := r.nodeAt(path)
		if n.names == nil {
			r.observeFile(n)
			return n
		}
		entries, err := os.ReadDir(path)
		require.NoError(r.t, err)
		gone := n.names
		n.names = map[string]*node{}
		for _, entry := range entries {
			name := entry.Name()
			if n.names[name] = visit(filepath.Join(path, name)); n.names[name] != gone[name] {
				changeOf(n.names[name]).to = place{n, name}
			}
			delete(gone, name)
		}
		for _, name := range slices.Sorted(maps.Keys(gone)) {
			changeOf(gone[name]).from = place{n, name}
		}
		return n
	}
	r.top = visit(r.root)
	r.changes = append(r.changes, seen...)
}

func (r *Recorder) observeFile(n *node) {
	info, err := n.open.Stat()
	require.NoError(r.t, err)
	now := version{moment: len(r.calls), data: make([]byte, info.Size()), time: info.ModTime()}
	_, err = n.open.ReadAt(now.data, 0)
	require.NoError(r.t, err)
	if len(n.versions) > 0 {
		last := n.versions[len(n.versions)-1]
		if bytes.Equal(last.data, now.data) && last.time.Equal(now.time) {
			return
		}
		n.versions = append(n.versions, halfShifts(r.Call(now.moment), last, &now)...)
	}
	n.versions = append(n.versions, now)
}
