package staging

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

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

// openJournal prepares to add to the folder's journal after its first size bytes.
func openJournal(folder *Folder, size int64) (*journal, error) {
	file, err := folder.disk.Open(folder.join(journalFile))
	if err != nil {
		return nil, err
	}
	j := &journal{file: file, size: size}
	if err := j.start(folder); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return j, nil
}

// start first wipes what follows a torn line, lest new lines join up with it.
func (j *journal) start(folder *Folder) error {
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
	return j.append([]Record{{Op: opBoot, Boot: bootID()}})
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

// History is what a journal says, as far as it can be believed.
type History struct {
	lines []journalLine
	size  int64 // where the next line goes
	// Dropped says that the last changes are left out: the machine went down
	// before their data was known to be on disk, so it may read as zeros.
	Dropped bool

	boot   string
	synced int64
}

type journalLine struct {
	offset  int64
	records []Record
}

func readJournal(path string) (*History, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &History{}, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseJournal(file, bootID())
}

// parseJournal stops at the first line that is not whole. That is where a crash
// tore the journal, unless a later checkpoint says that it was once on disk.
func parseJournal(r io.Reader, boot string) (*History, error) {
	h, torn := &History{}, false
	for lines := bufio.NewReader(r); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			h.enterBoot(boot)
			return h, nil
		} else if err != nil {
			return nil, err
		}
		records, whole := decodeLine(line)
		if whole && records[0].Op == opSynced && records[0].Offset > h.size {
			return nil, fmt.Errorf("its journal is damaged at byte %d", h.size)
		}
		if torn = torn || !whole; !torn {
			h.add(records)
			h.size += int64(len(line))
		}
	}
}

func (h *History) add(records []Record) {
	switch first := records[0]; first.Op {
	case opBoot:
		h.enterBoot(first.Boot)
	case opSynced:
		h.synced = first.Offset
	default:
		h.lines = append(h.lines, journalLine{h.size, records})
	}
}

// enterBoot forgets what an earlier boot never synced.
func (h *History) enterBoot(boot string) {
	before := len(h.lines)
	if boot == "" || boot != h.boot {
		h.lines = slices.DeleteFunc(h.lines, func(line journalLine) bool { return line.offset >= h.synced })
	}
	h.boot, h.Dropped = boot, len(h.lines) < before
}

// bootID tells one boot from another. Within one, whatever was written can be
// read back, synced or not. It is empty where the system does not say.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
