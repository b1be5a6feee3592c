package staging

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	"ztfs/fs/internal/disk"
)

// journalReserve is kept allocated past the end of the journal, so that on a full
// disk there is still room to record a removal or a checkpoint.
const journalReserve = 32 << 10

// journal is a file of lines, each the CRC-32 of a JSON list of records and then
// that list. Zeros follow the last line.
type journal struct {
	file      *disk.File
	size      int64
	allocated int64
}

// openJournal prepares to add to the folder's journal after the lines of h.
func openJournal(folder *Folder, h *History) (*journal, error) {
	file, err := folder.disk.Open(folder.join(journalFile))
	if err != nil {
		return nil, err
	}
	j := &journal{file: file, size: h.size}
	if err := j.start(folder, h); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return j, nil
}

// start first wipes what follows a torn line, lest new lines join up with it.
func (j *journal) start(folder *Folder, h *History) error {
	info, err := os.Stat(folder.join(journalFile))
	if err != nil {
		return err
	}
	j.allocated = info.Size()
	if _, err := j.file.WriteAt(make([]byte, j.allocated-j.size), j.size); err != nil {
		return err
	}
	if err := errors.Join(j.file.Sync(), folder.disk.SyncDir(folder.Path)); err != nil {
		return err
	}
	if h.Dropped { // A boot with no ID, so that the dropped lines stay dropped.
		if err := j.append([]Record{{Op: opBoot}}); err != nil {
			return err
		}
	}
	return j.append([]Record{{Op: opBoot, Boot: folder.disk.BootID(), SumsVersion: sumsVersion}})
}

func encodeLine(records []Record) []byte {
	text, _ := json.Marshal(records) // Nothing in a record can fail to encode.
	return fmt.Appendf(nil, "%08x %s\n", crc32.ChecksumIEEE(text), text)
}

func decodeLine(line []byte) (records []Record, ok bool) {
	sum, text, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
	ok = string(sum) == fmt.Sprintf("%08x", crc32.ChecksumIEEE(text)) && bytes.HasSuffix(line, []byte("\n"))
	return records, ok && json.Unmarshal(text, &records) == nil && len(records) > 0
}

// append adds a line. If it fails part way, the next line overwrites what it left.
func (j *journal) append(records []Record) error {
	line := encodeLine(records)
	if _, err := j.file.WriteAt(line, j.size); err != nil {
		return err
	}
	j.size += int64(len(line))
	j.allocated = max(j.allocated, j.size)
	return nil
}

func (j *journal) reserve() error {
	if j.allocated-j.size >= journalReserve {
		return nil
	}
	_, err := j.file.WriteAt(make([]byte, journalReserve), j.allocated)
	if err == nil {
		j.allocated += journalReserve
	}
	return err
}
