package pytorch

import (
	"bufio"
	"io"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/transform"

	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// maxBytesValue is the longest string or bytes that becomes metadata.
const maxBytesValue = 64 << 20

// pickledBytes is bytes as a pickle spells them.
type pickledBytes struct {
	mmapio.Source
	// offset is their place in the pickle's file, or 0 if they are in memory.
	offset int64
	// latin1 is set for the spelling of protocol 2: in UTF-8, one code point for each byte.
	latin1 bool
}

// bytesOf takes strings too, since Python 2 had no other bytes.
func (w *walker) bytesOf(value any) (b pickledBytes, ok bool) {
	if object, isCall := value.(*pickle.Object); isCall {
		switch class := classOf(object); {
		case class == "__builtin__.bytes" && len(object.Args) == 0:
			return pickledBytes{Source: mmapio.Zeros(0)}, true
		case class != "_codecs.encode":
			return b, false
		}
		value, b.latin1 = at(object.Args, 0), true
	}
	switch v := value.(type) {
	case []byte:
		b.Source = mmapio.Bytes(v)
	case string:
		b.Source = strings.NewReader(v)
	case *pickle.Blob:
		b.Source, b.offset = v.Data, v.Offset
	}
	return b, b.Source != nil
}

func (b pickledBytes) open() io.Reader {
	if b.latin1 {
		return transform.NewReader(bufio.NewReaderSize(mmapio.NewReader(b), int(min(b.Size(), 256<<10))), charmap.ISO8859_1.NewEncoder())
	}
	return mmapio.NewReader(b)
}

// head returns the first n bytes, or all if there are fewer.
func (b pickledBytes) head(n int64) ([]byte, error) { return io.ReadAll(io.LimitReader(b.open(), n)) }

// mayHold reports whether these can be size bytes. Only decoding tells for sure.
func (b pickledBytes) mayHold(size int64) bool {
	return b.Size() == size || b.latin1 && size < b.Size() && b.Size()/2 <= size
}

// recordIn returns the bytes from start on, of the size bytes that b holds.
func (w *walker) recordIn(b pickledBytes, start, size int64) record {
	data, stored := b.Source, model.Stored{File: w.file, Offset: b.offset + start, Size: b.Size() - start, Encoding: model.Raw}
	if b.Size() != size {
		data, stored.Encoding = w.cache.Stream(size, func() (io.ReadCloser, error) { return io.NopCloser(b.open()), nil }), "latin-1"
	}
	if w.file == "" || b.offset == 0 {
		stored = model.Stored{}
	}
	return record{data: mmapio.Slice(data, start, size-start), stored: stored}
}

const embeddedStorage = "torch.storage._load_from_bytes"

// storage parses a reference to a storage, or one that pickle.dump has embedded as a whole legacy checkpoint.
func (w *walker) storage(value any) (storageID, bool) {
	object, _ := value.(*pickle.Object)
	if classOf(object) != embeddedStorage {
		return parseStorageID(value)
	}
	id, known := w.embedded[object]
	if known {
		return id, true
	}
	const ampleHeader = 1024
	content, ok := w.bytesOf(at(object.Args, 0))
	if !ok || !w.spend(ampleHeader) {
		return id, false
	}
	head, err := content.head(ampleHeader)
	w.fail(err)
	main, keys, err := legacyPickles(mmapio.Bytes(head))
	if err != nil {
		return id, false
	}
	id, ok = parseStorageID(main.Value)
	start := keys.End + 8
	size := start + id.count*id.element.size
	if !ok || !content.mayHold(size) {
		return id, false
	}
	r := w.recordIn(content, start, size)
	id.key = "embedded " + strconv.Itoa(len(w.embedded))
	w.embedded[object], w.records[id.key], w.settled[object] = id, &r, true
	return id, true
}

// holdsElements reports whether object is an array or a storage with its own bytes.
func holdsElements(object *pickle.Object) bool {
	_, isArray := parseArray(object)
	return isArray || classOf(object) == embeddedStorage
}
