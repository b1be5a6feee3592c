package tree

import (
	"io"
	"io/fs"
	"path"
	"syscall"
	"time"

	"ztfs/mmapio"
)

// FS is a tree as an [fs.FS]. Its files are also an [io.Seeker] and an [io.ReaderAt].
type FS struct{ Tree *Tree }

// Open implements [fs.FS].
func (f FS) Open(name string) (fs.File, error) {
	node, err := f.lookup("open", name)
	if err != nil {
		return nil, err
	}
	info := fileInfo{path.Base(name), node.Attr()}
	if node.Data == nil {
		names, err := f.Tree.List(name)
		if err != nil {
			return nil, &fs.PathError{Op: "open", Path: name, Err: err}
		}
		return &openFolder{fs: f, path: name, info: info, unread: names}, nil
	}
	if err := node.Open(false); err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return &openFile{SectionReader: mmapio.NewReader(node.Data), info: info, node: &node}, nil
}

// Stat implements [fs.StatFS]. Unlike Open, it succeeds for a tensor that cannot be decoded.
func (f FS) Stat(name string) (fs.FileInfo, error) {
	node, err := f.lookup("stat", name)
	if err != nil {
		return nil, err
	}
	return fileInfo{path.Base(name), node.Attr()}, nil
}

func (f FS) lookup(op, name string) (Node, error) {
	if !fs.ValidPath(name) {
		return Node{}, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	node, err := f.Tree.Lookup(name)
	if err != nil {
		return Node{}, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return node, nil
}

type openFile struct {
	*io.SectionReader
	info fileInfo
	node *Node // nil once closed
}

func (f *openFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *openFile) Close() error {
	if f.node == nil {
		return fs.ErrClosed
	}
	f.node.Close()
	f.node = nil
	return nil
}

type openFolder struct {
	fs     FS
	path   string
	info   fileInfo
	unread []string
}

func (f *openFolder) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *openFolder) Close() error               { return nil }

func (f *openFolder) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: f.path, Err: syscall.EISDIR}
}

func (f *openFolder) ReadDir(limit int) ([]fs.DirEntry, error) {
	if limit > 0 && len(f.unread) == 0 {
		return nil, io.EOF
	}
	var entries []fs.DirEntry
	for len(f.unread) > 0 && (limit <= 0 || len(entries) < limit) {
		info, err := f.fs.Stat(path.Join(f.path, f.unread[0]))
		if err != nil {
			return entries, err
		}
		entries, f.unread = append(entries, fs.FileInfoToDirEntry(info)), f.unread[1:]
	}
	return entries, nil
}

type fileInfo struct {
	name string
	attr Attr
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.attr.Size }
func (i fileInfo) Mode() fs.FileMode  { return i.attr.Mode }
func (i fileInfo) ModTime() time.Time { return i.attr.ModTime }
func (i fileInfo) IsDir() bool        { return i.attr.Mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }
