package tsar

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"ztfs/formats/internal/codec/literals"
	"ztfs/formats/internal/codec/planes"
	"ztfs/formats/internal/codec/zfp"
	"ztfs/formats/internal/zipfile"
	"ztfs/mmapio"
)

const (
	// The most bytes that one stored byte can stand for: an RLE block, and eight blocks of zeros.
	maxZstdRatio = 128 << 10 / 4
	maxZfpRatio  = 8 * zfp.BlockValues * 8

	// pieceBytes is how much of a tensor is worked on at a time.
	pieceBytes = 256 << 10
)

// scratch holds a piece in any form. Splitting and zfp can both make one grow, by less than half.
type scratch [pieceBytes * 3 / 2]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// decode returns the size bytes that the stages turned into chunks. At most the
// chunks' own streams are cached; joining and widening happen in each read.
// streams counts the chunks of the whole blob.
func decode(cache *mmapio.Cache, stages []stage, chunks []*zipfile.Entry, size int64, streams int) (mmapio.Source, error) {
	if len(stages) == 0 {
		if chunks[0].Size != size {
			return nil, fmt.Errorf("its chunk has %d bytes, but its shape needs %d", chunks[0].Size, size)
		}
		return chunks[0].Data(cache), nil
	}
	first, rest := stages[0], stages[1:]
	layout, narrowing, zfpWidth := splits[first], narrowings[first], zfpWidths[first]
	switch {
	case first == stageZstd && len(rest) == 0:
		return decodeZstd(cache, chunks[0], size, streams)
	case zfpWidth != 0 && len(rest) == 0 && size%int64(zfpWidth) == 0:
		return decodeZfp(cache, chunks[0].Data(cache), zfpWidth, size)
	case narrowing != nil && size%int64(narrowing.wideBytes) == 0:
		narrow, err := decode(cache, rest, chunks, size/int64(narrowing.wideBytes)*int64(narrowing.narrowBytes), streams)
		return widened(narrowing, narrow, size), err
	case layout != nil && size%int64(layout.Width) == 0:
		count, half := size/int64(layout.Width), len(chunks)/2
		exponents, err := decode(cache, rest, chunks[:half], count*int64(layout.Widths[0]), streams)
		if err != nil {
			return nil, err
		}
		fractions, err := decode(cache, rest, chunks[half:], count*int64(layout.Widths[1]), streams)
		return joined(layout, exponents, fractions, size), err
	}
	return nil, mmapio.Mark(errors.ErrUnsupported, fmt.Errorf("its compression stage %d is unknown or out of place", first))
}

func decodeZstd(cache *mmapio.Cache, chunk *zipfile.Entry, size int64, streams int) (mmapio.Source, error) {
	if size < 0 || size/maxZstdRatio > chunk.Size {
		return nil, fmt.Errorf("%d bytes of zstd are too few for its shape", chunk.Size)
	}
	stored := mmapio.Unchecked(chunk.Data(cache)) // Both decoders check the CRC themselves.
	stream := cache.Stream(size, func() (io.ReadCloser, error) {
		return mmapio.OpenZstdAmong(&summed{Source: stored, want: chunk.CRC}, streams)
	})
	// Finding the blocks reads the chunk a second time, which is cheap only in a local file.
	if _, local := mmapio.Locate(stored, 0); local && size > 0 {
		return literals.Open(stored, chunk.CRC, stream), nil
	}
	return stream, nil
}

// summed checks the CRC of a chunk that one reader goes through in order, since tsar's zstd frames have no checksum.
type summed struct {
	mmapio.Source
	next      int64
	sum, want uint32
}

func (s *summed) ReadAt(p []byte, off int64) (int, error) {
	n, err := s.Source.ReadAt(p, off)
	if seen := s.next - off; seen >= 0 && seen < int64(n) {
		s.next, s.sum = off+int64(n), crc32.Update(s.sum, crc32.IEEETable, p[seen:n])
	}
	if s.next == s.Size() && s.sum != s.want {
		return 0, errors.New("a chunk fails its CRC checksum; download or copy the archive again")
	}
	return n, err
}

func decodeZfp(cache *mmapio.Cache, stored mmapio.Source, width int, size int64) (mmapio.Source, error) {
	if size < 0 || size/maxZfpRatio > stored.Size() {
		return nil, zfp.ErrCutOff
	}
	return cache.Resumable(size, pieceBytes, func(position int64, dst []byte) (int64, error) {
		var header [zfp.HeaderBytes]byte
		if err := mmapio.ReadFull(stored, header[:min(zfp.HeaderBytes, stored.Size())], 0); err != nil {
			return 0, err
		}
		decoder, err := zfp.NewDecoder(header, width)
		if err != nil {
			return 0, err
		}
		position = max(position, decoder.Start)
		buffer := scratches.Get().(*scratch)
		defer scratches.Put(buffer)
		src, _ := mmapio.Clip(buffer[:decoder.MaxStoredBytes(len(dst))], position/8, stored.Size())
		if err := mmapio.ReadFull(stored, src, position/8); err != nil {
			return 0, err
		}
		next, err := decoder.Decode(dst, src, int(position%8))
		return position&^7 + int64(next), err
	}), nil
}

func widened(n *narrowing, narrow mmapio.Source, size int64) mmapio.Source {
	return piecewise(size, n.wideBytes, func(dst, buffer []byte, first int64) error {
		src := buffer[:len(dst)/n.wideBytes*n.narrowBytes]
		err := mmapio.ReadFull(narrow, src, first*int64(n.narrowBytes))
		n.widen.Convert(dst, src)
		return err
	})
}

func joined(layout *planes.Layout, exponents, fractions mmapio.Source, size int64) mmapio.Source {
	return piecewise(size, layout.Width, func(dst, buffer []byte, first int64) error {
		e, f := planesIn(buffer, layout, len(dst))
		if err := mmapio.ReadFull(exponents, e, first*int64(layout.Widths[0])); err != nil {
			return err
		}
		err := mmapio.ReadFull(fractions, f, first*int64(layout.Widths[1]))
		layout.Join(dst, e, f)
		return err
	})
}

// planesIn finds room in buffer for the planes of size bytes of values.
func planesIn(buffer []byte, layout *planes.Layout, size int) (exponents, fractions []byte) {
	count := size / layout.Width
	return buffer[:count*layout.Widths[0]], buffer[count*layout.Widths[0]:][:count*layout.Widths[1]]
}

// piecewise returns a source of values that fill computes, at most a piece at a time, with the help of a buffer.
func piecewise(size int64, width int, fill func(dst, buffer []byte, first int64) error) mmapio.Source {
	return mmapio.Units(size, int64(width), func(dst []byte, first int64) (err error) {
		buffer := scratches.Get().(*scratch)
		defer scratches.Put(buffer)
		for len(dst) > 0 && err == nil {
			// Pieces end where the blocks of their planes do, so that none is decoded twice.
			n := min(len(dst), pieceBytes-int(first*int64(width)%pieceBytes))
			err = fill(dst[:n], buffer[:], first)
			dst, first = dst[n:], first+int64(n/width)
		}
		return err
	})
}
