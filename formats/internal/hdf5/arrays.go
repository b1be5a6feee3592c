package hdf5

// array is a fixed or an extensible array, by which newer files index their chunks.
type array struct {
	*parser
	elementSize int64
	// A block of more than pageLength elements is cut into pages, each with a checksum.
	pageLength int64
	visit      func(i int64, element *fields)
}

func (p *parser) newArray(elementSize, pageBits int64, visit func(int64, *fields)) *array {
	p.require(elementSize > 0 && pageBits < 32, "an array of chunks has impossible sizes")
	return &array{p, elementSize, 1 << (pageBits % 32), visit}
}

// elements visits count elements, numbered from first on.
func (a *array) elements(f *fields, first, count int64) {
	for i := int64(0); i < count && a.err == nil; i++ {
		a.visit(first+i, a.fields(f.bytes(a.elementSize)))
	}
}

// pages visits the pages that start at address. Those that exist are marked in bitmap, from firstBit on.
func (a *array) pages(address, first, count int64, bitmap []byte, firstBit int64) {
	for page := int64(0); page*a.pageLength < count && a.spend(1); page++ {
		if bit := firstBit + page; bitmap[bit/8]&(0x80>>(bit%8)) != 0 {
			length := min(a.pageLength, count-page*a.pageLength)
			a.elements(a.checked(address+page*(a.pageLength*a.elementSize+4), length*a.elementSize), first+page*a.pageLength, length)
		}
	}
}

func (p *parser) walkFixedArray(address int64, visit func(int64, *fields)) {
	header := p.checked(address, p.sized(8, 1, 1)).signature("FAHD\x00").skip(1)
	a := p.newArray(header.int(1), header.int(1), visit)
	count, block, prefix := header.length(), header.address(), p.sized(6, 1, 0)
	switch {
	case block == undefined:
	case count <= a.pageLength:
		a.elements(p.checked(block, prefix+count*a.elementSize).signature("FADB").skip(prefix-4), 0, count)
	default:
		bitmapSize := ceilDiv(ceilDiv(count, a.pageLength), 8)
		bitmap := p.checked(block, prefix+bitmapSize).signature("FADB").skip(prefix - 4).data
		a.pages(block+prefix+bitmapSize+4, 0, count, bitmap, 0)
	}
}

// walkExtensibleArray visits the few elements of the index block, and then those of the
// super blocks, which in turn double the count and the length of their data blocks.
// The index block stands in for the first super blocks.
func (p *parser) walkExtensibleArray(address int64, visit func(int64, *fields)) {
	header := p.checked(address, p.sized(12, 1, 6)).signature("EAHD\x00").skip(1)
	elementSize, maxBits, inline, minLength, minBlocks := header.int(1), header.int(1), header.int(1), header.int(1), header.int(1)
	a := p.newArray(elementSize, header.int(1), visit)
	address = header.skip(p.sized(0, 0, 6)).address()
	supers, inlineSupers := 1+maxBits-int64(log2(minLength)), 2*int64(log2(minBlocks))
	if !p.require(maxBits < 48 && minLength > 0 && minBlocks > 0 && supers >= inlineSupers, "an array of chunks has impossible sizes") || address == undefined {
		return
	}
	addressSize, prefix := p.sized(0, 1, 0), p.sized(6, 1, 0)
	index := p.checked(address, prefix+inline*elementSize+(2*(minBlocks-1)+supers-inlineSupers)*addressSize).signature("EAIB").skip(prefix - 4)
	a.elements(index, 0, inline)
	prefix += ceilDiv(maxBits, 8)
	for super, first := int64(0), inline; super < supers && p.err == nil; super++ {
		blocks, length := int64(1)<<(super/2), minLength<<((super+1)/2)
		addresses, pages := index, int64(0)
		var bitmap []byte
		if super >= inlineSupers {
			if length > a.pageLength {
				pages = ceilDiv(length, a.pageLength)
			}
			if address = index.address(); address == undefined {
				first += blocks * length
				continue
			}
			bitmapSize := blocks * ceilDiv(pages, 8)
			addresses = p.checked(address, prefix+bitmapSize+blocks*addressSize).signature("EASB").skip(prefix - 4)
			bitmap = addresses.bytes(bitmapSize)
		}
		for i := int64(0); i < blocks && p.err == nil; i, first = i+1, first+length {
			switch block := addresses.address(); {
			case block == undefined:
			case pages > 0:
				a.pages(block+prefix+4, first, length, bitmap, i*pages)
			default:
				a.elements(p.checked(block, prefix+length*elementSize).signature("EADB").skip(prefix-4), first, length)
			}
		}
	}
}
