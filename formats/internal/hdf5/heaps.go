package hdf5

import "slices"

// localHeap returns the names of an old group's members.
func (p *parser) localHeap(address int64) []byte {
	header := p.at(address, p.sized(8, 1, 2)).signature("HEAP\x00").skip(3)
	size, _ := header.length(), header.uint(p.lengthSize)
	return p.at(header.address(), size).data
}

// variable reads an element of variable length, and returns its bytes from the global heap.
func (f *fields) variable() []byte {
	length, address, index := f.int(4), f.address(), f.int(4)
	if length == 0 {
		return nil
	}
	if f.collections[address] == nil {
		objects := map[int64][]byte{}
		headerSize := ceilDiv(f.sized(8, 0, 1), 8) * 8
		size := f.at(address, headerSize).signature("GCOL\x01").skip(3).length()
		for rest := f.at(address, size).skip(headerSize); int64(len(rest.data)) >= headerSize && f.err == nil; {
			header := f.fields(rest.bytes(headerSize))
			index := header.int(2)
			if index == 0 { // the free space
				break
			}
			objects[index] = rest.padded(header.skip(6).length(), 8)
		}
		f.collections[address] = objects
	}
	f.spend(length)
	return f.fields(f.collections[address][index]).bytes(length)
}

// fractalHeap holds the links or attributes of an object that has many. Its space is a
// table of blocks, which double in size from row to row. The larger ones are tables again.
type fractalHeap struct {
	*parser
	width, firstSize, maxDirectSize int64
	root, rootRows                  int64
	offsetWidth, sizeWidth          int
	checksummed                     bool
	hugeTree                        int64
	huge                            map[int64][2]int64 // address and size, by number
	blocks                          map[int64][]byte   // by address, once checked
}

func (p *parser) fractalHeap(address int64) *fractalHeap {
	if p.at(address, 9).skip(7).int(2) != 0 {
		p.fail(unsupported("its links are compressed, which ztfs does not read; copy it to a new file with h5py"))
	}
	f := p.checked(address, p.sized(22, 3, 12)).signature("FRHP\x00").skip(4)
	h := &fractalHeap{parser: p, checksummed: f.int(1)&2 != 0, blocks: map[int64][]byte{}}
	maxObjectSize := f.int(4)
	h.hugeTree = f.skip(p.sized(0, 0, 1)).address()
	h.width, h.firstSize, h.maxDirectSize = f.skip(p.sized(0, 1, 9)).int(2), f.length(), f.length()
	h.offsetWidth, h.sizeWidth = int(ceilDiv(f.int(2), 8)), min((log2(h.maxDirectSize)+7)/8, widthOf(maxObjectSize))
	h.root, h.rootRows = f.skip(2).address(), f.int(2)
	p.require(h.width > 0 && 0 < h.firstSize && h.firstSize <= h.maxDirectSize && h.maxDirectSize < 1<<32, "a heap has impossible sizes")
	return h
}

// get returns the object that an id of the given size names.
func (h *fractalHeap) get(record *fields, idSize int64) *fields {
	id := h.fields(record.bytes(idSize))
	const huge, tiny = 1, 2
	switch first := id.int(1); {
	case h.err != nil:
		return id
	case first>>4 == tiny:
		return h.fields(id.bytes(first&15 + 1))
	case first>>4 == huge:
		return h.getHuge(id)
	}
	offset, size := id.int(h.offsetWidth), id.int(h.sizeWidth)
	h.spend(size)
	return h.fields(h.managed(offset).bytes(size))
}

// managed returns the rest of the block that holds an offset of the heap.
func (h *fractalHeap) managed(offset int64) *fields {
	address, size := h.root, h.firstSize
	prefix := h.sized(5+h.offsetWidth, 1, 0)
	for rows := h.rootRows; rows > 0 && h.err == nil; {
		row := int64(0)
		if firstRow := h.width * h.firstSize; offset >= firstRow {
			row = int64(log2(offset/firstRow)) + 1
			offset -= firstRow << (row - 1)
		}
		if size = h.firstSize << max(row-1, 0); !h.require(row < rows, "an object lies outside its heap") {
			break
		}
		if h.blocks[address] == nil {
			h.blocks[address] = h.checked(address, prefix+rows*h.width*h.sized(0, 1, 0)).signature("FHIB").data
		}
		address = h.fields(h.blocks[address]).skip(prefix - 4 + (row*h.width+offset/size)*h.sized(0, 1, 0)).address()
		if offset, rows = offset%size, 0; size > h.maxDirectSize {
			rows = row - int64(log2(h.width))
			h.require(rows > 0 && rows < row, "a heap has impossible sizes")
		}
	}
	if h.blocks[address] == nil {
		block := slices.Clone(h.at(address, size).data)
		if sum := h.fields(block).signature("FHDB").skip(prefix - 4).bytes(4); h.checksummed && sum != nil {
			want := le.Uint32(sum)
			clear(sum)
			h.verify(block, int64(want), address)
		}
		h.blocks[address] = block
	}
	return h.fields(h.blocks[address]).skip(offset)
}

func (h *fractalHeap) getHuge(id *fields) *fields {
	if int64(len(id.data)) >= h.sized(0, 1, 1) {
		return h.at(id.address(), id.length())
	}
	if h.huge == nil {
		h.huge = map[int64][2]int64{}
		h.walkTree2(h.hugeTree, func(record *fields) {
			place := [2]int64{record.address(), record.length()}
			h.huge[record.length()] = place
		})
	}
	place := h.huge[id.int(len(id.data))]
	return h.at(place[0], place[1])
}
