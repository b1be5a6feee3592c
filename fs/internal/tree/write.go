package tree

import (
	"io/fs"
	"syscall"
	"time"

	"ztfs/fs/internal/overlay"
)

// Writable reports whether the node takes changes.
func (n *Node) Writable() bool { return n.writable }

// Write puts p at off in a file that is open for writing.
func (n *Node) Write(p []byte, off int64) error {
	if n.editable == nil {
		_, err := n.file.WriteAt(p, off)
		return err
	}
	d := n.editable.draft.Load()
	if d == nil {
		return syscall.EBADF
	}
	return d.Write(p, off)
}

// Truncate sets the size of a file, which need not be open.
func (n *Node) Truncate(size int64) error {
	if err := n.Open(true); err != nil {
		return err
	}
	defer n.Close()
	if n.editable == nil {
		return n.file.Truncate(size)
	}
	n.editable.draft.Load().Truncate(size)
	return nil
}

// Acknowledge makes the writes so far show everywhere, and survive the end of this process.
func (n *Node) Acknowledge() error {
	if n.editable == nil {
		return nil
	}
	err := n.editable.settle()
	if n.Data.Size() != n.view.data.Size() {
		n.tree.outdateViews() // The kernel takes no other size for this node from us.
	}
	return err
}

// Lose notes that a write has failed, and that its writer may not learn of it.
func (n *Node) Lose(off, size int64) {
	if n.editable != nil {
		off, size = 0, n.staged().Size()
	}
	n.staged().Lose(off, size)
}

// staged returns the file that the writes end in.
func (n *Node) staged() *overlay.File {
	if n.editable != nil {
		return n.editable.config.Target
	}
	return n.file
}

// SetMode changes the mode that a file of the root shows.
func (n *Node) SetMode(mode fs.FileMode) {
	if n.file != nil {
		n.file.SetMode(mode)
	}
}

// SetModTime changes the time that a file of the root shows.
func (n *Node) SetModTime(t time.Time) {
	if n.file != nil {
		n.file.SetModTime(t)
	}
}

// Doubt says that a writer has come whose writes the kernel may hold back, or that one has gone.
func (n *Node) Doubt(doubted bool) { n.staged().Doubt(doubted) }
