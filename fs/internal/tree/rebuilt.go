package tree

import (
	"sync"
	"sync/atomic"
	"weak"

	"ztfs/mmapio"
)

// rebuilt is a file that holds a model's metadata in memory, which may be a tokenizer of many megabytes.
// There is no end to the views that have one, and the kernel keeps every file that it has seen. So the
// garbage collector may take the bytes while the file is closed, and they are then built again.
type rebuilt struct {
	size  int64
	build func() (mmapio.Source, error)

	mu    sync.Mutex
	built weak.Pointer[mmapio.Source]
	kept  *mmapio.Source // while the file is open
	opens int
}

// lastBuilt spares the open that follows a lookup from building the file again.
var lastBuilt atomic.Pointer[mmapio.Source]

// newRebuilt builds the file once, for its size. build must give the same bytes every time.
func newRebuilt(build func() (mmapio.Source, error)) (mmapio.Source, error) {
	r := &rebuilt{build: build}
	data, err := r.get()
	if err != nil {
		return nil, err
	}
	r.size = data.Size()
	return r, nil
}

func (r *rebuilt) get() (mmapio.Source, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	data := r.built.Value()
	if data == nil {
		built, err := r.build()
		if err != nil {
			return nil, err
		}
		data, r.built = &built, weak.Make(&built)
		lastBuilt.Store(data)
	}
	if r.opens > 0 {
		r.kept = data
	}
	return *data, nil
}

func (r *rebuilt) open() error {
	r.mu.Lock()
	r.opens++
	r.mu.Unlock()
	_, err := r.get()
	if err != nil {
		r.close()
	}
	return err
}

func (r *rebuilt) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.opens--
	if r.opens == 0 {
		r.kept = nil
	}
}

func (r *rebuilt) Size() int64 { return r.size }

func (r *rebuilt) ReadAt(p []byte, off int64) (int, error) {
	data, err := r.get()
	if err != nil {
		return 0, err
	}
	return data.ReadAt(p, off)
}

func (r *rebuilt) Locate(off int64) (mmapio.Extent, bool) {
	data, err := r.get()
	if err != nil {
		return mmapio.Extent{}, false
	}
	return mmapio.Locate(data, off)
}
