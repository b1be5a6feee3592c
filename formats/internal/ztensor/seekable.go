package ztensor

import (
	"encoding/binary"
	"errors"
	"fmt"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// A seekable part is independent zstd frames, then a skippable frame that lists their sizes.
const (
	seekableEncoding = "zt.zstd-seekable/1"

	frameSize    = 1 << 20 // as written
	maxFrameSize = 16 << 20

	skippableMagic = 0x184D2A5E
	seekableMagic  = 0x8F92EAB1
	tableHeadSize  = 8 // magic, length
	tableFootSize  = 9 // count, descriptor, magic
	entrySize      = 8 // stored size, decoded size
	// checksumColumn in the descriptor adds to each entry the checksum that its frame also has.
	checksumColumn = 0x80
)

var le = binary.LittleEndian

// openSeekable reads the seek table at the first read, so that listing a model touches no tensor.
func openSeekable(cache *mmapio.Cache, stored mmapio.Source, size int64) mmapio.Source {
	return mmapio.Defer(size, func() (mmapio.Source, error) {
		starts, ends, err := readSeekTable(stored, size)
		return cache.Frames(ends, func(i int, dst []byte) error {
			if err := mmapio.DecodeZstd(dst, mmapio.Slice(stored, starts[i], starts[i+1]-starts[i])); err != nil {
				return fmt.Errorf("frame %d: %w", i, err)
			}
			return nil
		}), err
	})
}

// readSeekTable returns where each frame starts in stored, and then the table does,
// and where each frame ends once decoded.
func readSeekTable(stored mmapio.Source, size int64) (starts, ends []int64, err error) {
	entries, stride, tableStart, err := readSeekEntries(stored)
	if err != nil {
		return nil, nil, err
	}
	var storedEnd, decodedEnd int64
	for starts = []int64{0}; len(entries) > 0; entries = entries[stride:] {
		decoded := int64(le.Uint32(entries[4:]))
		if decoded > maxFrameSize {
			return nil, nil, damagedSeekTable(fmt.Errorf("a frame of %d bytes exceeds the limit of %d", decoded, maxFrameSize))
		}
		storedEnd, decodedEnd = storedEnd+int64(le.Uint32(entries)), decodedEnd+decoded
		starts, ends = append(starts, storedEnd), append(ends, decodedEnd)
	}
	if storedEnd != tableStart || decodedEnd != size {
		return nil, nil, damagedSeekTable(fmt.Errorf("it makes %d bytes from %d, but the part's size is %d from %d", decodedEnd, storedEnd, size, tableStart))
	}
	return starts, ends, nil
}

func readSeekEntries(stored mmapio.Source) (entries []byte, stride, tableStart int64, err error) {
	if stored.Size() < tableHeadSize+tableFootSize {
		return nil, 0, 0, damagedSeekTable(errors.New("there is no room for it"))
	}
	var foot [tableFootSize]byte
	if err := mmapio.ReadFull(stored, foot[:], stored.Size()-tableFootSize); err != nil {
		return nil, 0, 0, err
	}
	if stride = entrySize; foot[4] == checksumColumn {
		stride += 4
	}
	length := int64(le.Uint32(foot[:]))*stride + tableFootSize
	tableStart = stored.Size() - length - tableHeadSize
	if le.Uint32(foot[5:]) != seekableMagic || foot[4]&^checksumColumn != 0 || tableStart < 0 || length > model.MaxIndexBytes {
		return nil, 0, 0, damagedSeekTable(errors.New("its footer is wrong"))
	}
	table, err := mmapio.ReadAll(mmapio.Slice(stored, tableStart, tableHeadSize+length-tableFootSize))
	if err == nil && (le.Uint32(table) != skippableMagic || int64(le.Uint32(table[4:])) != length) {
		err = damagedSeekTable(errors.New("its header is wrong"))
	}
	return table[tableHeadSize:], stride, tableStart, err
}

func damagedSeekTable(cause error) error {
	return fmt.Errorf("its zstd seek table is damaged (%w); download or copy the file again", cause)
}

// seekTable returns the skippable frame that holds the given entries.
func seekTable(entries []byte) []byte {
	table := le.AppendUint32(le.AppendUint32(nil, skippableMagic), uint32(len(entries)+tableFootSize))
	table = le.AppendUint32(append(table, entries...), uint32(len(entries)/entrySize))
	return le.AppendUint32(append(table, 0), seekableMagic)
}
