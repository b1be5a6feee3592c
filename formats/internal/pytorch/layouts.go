package pytorch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// A record is the bytes of a storage, which tensors may share.
type record struct {
	data      mmapio.Source
	stored    model.Stored
	bigEndian bool
}

// isPickleName matches the pickle, in the one folder that an archive has.
func isPickleName(name string) bool {
	_, inner, _ := strings.Cut(name, "/")
	return inner == "data.pkl"
}

func findPickle(archive *zipfile.Archive) *zipfile.Entry {
	if i := slices.IndexFunc(archive.Entries, func(e *zipfile.Entry) bool { return isPickleName(e.Name) }); i >= 0 {
		return archive.Entries[i]
	}
	return nil
}

func isZipCheckpoint(head []byte, src mmapio.Source) bool {
	if !zipfile.Detect(head) {
		return false
	}
	if isPickleName(zipfile.FirstName(head)) {
		return true
	}
	archive, err := zipfile.Open(src)
	return err == nil && findPickle(archive) != nil
}

func readZip(in model.Input) (*model.Container, error) {
	archive, err := zipfile.Open(in.Source)
	if err != nil {
		return nil, err
	}
	entry := findPickle(archive)
	if entry == nil {
		return nil, errors.New("the archive has no data.pkl, so it is no PyTorch checkpoint; download it again")
	}
	text, err := readEntry(entry, in.Cache)
	if err != nil {
		return nil, err
	}
	main, err := pickle.Load(mmapio.Bytes(text), 0)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", entry.Name, err)
	}
	folder := strings.TrimSuffix(entry.Name, "data.pkl")
	var order []byte
	if entry := archive.Find(folder + "byteorder"); entry != nil {
		if order, err = readEntry(entry, in.Cache); err != nil {
			return nil, err
		}
	}
	records := map[string]*record{}
	for _, entry := range archive.Entries {
		if key, ok := strings.CutPrefix(entry.Name, folder+"data/"); ok {
			r := &record{data: entry.Data(in.Cache), bigEndian: string(order) == "big"}
			r.stored = model.Stored{File: in.Name, Offset: entry.Offset, Size: entry.Stored.Size(), Encoding: entry.Encoding()}
			if hasCRC(entry) {
				// Many tensors may share one storage.
				verify := mmapio.Once(func() (struct{}, error) { return struct{}{}, entry.Verify() })
				r.stored.Verify = func() error { _, err := verify(); return err }
			}
			records[key] = r
		}
	}
	return flatten(main.Value, main.End, records)
}

// hasCRC is false after torch.serialization.set_crc32_options(False).
func hasCRC(entry *zipfile.Entry) bool { return entry.CRC != 0 }

func readEntry(entry *zipfile.Entry, cache *mmapio.Cache) ([]byte, error) {
	if err := entry.CheckIndexSize(); err != nil {
		return nil, err
	}
	if !hasCRC(entry) {
		return mmapio.ReadAll(entry.Data(cache))
	}
	return entry.ReadAll()
}

// isLegacy looks for the pickle of the magic number, as any protocol spells it.
func isLegacy(head []byte) bool {
	return bytes.HasPrefix(head, []byte("L119547037146038801333356L")) ||
		bytes.HasPrefix(head, []byte{0x80}) && bytes.Contains(head[:min(len(head), 24)], []byte("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"))
}

// readLegacy reads five pickles, and then each storage after the count of its
// elements. This layout is little-endian from any machine.
func readLegacy(in model.Input) (*model.Container, error) {
	var pickles [5]*pickle.Pickle // magic number, version, system, object, keys of the storages
	var offset int64
	for i := range pickles {
		var err error
		if pickles[i], err = pickle.Load(in.Source, offset); err != nil {
			return nil, err
		}
		offset = pickles[i].End
	}
	main, keys := pickles[3], pickles[4]
	itemSizes := map[string]int64{}
	for _, persistent := range main.Persistent {
		if id, ok := parseStorageID(persistent); ok {
			itemSizes[id.key] = id.element.size
		}
	}
	records := map[string]*record{}
	for _, item := range sequence(keys.Value) {
		key, _ := item.(string)
		size, err := legacySize(in.Source, offset, key, itemSizes[key])
		if err != nil {
			return nil, err
		}
		stored := model.Stored{File: in.Name, Offset: offset + 8, Size: size, Encoding: model.Raw}
		records[key], offset = &record{data: mmapio.Slice(in.Source, stored.Offset, size), stored: stored}, stored.Offset+size
	}
	return flatten(main.Value, main.End, records)
}

func legacySize(src mmapio.Source, offset int64, key string, itemSize int64) (int64, error) {
	var prefix [8]byte
	what := fmt.Sprintf("storage %.100q", key)
	if offset+8 > src.Size() {
		return 0, model.CutOff(what, offset+8, src.Size())
	}
	if err := mmapio.ReadFull(src, prefix[:], offset); err != nil {
		return 0, err
	}
	count := binary.LittleEndian.Uint64(prefix[:])
	if itemSize == 0 || count > maxElements {
		return 0, fmt.Errorf("%s has an unknown type or too many elements (%d); download or save the file again", what, count)
	}
	size := int64(count) * itemSize
	if offset+8+size > src.Size() {
		return 0, model.CutOff(what, offset+8+size, src.Size())
	}
	return size, nil
}
