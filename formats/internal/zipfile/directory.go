// Package zipfile reads zip archives as byte sources, and writes them. archive/zip
// would not do: it misreads records with two zip64 blocks, which some releases of
// Rust's zip write, and cannot name or take back an entry after writing it.
package zipfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// The signatures of the records, and their sizes without names and extra fields.
const (
	localMagic, localSize     = "PK\x03\x04", 30
	centralMagic, centralSize = "PK\x01\x02", 46
	endMagic, endSize         = "PK\x05\x06", 22
	end64Magic, end64Size     = "PK\x06\x06", 56
	locatorMagic, locatorSize = "PK\x06\x07", 20
)

const (
	zip64Tag = 1
	// inZip64 in a 32-bit field says that the value is in a zip64 block.
	inZip64 = math.MaxUint32
)

var le = binary.LittleEndian

// ErrCutOff reports an archive that lacks the directory at its end.
var ErrCutOff = errors.New("the file is cut off")

// Archive is the directory of a zip file.
type Archive struct {
	// Entries are in the order of the directory.
	Entries []*Entry
	// Trailing is the archive's comment and whatever was appended to it, if there is any.
	Trailing []model.Omission
	byName   map[string]*Entry
}

// Find returns the last entry of that name, or nil.
func (a *Archive) Find(name string) *Entry { return a.byName[name] }

// Detect reports whether a file that starts with head is a zip archive, whole or not.
func Detect(head []byte) bool {
	return bytes.HasPrefix(head, []byte(localMagic)) || bytes.HasPrefix(head, []byte(endMagic))
}

// FirstName returns the name of the first entry, which even an archive that is cut off has.
func FirstName(head []byte) string {
	if len(head) < localSize || !bytes.HasPrefix(head, []byte(localMagic)) {
		return ""
	}
	return string(head[localSize:min(len(head), localSize+int(le.Uint16(head[26:])))])
}

// Open reads the directory, and checks that every entry lies within src. If that is remote,
// most entries are checked only when they are first read.
func Open(src mmapio.Source) (*Archive, error) {
	directory, start, end, err := readDirectory(src)
	if err != nil {
		return nil, err
	}
	archive := &Archive{byName: map[string]*Entry{}, Trailing: formatkit.Trailing("", src, end, "they follow the zip directory")}
	for room := src.Size(); len(directory) > 0; {
		var entry *Entry
		if entry, directory, err = readEntry(src, directory); err != nil {
			return nil, err
		}
		// Otherwise a small archive could list the same bytes without end.
		if room -= localSize + entry.storedSize; room < 0 {
			return nil, damaged("its entries overlap")
		}
		archive.Entries = append(archive.Entries, entry)
		archive.byName[entry.Name] = entry
	}
	if err := locateAll(archive.Entries, start); err != nil {
		return nil, err
	}
	return archive, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the zip archive is damaged: %w; download or copy it again", fmt.Errorf(format, args...))
}

// readRange reads bytes whose place comes from the archive itself.
func readRange(src mmapio.Source, what string, off, length uint64) ([]byte, error) {
	if size := uint64(src.Size()); off > size || length > size-off {
		return nil, damaged("%s (%d bytes at offset %d) lies outside the file's %d bytes", what, length, off, size)
	}
	if length > model.MaxIndexBytes {
		return nil, fmt.Errorf("%s takes %d bytes, which exceeds the limit of %d", what, length, model.MaxIndexBytes)
	}
	return mmapio.ReadAll(mmapio.Slice(src, int64(off), int64(length)))
}

func readDirectory(src mmapio.Source) (directory []byte, start, end int64, err error) {
	length := min(src.Size(), locatorSize+endSize+math.MaxUint16)
	tail, err := mmapio.ReadAll(mmapio.Slice(src, src.Size()-length, length))
	if err != nil {
		return nil, 0, 0, err
	}
	at := findEnd(tail)
	if at < 0 {
		return nil, 0, 0, fmt.Errorf("%w: its %d bytes do not end in a zip directory; download or copy it again", ErrCutOff, src.Size())
	}
	size, off := uint64(le.Uint32(tail[at+12:])), uint64(le.Uint32(tail[at+16:]))
	if at >= locatorSize && bytes.HasPrefix(tail[at-locatorSize:], []byte(locatorMagic)) {
		record, err := readRange(src, "the end of its directory", le.Uint64(tail[at-locatorSize+8:]), end64Size)
		if err != nil {
			return nil, 0, 0, err
		}
		if !bytes.HasPrefix(record, []byte(end64Magic)) {
			return nil, 0, 0, damaged("the end of its directory is missing")
		}
		if count := le.Uint64(record[32:]); count > model.MaxTensors {
			return nil, 0, 0, fmt.Errorf("its %d zip entries exceed the limit of %d", count, model.MaxTensors)
		}
		size, off = le.Uint64(record[40:]), le.Uint64(record[48:])
	}
	directory, err = readRange(src, "its directory", off, size)
	return directory, int64(off), src.Size() - length + int64(at) + endSize, err
}

// findEnd returns the position of the last end record that fits with its comment, or -1.
func findEnd(tail []byte) int {
	for at := len(tail); ; {
		at = bytes.LastIndex(tail[:at], []byte(endMagic))
		if at < 0 || at+endSize <= len(tail) && at+endSize+int(le.Uint16(tail[at+20:])) <= len(tail) {
			return at
		}
	}
}

// readEntry reads the first record of directory, and returns the others.
func readEntry(src mmapio.Source, directory []byte) (*Entry, []byte, error) {
	if len(directory) < centralSize || !bytes.HasPrefix(directory, []byte(centralMagic)) {
		return nil, nil, damaged("its directory holds something other than entries")
	}
	nameEnd := centralSize + int(le.Uint16(directory[28:]))
	extraEnd := nameEnd + int(le.Uint16(directory[30:]))
	end := extraEnd + int(le.Uint16(directory[32:]))
	if end > len(directory) {
		return nil, nil, damaged("its directory ends within an entry")
	}
	entry := &Entry{
		Name:      string(directory[centralSize:nameEnd]),
		Method:    Method(le.Uint16(directory[10:])),
		CRC:       le.Uint32(directory[16:]),
		encrypted: directory[8]&1 != 0,
		streamed:  directory[8]&8 != 0,
		archive:   src,
	}
	size, storedSize, header := uint64(le.Uint32(directory[24:])), uint64(le.Uint32(directory[20:])), uint64(le.Uint32(directory[42:]))
	widen(directory[nameEnd:extraEnd], &size, &storedSize, &header)
	return entry, directory[end:], entry.place(header, storedSize, size)
}

// widen takes each field that is marked [inZip64] from the last zip64 block.
func widen(extra []byte, fields ...*uint64) {
	var block []byte
	for len(extra) >= 4 {
		end := min(4+int(le.Uint16(extra[2:])), len(extra))
		if le.Uint16(extra) == zip64Tag {
			block = extra[4:end]
		}
		extra = extra[end:]
	}
	for _, field := range fields {
		if *field == inZip64 && len(block) >= 8 {
			*field, block = le.Uint64(block), block[8:]
		}
	}
}
