package hdf5

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zlib"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// The filters that ztfs undoes.
const (
	filterGzip       = 1
	filterShuffle    = 2
	filterFletcher32 = 3
)

var filterNames = map[int64]string{
	filterGzip: "gzip", filterShuffle: "shuffle", filterFletcher32: "fletcher32",
	4: "szip", 5: "nbit", 6: "scaleoffset", 32000: "lzf",
}

type filter struct {
	id int64
	// width is the size of the elements that were shuffled.
	width int64
}

// pipeline is filters in the order in which they were applied.
type pipeline []filter

func (f *fields) pipeline() (p pipeline) {
	version, count := f.int(1), f.int(1)
	alignment := int64(1)
	if version == 1 {
		alignment = 8
		f.skip(6)
	}
	for range count {
		id, nameSize := f.int(2), int64(0)
		if version == 1 || id >= 256 {
			nameSize = f.int(2)
		}
		valueCount := f.skip(2).int(2)
		name := cString(f.padded(nameSize, alignment))
		values, width := f.fields(f.padded(4*valueCount, alignment)), int64(0)
		switch {
		case id == filterShuffle:
			width = max(values.int(4), 1)
		case id != filterGzip && id != filterFletcher32:
			f.fail(unsupported("it needs the HDF5 filter %.40q (%d), which ztfs lacks; rewrite the file with `h5repack -f GZIP=4`", cmp.Or(filterNames[id], name), id))
		}
		if slices.ContainsFunc(p, func(earlier filter) bool { return earlier.id == id }) {
			f.fail(unsupported("it has the filter %s twice; rewrite the file with `h5repack -f GZIP=4`", filterNames[id]))
		}
		p = append(p, filter{id, width})
	}
	return p
}

func (p pipeline) encoding() string {
	encoding := model.Raw
	for _, f := range p {
		encoding = then(encoding, filterNames[f.id])
	}
	if len(p) == 0 {
		return "chunked"
	}
	return encoding
}

// without drops the filters whose bits are set.
func (p pipeline) without(skipped uint32) (applied pipeline) {
	for i, f := range p {
		if skipped>>i&1 == 0 {
			applied = append(applied, f)
		}
	}
	return applied
}

// sizeAfter returns the size of a chunk after filters that do not compress.
func (p pipeline) sizeAfter(size int64) int64 {
	if slices.ContainsFunc(p, func(f filter) bool { return f.id == filterFletcher32 }) {
		return size + 4
	}
	return size
}

// workbench is what decoding one chunk needs.
type workbench struct {
	buffers  [2][]byte
	inflater io.Reader
}

var workbenches = sync.Pool{New: func() any { return new(workbench) }}

// next returns a buffer other than the last one returned.
func (w *workbench) next(size int64) []byte {
	w.buffers[0], w.buffers[1] = slices.Grow(w.buffers[1][:0], int(size))[:size], w.buffers[0]
	return w.buffers[0]
}

func (w *workbench) inflate(dst, src []byte) (err error) {
	if resetter, ok := w.inflater.(zlib.Resetter); ok {
		err = resetter.Reset(bytes.NewReader(src), nil)
	} else {
		w.inflater, err = zlib.NewReader(bytes.NewReader(src))
	}
	if err == nil {
		err = mmapio.DecodeAll(dst, w.inflater)
	}
	if err != nil {
		w.inflater = nil
		return mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("a gzip chunk is damaged: %w", err))
	}
	return nil
}

// decode fills dst with a whole chunk.
func (p pipeline) decode(dst []byte, stored mmapio.Source) error {
	if stored.Size() > 2*int64(len(dst))+1024 {
		return damaged("a chunk is far larger than its content")
	}
	w := workbenches.Get().(*workbench)
	defer workbenches.Put(w)
	data := w.next(stored.Size())
	err := mmapio.ReadFull(stored, data, 0)
	for i := len(p) - 1; i >= 0 && err == nil; i-- {
		src := data
		// The last step needs no buffer of its own.
		room := func(size int64) []byte {
			if i == 0 && size == int64(len(dst)) {
				return dst
			}
			return w.next(size)
		}
		switch p[i].id {
		case filterFletcher32:
			_, err = withoutFletcher32(mmapio.Bytes(src))
			data = src[:max(len(src)-4, 0)]
		case filterGzip:
			data = room(p[:i].sizeAfter(int64(len(dst))))
			err = w.inflate(data, src)
		case filterShuffle:
			data = room(int64(len(src)))
			unshuffle(data, src, int(p[i].width))
		}
	}
	if err == nil && len(data) != len(dst) {
		return damaged("a chunk has the wrong size")
	}
	copy(dst, data) // It costs nothing if data is dst.
	return err
}

// stream returns the size bytes of a chunk that is too large to hold in memory.
func (p pipeline) stream(data mmapio.Source, size int64, cache *mmapio.Cache) (_ mmapio.Source, err error) {
	for i, f := range slices.Backward(p) {
		switch src := data; f.id {
		case filterFletcher32:
			if data, err = withoutFletcher32(src); err != nil {
				return nil, err
			}
		case filterGzip:
			data = cache.Stream(p[:i].sizeAfter(size), func() (io.ReadCloser, error) {
				return zlib.NewReader(bufio.NewReaderSize(mmapio.NewReader(src), 256<<10))
			})
		case filterShuffle:
			count, odd := src.Size()/f.width, src.Size()%f.width
			data = mmapio.Join(cache.FromColumnMajor(src, 1, count, f.width), mmapio.Slice(src, count*f.width, odd))
		}
	}
	if data.Size() != size {
		return nil, damaged("a chunk has the wrong size")
	}
	return data, nil
}
