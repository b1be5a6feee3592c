package hdf5

import "ztfs/formats/model"

// The types of message in an object's header.
const (
	msgDataspace     = 0x01
	msgLinkInfo      = 0x02
	msgDatatype      = 0x03
	msgOldFillValue  = 0x04
	msgFillValue     = 0x05
	msgLink          = 0x06
	msgExternalFiles = 0x07
	msgLayout        = 0x08
	msgFilters       = 0x0b
	msgAttribute     = 0x0c
	msgContinuation  = 0x10
	msgSymbolTable   = 0x11
	msgAttributeInfo = 0x15
)

// sharedMessage is the flag of a message that only says where the real one is.
const sharedMessage = 0x02

type message struct {
	kind, flags int64
	data        []byte
}

// object is the header of a group, a dataset or a named datatype.
type object []message

func (p *parser) object(address int64) (o object) {
	prefix := p.peek(address, 34)
	isNew := len(prefix.data) > 0 && prefix.data[0] == 'O'
	var block *fields
	kindWidth, afterFlags := 2, int64(3)
	if isNew {
		flags := prefix.signature("OHDR\x02").int(1)
		// Two flags announce four timestamps and two limits for attributes.
		optional, sizeWidth := 16*(flags>>5&1)+4*(flags>>4&1), 1<<(flags&3)
		start := 6 + optional + int64(sizeWidth)
		block = p.checked(address, start+prefix.skip(optional).int(sizeWidth)).skip(start)
		kindWidth, afterFlags = 1, 2*(flags>>2&1) // the order of creation
	} else {
		block = p.at(address+16, prefix.signature("\x01").skip(7).int(4))
	}
	visited := map[int64]bool{address: true}
	for blocks := []*fields{block}; len(blocks) > 0; blocks = blocks[1:] {
		for f := blocks[0]; int64(len(f.data)) >= int64(kindWidth)+3+afterFlags && p.spend(blockCost); {
			kind, size, flags := f.int(kindWidth), f.int(2), f.int(1)
			data := f.skip(afterFlags).bytes(size)
			if kind != msgContinuation {
				o = append(o, message{kind, flags, data})
				continue
			}
			next := p.fields(data)
			address, size := next.address(), next.length()
			p.require(!visited[address], "the header of an object continues in a circle")
			if visited[address] = true; isNew {
				blocks = append(blocks, p.checked(address, size-4).signature("OCHK"))
			} else {
				blocks = append(blocks, p.at(address, size))
			}
		}
	}
	return o
}

func (o object) find(kind int64) *message {
	for i := range o {
		if o[i].kind == kind {
			return &o[i]
		}
	}
	return nil
}

// body returns the fields of a message that must be there, wherever they are kept.
func (p *parser) body(m *message) *fields {
	if !p.require(m != nil, "an object lacks a message that it needs") {
		return p.fields(nil)
	}
	f := p.fields(m.data)
	if m.flags&sharedMessage == 0 {
		return f
	}
	const inSharedHeap = 1
	switch version, place := f.int(1), f.int(1); {
	case version == 1:
		f.skip(p.sized(6, 0, 1))
	case version == 3 && place == inSharedHeap:
		p.fail(unsupported("it is described in the file's table of shared messages, which ztfs does not read; copy it to a new file with h5py"))
	}
	target := p.object(f.address()).find(m.kind)
	if !p.require(target != nil && target.flags&sharedMessage == 0, "a shared message is missing") {
		return p.fields(nil)
	}
	return p.fields(target.data)
}

// dataspace is the shape of a dataset or an attribute.
type dataspace struct {
	// limits are the lengths to which the axes may grow, or [undefined].
	shape, limits []int64
	// null is set for h5py.Empty, which has neither a shape nor elements.
	null bool
}

func (f *fields) dataspace() dataspace {
	version, rank, flags := f.int(1), f.int(1), f.int(1)
	s := dataspace{shape: []int64{}, null: f.int(1) == 2 && version > 1}
	if version == 1 {
		f.skip(4)
	}
	if !f.require(rank < model.MaxRank, "a dataspace has too many axes") {
		return s
	}
	for range rank {
		s.shape = append(s.shape, f.length())
	}
	for _, limit := range s.shape {
		if flags&1 != 0 {
			limit = f.optional(f.lengthSize)
		}
		s.limits = append(s.limits, limit)
	}
	return s
}
