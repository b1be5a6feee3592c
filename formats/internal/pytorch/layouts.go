package pytorch

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var le = binary.LittleEndian

// A record is the bytes of a storage, which tensors may share.
type record struct {
	data      mmapio.Source
	stored    model.Stored
	viewed    int64 // bytes in the tensors that view it
	bigEndian bool
	// shown is set once a tensor or a notice has accounted for it.
	shown bool
}

// checkpoint is a pickled value and the storages that it refers to.
type checkpoint struct {
	prefix string
	root   any
	// size is that of the pickle.
	size int64
	// file is the name of the file in which the pickle lies as it is, if there is one.
	file    string
	records map[string]*record
	leftOut []model.Omission
}

func (c *checkpoint) leaveOut(name string, data mmapio.Source, reason string) {
	c.leftOut = append(c.leftOut, model.Omission{Name: name, Size: data.Size(), Reason: reason, Data: data})
}

func (c *checkpoint) leaveOutTail(src mmapio.Source, end int64) {
	const reason = "they follow the first saved value; save all values in one dict"
	c.leftOut = append(c.leftOut, formatkit.Trailing("", src, end, reason)...)
}

func rawRecord(in model.Input, offset, size int64) *record {
	return &record{data: mmapio.Slice(in.Source, offset, size), stored: model.Stored{File: in.Name, Offset: offset, Size: size, Encoding: model.Raw}}
}

// isLegacy looks for the pickle of the magic number, as any protocol spells it.
func isLegacy(head []byte) bool {
	return bytes.HasPrefix(head, []byte("L119547037146038801333356L")) ||
		bytes.HasPrefix(head, []byte{0x80}) && bytes.Contains(head[:min(len(head), 24)], []byte("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"))
}

// legacyPickles reads the five that start the legacy layout: a magic number, a
// version, the system, the saved value, and the keys of the storages.
func legacyPickles(src mmapio.Source) (main, keys *pickle.Pickle, err error) {
	keys = &pickle.Pickle{}
	for i := 0; i < 5 && err == nil; i++ {
		main = keys
		keys, err = pickle.Load(src, main.End)
	}
	return main, keys, err
}

// loadLegacy reads each storage after the count of its elements. This layout is little-endian from any machine.
func loadLegacy(in model.Input) (*checkpoint, error) {
	main, keys, err := legacyPickles(in.Source)
	if err != nil {
		return nil, err
	}
	ids := map[string]storageID{}
	for _, persistent := range main.Persistent {
		if id, ok := parseStorageID(persistent); ok {
			ids[id.key] = id
		}
	}
	c, offset := &checkpoint{root: main.Value, size: main.End, file: in.Name, records: map[string]*record{}}, keys.End
	for _, item := range sequence(keys.Value) {
		key, _ := item.(string)
		if c.records[key], err = legacyRecord(in, offset, key, ids[key]); err != nil {
			return nil, err
		}
		offset += 8 + c.records[key].data.Size()
	}
	c.leaveOutTail(in.Source, offset)
	return c, nil
}

// legacyRecord returns the storage whose count of elements lies at offset. In a remote file each
// count would cost a request, so the pickle's own is taken, and the two are compared at the first read.
func legacyRecord(in model.Input, offset int64, key string, id storageID) (*record, error) {
	stated := min(max(id.whole, 0), maxElements) * id.element.size
	if !mmapio.IsFetched(in.Source) || stated <= 0 || stated > in.Source.Size()-offset-8 {
		size, err := legacySize(in.Source, offset, key, id.element.size)
		return rawRecord(in, offset+8, size), err
	}
	r := rawRecord(in, offset+8, stated)
	data := r.data
	r.data = mmapio.Defer(stated, func() (mmapio.Source, error) {
		size, err := legacySize(in.Source, offset, key, id.element.size)
		if err == nil && size != stated {
			err = fmt.Errorf("storage %.100q has %d bytes, but the index says %d; save the file again", key, size, stated)
		}
		return data, err
	})
	return r, nil
}

func legacySize(src mmapio.Source, offset int64, key string, itemSize int64) (int64, error) {
	var prefix [8]byte
	what := fmt.Sprintf("storage %.100q", key)
	if offset+8 > src.Size() {
		return 0, formatkit.CutOff(what, offset+8, src.Size())
	}
	if err := mmapio.ReadFull(src, prefix[:], offset); err != nil {
		return 0, err
	}
	count := le.Uint64(prefix[:])
	if itemSize == 0 || count > maxElements {
		return 0, fmt.Errorf("%s has an unknown type or too many elements (%d); download or save the file again", what, count)
	}
	size := int64(count) * itemSize
	if offset+8+size > src.Size() {
		return 0, formatkit.CutOff(what, offset+8+size, src.Size())
	}
	return size, nil
}
