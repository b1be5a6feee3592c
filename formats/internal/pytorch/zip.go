package pytorch

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// archivePickles are the stems of the pickles that an archive may have, each with a folder of
// storages of that name. Frozen and traced TorchScript keeps weights among its constants.
var archivePickles = []string{"data", "constants"}

// bookkeeping is the members that only describe the archive.
var bookkeeping = []string{"version", "byteorder", ".format_version", ".storage_alignment", ".data/version", ".data/serialization_id"}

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

// archived returns the checkpoint of one of [archivePickles], or nil if there are no constants.
func archived(stem string, p *pickle.Pickle) *checkpoint {
	c := &checkpoint{root: p.Value, size: p.End, records: map[string]*record{}}
	if stem != "data" {
		if c.prefix = stem; len(sequence(p.Value)) == 0 {
			return nil
		}
	}
	return c
}

func loadZip(in model.Input) (checkpoints []*checkpoint, err error) {
	archive, err := zipfile.Open(in.Source)
	if err != nil {
		return nil, err
	}
	main := findPickle(archive)
	if main == nil {
		return nil, errors.New("the archive has no data.pkl, so it is no PyTorch checkpoint; download it again")
	}
	folder := strings.TrimSuffix(main.Name, "data.pkl")
	var order []byte
	if entry := archive.Find(folder + "byteorder"); entry != nil {
		if order, err = readEntry(entry, in.Cache); err != nil {
			return nil, err
		}
	}
	used, byFolder := map[*zipfile.Entry]bool{}, map[string]*checkpoint{}
	for _, stem := range archivePickles {
		entry := archive.Find(folder + stem + ".pkl")
		if used[entry] = true; entry == nil {
			continue
		}
		text, err := readEntry(entry, in.Cache)
		if err != nil {
			return nil, err
		}
		p, err := pickle.Load(mmapio.Bytes(text), 0)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", entry.Name, err)
		}
		if c := archived(stem, p); c != nil {
			checkpoints, byFolder[stem] = append(checkpoints, c), c
		}
	}
	var code []mmapio.Source
	for _, entry := range archive.Entries {
		name, inFolder := strings.CutPrefix(entry.Name, folder)
		top, key, _ := strings.Cut(name, "/")
		switch {
		case used[entry] || strings.HasSuffix(entry.Name, "/") || slices.Contains(bookkeeping, name):
		case inFolder && byFolder[top] != nil && archive.Find(entry.Name) == entry:
			byFolder[top].records[key] = entryRecord(in, entry, string(order) == "big")
		case top == "code":
			code = append(code, entry.Data(in.Cache))
		default:
			checkpoints[0].leaveOut(name, entry.Data(in.Cache), "it is a member of the archive that the saved value does not use; unzip shows it")
		}
	}
	if len(code) > 0 {
		checkpoints[0].leaveOut("code/", mmapio.Join(code...), "it is the TorchScript program; unzip shows it")
	}
	end, err := archiveEnd(in.Source, archive)
	checkpoints[0].leaveOutTail(in.Source, end)
	return checkpoints, err
}

// archiveEnd returns where the first end record after the members ends. Another archive may follow it.
func archiveEnd(src mmapio.Source, archive *zipfile.Archive) (int64, error) {
	const endSize, ampleRecord = 22, 256
	var start, length int64
	for _, entry := range archive.Entries {
		start, length = max(start, entry.Offset+entry.Stored.Size()), length+ampleRecord+int64(len(entry.Name))
	}
	tail, err := mmapio.Head(mmapio.Slice(src, start, src.Size()-start), length+ampleRecord)
	i := bytes.Index(tail, []byte("PK\x05\x06\x00\x00\x00\x00"))
	if i < 0 || i+endSize > len(tail) {
		return src.Size(), err
	}
	return start + int64(i+endSize) + int64(le.Uint16(tail[i+endSize-2:])), err
}

func entryRecord(in model.Input, entry *zipfile.Entry, bigEndian bool) *record {
	r := &record{data: entry.Data(in.Cache), bigEndian: bigEndian}
	r.stored = model.Stored{File: in.Name, Offset: entry.Offset, Size: entry.Stored.Size(), Encoding: entry.Encoding()}
	if entry.Method == zipfile.Store {
		r.stored.Verify = func() error { return mmapio.CheckNow(r.data) }
	} else if hasCRC(entry) {
		// Many tensors may share one storage.
		verify := mmapio.Once(func() (struct{}, error) { return struct{}{}, entry.Verify() })
		r.stored.Verify = func() error { _, err := verify(); return err }
	}
	return r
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
