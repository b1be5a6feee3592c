package hdf5

import (
	"cmp"
	"slices"
)

// The kinds of index of chunks. Older files have only the first.
const (
	indexTree1 = iota
	indexSingle
	indexImplicit
	indexFixedArray
	indexExtensibleArray
	indexTree2
)

// chunkIndex is what a layout message says of where the chunks are.
type chunkIndex struct {
	kind, address int64
	// rawEdges says that the chunks which reach past the dataset's end are not filtered.
	rawEdges bool
	// single is the stored size and the mask of a lone chunk that is filtered.
	single []byte
}

func (f *fields) chunkLayout(version int64) (shape []int64, index chunkIndex) {
	if version == 3 {
		shape, index.address = make([]int64, f.int(1)), f.address()
		for i := range shape {
			shape[i] = f.int(4)
		}
		return shape, index
	}
	flags, rank, width := f.int(1), f.int(1), f.int(1)
	for range rank {
		shape = append(shape, f.int(int(width)))
	}
	switch index.kind, index.rawEdges = f.int(1), flags&1 != 0; index.kind {
	case indexSingle:
		index.single = slices.Clone(f.bytes((flags >> 1 & 1) * f.sized(4, 0, 1)))
	case indexImplicit:
	case indexFixedArray: // The parameters of these three are repeated in their own headers.
		f.skip(1)
	case indexExtensibleArray:
		f.skip(5)
	case indexTree2:
		f.skip(6)
	default:
		f.fail(unsupported("its index of chunks is of kind %d, which ztfs does not know; rewrite the file with h5repack", index.kind))
	}
	index.address = f.address()
	return shape, index
}

// lister gathers the chunks of a dataset from any kind of index.
type lister struct {
	*parser
	*chunked
	// place is the position in the grid of the chunk being added.
	place  []int64
	chunks []chunk
}

// list returns the chunks that exist, by number.
func (c *chunked) list(p *parser) []chunk {
	l := &lister{parser: p, chunked: c, place: make([]int64, len(c.grid))}
	placeSize := 8 * int64(len(c.grid))
	switch address := c.index.address; {
	case address == undefined:
	case c.index.kind == indexTree1:
		p.walkTree1(address, 8+placeSize+8, func(key *fields, address int64) {
			size, skipped := key.int(4), key.int(4)
			for i := range l.place {
				l.place[i] = key.int(8) / c.chunkShape[i]
			}
			l.add(address, size, skipped)
		})
	case c.index.kind == indexSingle:
		l.addEntry(address, p.fields(c.index.single))
	case c.index.kind == indexImplicit:
		for i := int64(0); l.locate(i) && l.place[0] < c.grid[0] && p.spend(blockCost); i++ {
			l.add(address+i*c.chunkSize, c.chunkSize, 0)
		}
	case c.index.kind == indexFixedArray:
		p.walkFixedArray(address, l.addElement)
	case c.index.kind == indexExtensibleArray:
		p.walkExtensibleArray(address, l.addElement)
	default:
		p.walkTree2(address, func(record *fields) {
			address, rest := record.address(), record.bytes(int64(len(record.data))-placeSize)
			for i := range l.place {
				l.place[i] = record.int(8)
			}
			l.addEntry(address, p.fields(rest))
		})
	}
	slices.SortFunc(l.chunks, func(a, b chunk) int { return cmp.Compare(a.number, b.number) })
	return l.chunks
}

// locate sets the place of an array's element. An array spans the dataset's
// limits, not its shape, and the axis without a limit varies slowest.
func (l *lister) locate(element int64) bool {
	if !l.require(len(l.place) > 0, "a scalar has an array of chunks") {
		return false
	}
	slowest := max(slices.Index(l.limits, undefined), 0)
	for i, limit := range slices.Backward(l.limits) {
		if i != slowest && l.require(limit >= l.shape[i], "a dataset exceeds its own limits") {
			count := ceilDiv(limit, l.chunkShape[i])
			l.place[i], element = element%count, element/count
		}
	}
	l.place[slowest] = element
	return l.err == nil
}

func (l *lister) addElement(i int64, element *fields) {
	if address := element.address(); address != undefined && l.locate(i) {
		l.addEntry(address, element)
	}
}

// addEntry takes what follows a chunk's address: nothing, or its stored size and mask.
func (l *lister) addEntry(address int64, rest *fields) {
	if len(rest.data) == 0 {
		l.add(address, l.chunkSize, 0)
	} else {
		l.add(address, rest.int(len(rest.data)-4), rest.int(4))
	}
}

func (l *lister) add(address, size, skipped int64) {
	c := chunk{address: address, size: size, skipped: uint32(skipped)}
	for i, at := range l.place {
		if at >= l.grid[i] { // The dataset has shrunk.
			return
		}
		if c.number = c.number*l.grid[i] + at; l.index.rawEdges && (at+1)*l.chunkShape[i] > l.shape[i] {
			c.skipped = ^uint32(0)
		}
	}
	if l.holds(address, size) && l.require(len(l.filters) > 0 || size == l.chunkSize, "a chunk has the wrong size") {
		l.chunks = append(l.chunks, c)
	}
}
