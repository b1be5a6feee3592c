package mtx

import (
	"io"

	"golang.org/x/sync/errgroup"

	"ztfs/mmapio"
)

// dense returns the array in rows. The file has it in columns, so each band of
// rows needs a little of every block: the values are a stream, which the cache
// parses only once even if they do not fit in memory.
func (f *file) dense(cache *mmapio.Cache) mmapio.Source {
	width := f.field.width()
	stored := cache.Stream(f.entries*width, func() (io.ReadCloser, error) {
		return io.NopCloser(&valueReader{file: f, blocks: f.blocks}), nil
	})
	if f.symmetry == general {
		return cache.FromColumnMajor(stored, width, f.rows, f.cols)
	}
	var columns []mmapio.Source
	for col := range f.cols {
		above := f.firstRow(col)
		columns = append(columns, mmapio.Zeros(above*width), mmapio.Slice(stored, f.columnStart(col)*width, (f.rows-above)*width))
	}
	lower := cache.FromColumnMajor(mmapio.Join(columns...), width, f.rows, f.cols)
	return mmapio.Units(lower.Size(), width, func(dst []byte, first int64) error {
		if err := mmapio.ReadFull(lower, dst, first*width); err != nil {
			return err
		}
		return f.fillUpperTriangle(dst, first, stored)
	})
}

// fillUpperTriangle completes the elements from first on. To the right of the
// diagonal, a row mirrors the stored column of the same number.
func (h *header) fillUpperTriangle(dst []byte, first int64, stored mmapio.Source) error {
	width := h.field.width()
	end := first + int64(len(dst))/width
	for row := first / h.cols; row*h.cols < end; row++ {
		from, to := max(first, row*h.cols+row+1), min(end, (row+1)*h.cols)
		if from >= to {
			continue
		}
		run := dst[(from-first)*width : (to-first)*width]
		if err := mmapio.ReadFull(stored, run, (h.columnStart(row)+from%h.cols-h.firstRow(row))*width); err != nil {
			return err
		}
		for ; len(run) > 0; run = run[width:] {
			h.field.put(run, h.symmetry.mirror(h.field.get(run)))
		}
	}
	return nil
}

// valueReader reads the values of an array in the order of the file.
type valueReader struct {
	file           *file
	blocks         []block
	buffer, unread []byte
}

func (r *valueReader) Read(dst []byte) (int, error) {
	if len(r.unread) == 0 {
		if len(r.blocks) == 0 {
			return 0, io.EOF
		}
		if err := r.refill(); err != nil {
			return 0, err
		}
	}
	n := copy(dst, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// refill parses the next few blocks, on all cores.
func (r *valueReader) refill() error {
	blocks := r.blocks[:min(len(r.blocks), 8)]
	first, last, width := blocks[0].first, blocks[len(blocks)-1], r.file.field.width()
	r.buffer = append(r.buffer[:0], make([]byte, (last.first+last.count-first)*width)...)
	var workers errgroup.Group
	for _, b := range blocks {
		workers.Go(func() error {
			p, err := r.file.load(b)
			if err != nil {
				return err
			}
			defer parsedPool.Put(p)
			for i, e := range p.entries {
				r.file.field.put(r.buffer[(b.first-first+int64(i))*width:], e.value)
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	r.blocks, r.unread = r.blocks[len(blocks):], r.buffer
	return nil
}
