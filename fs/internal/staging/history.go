package staging

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sort"
)

// History is what a journal says, as far as it can be believed.
type History struct {
	lines []journalLine
	size  int64 // where the next line goes
	// Dropped says that the last changes are left out: the machine went down, or
	// the disk dropped out, before their data was synced, so it may read as zeros.
	Dropped bool

	boot   string
	synced int64
	// unsynced holds the lines since the last checkpoint, with the announcements of writes.
	unsynced []journalLine
}

type journalLine struct {
	offset  int64
	records []Record
}

func (f *Folder) readJournal() (*History, error) {
	file, err := os.Open(f.join(journalFile))
	if errors.Is(err, fs.ErrNotExist) {
		return &History{}, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseJournal(file, f.disk.BootID())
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
		torn = torn || !whole
		if !torn {
			h.add(records)
			h.size += int64(len(line))
		}
	}
}

func (h *History) add(records []Record) {
	line := journalLine{h.size, records}
	switch first := records[0]; {
	case first.Op == opBoot:
		h.enterBoot(first.Boot)
		if first.SumsVersion != sumsVersion {
			h.unsynced = nil // This writer's changes to the same blocks are not announced.
		}
	case first.Op != opSynced:
		h.lines, h.unsynced = append(h.lines, line), append(h.unsynced, line)
	case len(records) > 1:
		h.unsynced = append(h.unsynced, line)
	default:
		h.synced = first.Offset
		h.unsynced = h.unsynced[h.countSynced(h.unsynced):]
	}
}

func (h *History) countSynced(lines []journalLine) int {
	return sort.Search(len(lines), func(i int) bool { return lines[i].offset >= h.synced })
}

// enterBoot forgets what an earlier boot never synced.
func (h *History) enterBoot(boot string) {
	h.Dropped = false
	if boot == "" || boot != h.boot {
		h.dropUnsynced()
	}
	h.boot = boot
}

func (h *History) dropUnsynced() {
	kept := h.countSynced(h.lines)
	h.Dropped = kept < len(h.lines) || len(h.unsynced) > 0
	h.lines, h.unsynced = h.lines[:kept], nil
}

// Replay calls apply with each line of the journal that can be believed.
func (f *Folder) Replay(apply func([]Record) error) (*History, error) {
	h, err := f.readJournal()
	if err != nil {
		return nil, f.explain(err)
	}
	if arrived, err := f.arrived(h); err != nil {
		return nil, err
	} else if !arrived {
		h.dropUnsynced()
	}
	for _, line := range h.lines {
		if err := apply(line.records); err != nil {
			return nil, f.explain(err)
		}
	}
	return h, nil
}

func (f *Folder) explain(damage error) error {
	return fmt.Errorf("%s: %w; the files in its %s/ folder hold what was written", f.Path, damage, dataDir)
}
