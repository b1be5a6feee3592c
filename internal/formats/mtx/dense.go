package mtx

import (
	"io"

	"ztfs/internal/mmapio"
)

// bandSize is how many bytes of rows are gathered from the columns at a time.
const bandSize = 4 << 20

// dense returns the array in rows. The file has it in columns, so each band of
// rows needs a little of every block: the values are a stream, which the cache
// parses only once even if they do not fit in memory.
func (f *file) dense(cache *mmapio.Cache) mmapio.Source {
	width := f.field.width()
	stored := cache.Stream(f.entries*width, func() (io.ReadCloser, error) {
		return io.NopCloser(&valueReader{file: f, blocks: f.blocks}), nil
	})
	var ends []int64
	for end, size := int64(0), f.rows*f.cols*width; end < size; {
		end = min(end+bandSize, size)
		ends = append(ends, end)
	}
	return cache.Frames(ends, func(i int, dst []byte) error {
		first := int64(i) * bandSize / width
		err := transpose(dst, first, f.cols, width, func(run []byte, col, row int64) error {
			above := min(max(f.firstRow(col)-row, 0), int64(len(run))/width)
			clear(run[:above*width])
			return mmapio.ReadFull(stored, run[above*width:], (f.columnStart(col)+row+above-f.firstRow(col))*width)
		})
		if err != nil || f.symmetry == general {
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

// transpose fills dst with the elements, from first on, of a matrix with rows of
// the given length. It asks readColumn once for what it needs of each column.
func transpose(dst []byte, first, length, width int64, readColumn func(run []byte, col, row int64) error) error {
	count := int64(len(dst)) / width
	buffer := make([]byte, (count/length+1)*width)
	for i := range min(count, length) {
		n := (count - i + length - 1) / length
		if err := readColumn(buffer[:n*width], (first+i)%length, (first+i)/length); err != nil {
			return err
		}
		for k := range n {
			copy(dst[(i+k*length)*width:], buffer[k*width:][:width])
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
		p, err := r.file.load(r.blocks[0])
		if err != nil {
			return 0, err
		}
		defer parsedPool.Put(p)
		width := int(r.file.field.width())
		r.buffer = append(r.buffer[:0], make([]byte, len(p.entries)*width)...)
		for i, e := range p.entries {
			r.file.field.put(r.buffer[i*width:], e.value)
		}
		r.blocks, r.unread = r.blocks[1:], r.buffer
	}
	n := copy(dst, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
