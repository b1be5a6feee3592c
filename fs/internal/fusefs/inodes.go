package fusefs

import (
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"ztfs/fs/internal/tree"
)

// inode is a node that the kernel knows by a number.
type inode struct {
	tree.Node
	id      uint64
	lookups uint64 // guarded by the table's lock
	// name is the path that it was last looked up by, for the log.
	name      string
	primed    atomic.Bool
	displaced displacement

	// opening guards the rest, but for reads of opens and backing. It is held while the file is preloaded.
	opening    sync.Mutex
	opens      atomic.Int64
	unreadable bool // preloading it has failed for good
	backing    atomic.Pointer[backing]
}

// inodes is the table of them. An inode stays until the kernel has forgotten it
// as often as it was told of it. Nothing durable lives here.
type inodes struct {
	mu     sync.RWMutex
	byID   map[uint64]*inode
	byKey  map[tree.Key]*inode
	lastID uint64
}

func newInodes(root tree.Node) *inodes {
	table := &inodes{byID: map[uint64]*inode{}, byKey: map[tree.Key]*inode{}, lastID: fuse.FUSE_ROOT_ID - 1}
	table.remember(root, ".")
	return table
}

// remember counts one lookup of node, and reports whether it is the first.
func (t *inodes) remember(node tree.Node, name string) (n *inode, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n = t.byKey[node.Key]; n == nil {
		t.lastID++
		n = &inode{Node: node, id: t.lastID, name: name}
		t.byID[n.id], t.byKey[node.Key] = n, n
	}
	n.lookups++
	return n, n.lookups == 1
}

// retain counts a lookup of our own. An open that was interrupted goes on after the kernel has forgotten its inode.
func (t *inodes) retain(id uint64) *inode {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	n.lookups++
	return n
}

// forget returns the inode if that was its last lookup.
func (t *inodes) forget(id, lookups uint64) (gone *inode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return nil
	}
	if n.lookups -= min(lookups, n.lookups); n.lookups > 0 {
		return nil
	}
	delete(t.byID, id)
	if t.byKey[n.Key] == n {
		delete(t.byKey, n.Key)
	}
	return n
}

// retire gives the next node with this key a new number. The kernel never revives a folder that it has removed.
func (t *inodes) retire(key tree.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byKey, key)
}

// get takes a number from the kernel, which uses none that it has forgotten.
func (t *inodes) get(id uint64) *inode {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *inodes) find(key tree.Key) *inode {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byKey[key]
}
