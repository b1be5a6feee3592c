// Package serve gives a model's tree to the Python package, as HTTP on a private socket.
// The two are built together, so the protocol has no version.
package serve

import (
	"context"
	"errors"
	"fmt"
	iofs "io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Tree is what is served.
type Tree struct {
	Model *model.Model
	// File returns the file of the tree at a path.
	File func(path string) (mmapio.Source, error)
	// Remote tells the client to read in order, so that we can fetch far ahead of it.
	Remote bool
}

// Serve answers until ctx ends. It calls ready with the path of the socket.
func Serve(ctx context.Context, tree Tree, ready func(socket string)) error {
	dir, err := os.MkdirTemp("", "ztfs-") // Only its owner may enter it.
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a short path on a local disk", err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /index", handler(tree.index))
	routes.Handle("GET /size", handler(tree.size))
	routes.Handle("GET /check", handler(tree.check))
	routes.Handle("GET /read", handler(tree.read))
	server := &http.Server{Handler: routes, ConnState: widen}
	go server.Serve(listener) //nolint:errcheck // It ends only by Shutdown.
	ready(listener.Addr().String())
	<-ctx.Done()
	return server.Shutdown(context.Background())
}

// widen lets us decode a piece while the client takes the last.
func widen(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		_ = conn.(*net.UnixConn).SetWriteBuffer(2 * pieceSize) // A narrow one is only slower.
	}
}

// handler writes nothing if it fails, so that the client gets the message.
type handler func(w http.ResponseWriter, r *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch err := h(w, r); {
	case errors.Is(err, iofs.ErrNotExist):
		http.Error(w, mmapio.Redact(err.Error()), http.StatusNotFound)
	case err != nil:
		http.Error(w, mmapio.Redact(err.Error()), http.StatusInternalServerError)
	}
}

func (t Tree) size(w http.ResponseWriter, r *http.Request) error {
	data, err := t.File(r.FormValue("path"))
	if err != nil {
		return err
	}
	if err := mmapio.Err(data); err != nil {
		return err
	}
	_, err = fmt.Fprint(w, data.Size())
	return err
}

// pieceSize keeps decoded bytes in the processor's cache until they are sent.
const pieceSize = 256 << 10

var buffers = sync.Pool{New: func() any { return new([pieceSize]byte) }}

// read cuts its answer short at a failure after the first piece. The client asks for the rest, and so gets the message.
func (t Tree) read(w http.ResponseWriter, r *http.Request) error {
	path := r.FormValue("path")
	offset, errOffset := strconv.ParseUint(r.FormValue("offset"), 10, 62)
	length, errLength := strconv.ParseUint(r.FormValue("length"), 10, 62)
	if errOffset != nil || errLength != nil {
		return errors.New("a read needs an offset and a length")
	}
	data, err := t.File(path)
	if err != nil {
		return err
	}
	buffer := buffers.Get().(*[pieceSize]byte)
	defer buffers.Put(buffer)
	w.Header().Set("Content-Type", "application/octet-stream")
	for sent := uint64(0); sent < length && err == nil; sent += pieceSize {
		piece := buffer[:min(pieceSize, length-sent)]
		if err = mmapio.ReadFull(data, piece, int64(offset+sent)); err == nil {
			_, err = w.Write(piece)
		} else if sent == 0 {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// check reads a file through, which checks its digest.
func (t Tree) check(_ http.ResponseWriter, r *http.Request) error {
	path := r.FormValue("path")
	data, err := t.File(path)
	if err != nil {
		return err
	}
	if err := mmapio.EachChunk(data, pieceSize, func([]byte, int64) error { return nil }); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
