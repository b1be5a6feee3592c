package mtx

import (
	"encoding/binary"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// yield returns how many elements of the tensor come from b.
func (b block) yield() int64 { return b.count + b.mirrors - b.dropped }

// sparse returns the parts of the tensor. A block is one frame of rows, columns
// and values, so that it is parsed once for all three.
func (f *file) sparse(cache *mmapio.Cache) []model.Part {
	blocks := slices.DeleteFunc(slices.Clone(f.blocks), func(b block) bool { return b.yield() == 0 })
	width := f.field.width()
	ends, end := make([]int64, len(blocks)), int64(0)
	for i, b := range blocks {
		end += b.yield() * (16 + width)
		ends[i] = end
	}
	frames := cache.Frames(ends, func(i int, dst []byte) error { return f.decodeSparse(blocks[i], dst) })
	var rows, cols, values []mmapio.Source
	for i, b := range blocks {
		n := b.yield()
		start := ends[i] - n*(16+width)
		rows = append(rows, mmapio.Slice(frames, start, 8*n))
		cols = append(cols, mmapio.Slice(frames, start+8*n, 8*n))
		values = append(values, mmapio.Slice(frames, start+16*n, width*n))
	}
	return []model.Part{
		{Role: "values", DType: f.field.dtype(), Data: mmapio.Join(values...)},
		{Role: "coords", DType: convert.Int64, Data: mmapio.Join(append(rows, cols...)...)},
	}
}

func (f *file) decodeSparse(b block, dst []byte) error {
	p, err := f.load(b)
	if err != nil {
		return err
	}
	defer parsedPool.Put(p)
	entries := p.entries
	if len(f.repeats) > 0 || f.symmetry != general {
		entries = f.expand(b, entries)
	}
	if int64(len(entries)) != b.yield() {
		return mmapio.ErrChanged
	}
	n, width := len(entries), int(f.field.width())
	rows, cols, values := dst, dst[8*n:], dst[16*n:]
	for i := range entries {
		e := &entries[i]
		binary.LittleEndian.PutUint64(rows[8*i:], uint64(e.row))
		binary.LittleEndian.PutUint64(cols[8*i:], uint64(e.col))
		f.field.put(values[width*i:], e.value)
	}
	return nil
}

// expand returns the entries of a block with their mirrors, and with each repeated cell once.
func (f *file) expand(b block, entries []entry) []entry {
	all := make([]entry, 0, b.yield())
	for i, e := range entries {
		if r, repeated := f.repeats[f.cell(e)]; repeated {
			if e.value = r.sum; r.first != b.first+int64(i) {
				continue
			}
		}
		if all = append(all, e); f.hasMirror(e) {
			all = append(all, f.mirrored(e))
		}
	}
	return all
}
