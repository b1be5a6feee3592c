package replace

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"ztfs/fs/internal/disk"
	"ztfs/mmapio"
)

// A disk writes a sector whole. So in the file that a patch began on, each sector of the
// ranges is either as it was or as the log has it. In any other file, some sector is neither.
const sectorSize = 512

// eachSector visits the bytes of the ranges, sector by sector, in a file that has yet to move up by pending.
func (m Move) eachSector(pending int64, visit func(sector []byte) error) error {
	size := m.Old.Size + m.Patch.Shift
	shifted := mmapio.Join(mmapio.Zeros(pending), io.NewSectionReader(m.Patch.file, 0, size-pending))
	reader, buffer := bufio.NewReaderSize(nil, 1<<18), make([]byte, sectorSize)
	for _, r := range m.Patch.Ranges {
		reader.Reset(io.NewSectionReader(shifted, r.Start, r.End-r.Start))
		for off := r.Start; off < r.End; {
			sector := buffer[:min(sectorSize-off%sectorSize, r.End-off)]
			if _, err := io.ReadFull(reader, sector); err != nil {
				return err
			}
			if err := visit(sector); err != nil {
				return err
			}
			off += int64(len(sector))
		}
	}
	return nil
}

// logOldSums appends to the log the CRC-32 of each sector that the patch will overwrite.
func (m Move) logOldSums(d disk.Disk) error {
	log, err := d.Reopen(string(m.From))
	if err != nil {
		return err
	}
	m.Patch.OldSumsAt = m.New.Size
	sums := bufio.NewWriterSize(io.NewOffsetWriter(log, m.Patch.OldSumsAt), 1<<18)
	err = m.eachSector(m.Patch.Shift, func(sector []byte) error {
		_, err := sums.Write(binary.LittleEndian.AppendUint32(sums.AvailableBuffer(), crc32.ChecksumIEEE(sector)))
		return err
	})
	return errors.Join(err, sums.Flush(), log.Sync(), log.Close())
}

// checkSectors fails if the file holds, where the patch writes, what is neither the old model nor the new.
// It reports whether some sector is known to be still old.
func (m Move) checkSectors(pending int64) (unwritten bool, err error) {
	if m.Patch.OldSumsAt == 0 {
		return false, nil
	}
	log, err := os.Open(string(m.From))
	if err != nil {
		return false, err
	}
	defer log.Close()
	newBytes := bufio.NewReader(io.NewSectionReader(log, 0, m.Patch.OldSumsAt))
	oldSums := bufio.NewReader(io.NewSectionReader(log, m.Patch.OldSumsAt, 1<<62))
	patched, oldSum := make([]byte, sectorSize), make([]byte, crc32.Size)
	err = m.eachSector(pending, func(sector []byte) error {
		if _, err := io.ReadFull(newBytes, patched[:len(sector)]); err != nil {
			return err
		}
		if _, err := io.ReadFull(oldSums, oldSum); err != nil {
			return err
		}
		if bytes.Equal(sector, patched[:len(sector)]) {
			return nil
		}
		if crc32.ChecksumIEEE(sector) != binary.LittleEndian.Uint32(oldSum) {
			return replaced(m)
		}
		unwritten = true
		return nil
	})
	return unwritten, err
}
