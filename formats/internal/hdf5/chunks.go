package hdf5

import (
	"cmp"
	"io"
	"slices"
	"sync"

	"ztfs/convert"
	"ztfs/formats/internal/tiles"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// maxFrame is the largest chunk that is decoded whole, in memory. A larger one is decoded as a stream.
const maxFrame = 16 << 20

// chunk is one piece of a dataset as it is stored.
type chunk struct {
	// number counts the places of the grid in row-major order.
	number        int64
	address, size int64
	// skipped has a bit set for each filter that was not applied.
	skipped uint32
}

// chunked is a dataset that is cut into a grid of equal chunks, some of which may be absent.
type chunked struct {
	*dataset
	file  file
	cache *mmapio.Cache
	index chunkIndex
	// chunkShape ends with the size of an element. grid is the count of chunks on each axis.
	chunkShape, grid []int64
	chunkSize        int64
	filters          pipeline

	// load reads the index of chunks at the first read.
	load func() (*loadedChunks, error)
}

type loadedChunks struct {
	chunks []chunk // by number
	// decoded returns the content of chunks[i].
	decoded func(i int) (mmapio.Source, error)
}

func (r *reader) chunked(d *dataset, o object, version int64, layout *fields, stored *model.Stored) mmapio.Source {
	c := &chunked{dataset: d, file: r.file, cache: r.cache}
	c.load = mmapio.Once(c.readIndex)
	if m := o.find(msgFilters); m != nil {
		c.filters = r.body(m).pipeline()
	}
	c.chunkShape, c.index = layout.chunkLayout(version)
	var err error
	c.chunkSize, err = convert.Elements(c.chunkShape)
	fits := len(c.chunkShape) == len(d.shape)+1 && c.chunkShape[len(d.shape)] == d.element.size
	if !r.require(fits && err == nil && 0 < c.chunkSize && c.chunkSize < 1<<40, "the chunks of a dataset do not fit its shape or type") {
		return nil
	}
	for i, length := range d.shape {
		c.grid = append(c.grid, ceilDiv(length, c.chunkShape[i]))
	}
	stored.Encoding = c.filters.encoding()
	// The index of chunks lies scattered among them, so listing a remote file leaves it unread.
	if r.local {
		chunks := c.list(r.parser)
		for _, piece := range chunks {
			stored.Offset, stored.Size = min(cmp.Or(stored.Offset, r.base+piece.address), r.base+piece.address), stored.Size+piece.size
		}
		if places, _ := convert.Elements(c.grid); int64(len(chunks)) < places {
			stored.Repeated = mmapio.Bytes(d.fill)
			stored.Verify = c.verify
		}
	}
	return tiles.Assemble(append(slices.Clone(d.shape), d.element.size), c.cover)
}

func (c *chunked) readIndex() (*loadedChunks, error) {
	p := newParser(c.file)
	chunks := c.list(p)
	return &loadedChunks{chunks, c.decoder(chunks)}, p.err
}

func (c *chunked) decoder(chunks []chunk) func(i int) (mmapio.Source, error) {
	stored := func(i int) mmapio.Source { return mmapio.Slice(c.file.src, chunks[i].address, chunks[i].size) }
	switch {
	case len(c.filters) == 0:
		return func(i int) (mmapio.Source, error) { return stored(i), nil }
	case c.chunkSize > maxFrame:
		var mu sync.Mutex
		streams := make([]mmapio.Source, len(chunks))
		return func(i int) (_ mmapio.Source, err error) {
			mu.Lock()
			defer mu.Unlock()
			if streams[i] == nil {
				streams[i], err = c.filters.without(chunks[i].skipped).stream(stored(i), c.chunkSize, c.cache)
			}
			return streams[i], err
		}
	}
	ends := make([]int64, len(chunks))
	for i := range ends {
		ends[i] = int64(i+1) * c.chunkSize
	}
	frames := c.cache.Frames(ends, func(i int, dst []byte) error { return c.filters.without(chunks[i].skipped).decode(dst, stored(i)) })
	return func(i int) (mmapio.Source, error) {
		return mmapio.Slice(frames, int64(i)*c.chunkSize, c.chunkSize), nil
	}
}

// cover implements [tiles.Cover].
func (c *chunked) cover(wanted tiles.Box, visit func(tiles.Tile) error) error {
	loaded, err := c.load()
	if err != nil {
		return err
	}
	box := tiles.Box{Start: make([]int64, len(c.chunkShape)), End: slices.Clone(c.chunkShape)}
	var walk func(axis int, number int64) error
	walk = func(axis int, number int64) (err error) {
		if axis == len(c.grid) {
			tile := tiles.Tile{Box: box}
			i, found := slices.BinarySearchFunc(loaded.chunks, number, func(c chunk, number int64) int { return cmp.Compare(c.number, number) })
			if !found {
				tile.Data = c.filled(c.chunkSize)
			} else if tile.Data, err = loaded.decoded(i); err != nil {
				return err
			}
			return visit(tile)
		}
		length := c.chunkShape[axis]
		for i := wanted.Start[axis] / length; i*length < wanted.End[axis] && err == nil; i++ {
			box.Start[axis], box.End[axis] = i*length, (i+1)*length
			err = walk(axis+1, number*c.grid[axis]+i)
		}
		return err
	}
	return walk(0, 0)
}

// verify decodes the chunks that exist, which may be a tiny share of the dataset.
func (c *chunked) verify() error {
	loaded, err := c.load()
	for i := 0; err == nil && i < len(loaded.chunks); i++ {
		var data mmapio.Source
		if data, err = loaded.decoded(i); err == nil {
			_, err = io.Copy(io.Discard, mmapio.NewReader(data))
		}
	}
	return err
}
