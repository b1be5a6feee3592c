package tree

import (
	"cmp"
	"hash/crc32"
	"hash/maphash"
	"io/fs"
	"syscall"
	"time"

	"ztfs/fs/internal/overlay"
	"ztfs/mmapio"
)

// Node is a file or a folder.
type Node struct {
	Key Key
	// Data is nil for a folder.
	Data mmapio.Source
	// Volatile says that the node's path may come to mean another without anyone touching that path.
	Volatile bool

	tree     *Tree
	file     *overlay.File // nil for folders and in views
	view     *viewFile     // nil for folders and outside views
	editable *editableFile // nil but for the files of views that take writes
	writable bool
	// version is the area's version that Data shows, unless Data is file itself.
	version uint64
}

// Key identifies a node. The bytes under one key change only by writes to that node.
type Key struct {
	file    uint64
	path    string
	version uint64
	// A mirror's key has its time too, since the kernel may trust the first that it was told.
	modTime int64
}

// FolderKey returns the key of the folder at path.
func FolderKey(path string) Key { return Key{path: path} }

// Path returns the path of a folder, or of a file in a view.
func (k Key) Path() string { return k.path }

// Attr is what stat shows.
type Attr struct {
	// Number follows a file through renames, and is the same in .staging/ and in the root.
	Number  uint64
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
	// Volatile says that the rest may change without anyone touching the node.
	Volatile bool
}

var numberSeed = maphash.MakeSeed()

// Attr describes the node.
func (n *Node) Attr() Attr {
	if n.file != nil {
		info := n.file.Info()
		return Attr{
			Number: info.Number, Size: n.Data.Size(), Mode: info.Mode, ModTime: info.ModTime,
			Volatile: n.Volatile && !n.writable,
		}
	}
	// The high bit keeps these numbers apart from the counted ones.
	attr := Attr{Number: maphash.Comparable(numberSeed, n.Key)>>2 | 1<<62, Mode: fs.ModeDir | 0o755, ModTime: n.tree.ModTime}
	if n.view != nil {
		attr.Size, attr.Mode, attr.ModTime = n.Data.Size(), 0o644, TimeOf(n.view.folder, n.view.modTime)
	}
	if f, ok := n.Data.(*shelvedFile); ok {
		attr.Size, attr.Mode, attr.ModTime = f.size, 0o644, cmp.Or(f.modTime, attr.ModTime)
	}
	return attr
}

// TimeOf returns the time for files that the named steps make from data of the given time. rsync takes two files
// of one size and second to be the same, and float16 is as large as bfloat16. So each has a second of its own.
func TimeOf(steps string, t time.Time) time.Time {
	const spread = 1 << 20 // seconds, which is 12 days
	shift := time.Duration(1+crc32.ChecksumIEEE([]byte(steps))%spread) * time.Second
	if t.Unix() <= spread {
		return t.Add(shift) // tar takes no time before 1970.
	}
	return t.Add(-shift)
}

// Fixed returns the data of a file that no write to the tree can change, and otherwise nil.
func (n *Node) Fixed() mmapio.Source {
	if f, ok := n.Data.(*shelvedFile); ok {
		return f.content()
	}
	switch {
	case n.writable:
		return nil
	case n.view != nil:
		return n.Data
	case n.file == nil || n.Volatile:
		return nil
	}
	return n.file.Original()
}

// heldWhileOpen is data that keeps what it is made from only while it is open.
type heldWhileOpen interface {
	open() error
	close()
}

// Open must be followed by one Close, if it succeeds. It stages nothing.
func (n *Node) Open(forWriting bool) error {
	if forWriting && !n.writable {
		return syscall.EROFS
	}
	err := mmapio.Err(n.Data)
	if n.file != nil {
		err = n.file.Open(forWriting)
	} else if n.editable != nil {
		err = n.editable.open(n.Key, forWriting)
	} else if r, ok := n.Data.(heldWhileOpen); ok {
		err = r.open()
	}
	if err != nil {
		return err
	}
	if n.isSnapshot() {
		n.tree.Area.Hold(n.version)
	}
	if n.view != nil {
		n.tree.noteOpened(n.view)
	}
	return nil
}

// Close undoes Open.
func (n *Node) Close() {
	if n.file != nil {
		n.file.Close()
	} else if n.editable != nil {
		n.editable.close()
	} else if r, ok := n.Data.(heldWhileOpen); ok {
		r.close()
	}
	if n.isSnapshot() {
		n.tree.Area.Release(n.version)
	}
}

func (n *Node) isSnapshot() bool { return n.view != nil || !n.writable }
