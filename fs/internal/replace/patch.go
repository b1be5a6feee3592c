package replace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"time"

	"ztfs/fs/internal/disk"
	"ztfs/mmapio"

	"golang.org/x/sys/unix"
)

// Patch makes a [Move] change its file in place. The move's From is then a redo log: the new
// bytes of Ranges, one after another. Writing them again does no harm, so that finishes a patch
// from wherever a crash left it. Only the shift must happen once, and the file's size tells whether it has.
type Patch struct {
	// Shift is how many bytes are first inserted at the start of the file.
	Shift int64 `json:"shift,omitempty"`
	// Ranges are in order, and count from the start of the shifted file.
	Ranges []disk.Range `json:"ranges"`

	// The rest is filled in by [Plan.Run].

	LogSum uint32 `json:"log_crc32"`
	// A torn file has no telling time, so checksums keep the patch off another model of the same name.
	// OldSumsAt is where those of the overwritten sectors follow the new bytes in the log. Version 2 has none.
	OldSumsAt int64 `json:"old_sums_at,omitempty"`
	// SampleSum covers some of the bytes that stay.
	SampleSum uint32 `json:"sample_crc32"`
	// Marked says that the file was given planAttribute, which a file that takes its place lacks.
	Marked bool `json:"marked,omitempty"`
	// Allocated is the file's map before the shift, by which one that was cut short is recognized.
	Allocated []disk.Range `json:"allocated,omitempty"`
	// Shifted says that the shift is on disk. Until then, no range is written.
	Shifted bool `json:"shifted,omitempty"`

	file      *disk.File // locked while the plan is carried out
	untouched bool       // known only to the process that made the plan
}

const (
	samples    = 64
	sampleSize = 4 << 10

	// lockPatience outlasts the moment between a program's close and its mount's.
	lockPatience = time.Second
	// readerPatience outlasts another mount's read from a slow disk.
	readerPatience = time.Minute
	pollInterval   = 5 * time.Millisecond
	// coarsestTime is the largest step of a filesystem's times, that of FAT.
	coarsestTime = 2 * time.Second
)

// openPatched locks the files that are patched. A mount holds a shared lock on one that
// the kernel serves by passthrough, since it can no longer check each read of that.
func (p Plan) openPatched(moves []Move) (err error) {
	for _, move := range patches(moves) {
		for deadline := time.Now().Add(lockPatience); ; time.Sleep(pollInterval) {
			move.Patch.file, err = p.Disk.Lock(string(move.To), os.O_RDWR, unix.LOCK_EX|unix.LOCK_NB)
			if !errors.Is(err, disk.ErrLocked) || time.Now().After(deadline) {
				break
			}
		}
		switch {
		case errors.Is(err, disk.ErrLocked):
			return fmt.Errorf("%s cannot be patched in place while a program has it locked, "+
				"or open through a mount's passthrough; close it there, or mount with --no-passthrough", move.To)
		case errors.Is(err, os.ErrNotExist):
			return replaced(move)
		case err != nil:
			return err
		}
	}
	return nil
}

func closePatched(moves []Move) {
	for _, move := range patches(moves) {
		if move.Patch.file != nil {
			_ = move.Patch.file.Close() // What was written has been synced, or has failed.
		}
	}
}

func patches(moves []Move) []Move {
	return slices.DeleteFunc(slices.Clone(moves), func(m Move) bool { return m.Patch == nil })
}

// survey records what recovery will need to know of the file as it is.
func (m Move) survey(p Plan) (err error) {
	patch := m.Patch
	patch.Marked = patch.file.SetAttribute(planAttribute, []byte(p.Dir)) == nil
	if err := patch.file.Sync(); err != nil { // It may have been copied a moment ago.
		return err
	}
	if patch.Shift > 0 {
		if patch.Allocated, err = disk.Allocated(patch.file.OS()); err != nil {
			return err
		}
	}
	if err := m.logOldSums(p.Disk); err != nil {
		return err
	}
	if patch.LogSum, err = m.sumLog(); err != nil {
		return err
	}
	patch.SampleSum, err = m.sumSamples(patch.Shift)
	return cmp.Or(err, m.expect(m.Old, false))
}

func (m Move) sumLog() (uint32, error) {
	log, err := os.Open(string(m.From))
	if err != nil {
		return 0, err
	}
	defer log.Close()
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, log)
	return sum.Sum32(), err
}

// sumSamples reads bytes that the patch keeps, from all over a file that has yet to move up by pending.
func (m Move) sumSamples(pending int64) (sum uint32, _ error) {
	ranges, size := m.Patch.Ranges, m.Old.Size+m.Patch.Shift
	start, buffer := m.Patch.Shift, make([]byte, sampleSize)
	for i := range int64(samples) {
		for start = max(start, size/samples*i); len(ranges) > 0 && ranges[0].Start <= start; ranges = ranges[1:] {
			start = max(start, ranges[0].End)
		}
		end := size
		if len(ranges) > 0 {
			end = ranges[0].Start
		}
		sample := buffer[:min(end-start, sampleSize)]
		if err := mmapio.ReadFull(m.Patch.file, sample, start-pending); err != nil {
			return 0, err
		}
		sum = crc32.Update(sum, crc32.IEEETable, sample)
	}
	return sum, nil
}

// applyPatch carries out one move. save stores the plan again.
func (p Plan) applyPatch(m Move, force bool, save func() error) error {
	patch := m.Patch
	if sum, err := m.sumLog(); errors.Is(err, os.ErrNotExist) || err == nil && sum != patch.LogSum {
		return missing(m)
	} else if err != nil {
		return err
	}
	pending, err := m.pendingShift()
	if err != nil {
		return err
	}
	if sum, err := m.sumSamples(pending); err != nil || sum != patch.SampleSum {
		return cmp.Or(err, replaced(m))
	}
	if !patch.untouched { // Otherwise the file has been locked since the survey.
		if err := m.checkIdentity(pending, force); err != nil {
			return err
		}
	}
	if err := m.warnReaders(); err != nil {
		return err
	}
	if err := m.shift(pending, save); err != nil {
		return err
	}
	if err := m.redo(); err != nil {
		return err
	}
	_ = patch.file.RemoveAttribute(planAttribute) // Without its plan it means nothing.
	return nil
}

// checkIdentity fails unless the file is the one that an earlier process began to patch.
func (m Move) checkIdentity(pending int64, force bool) error {
	unwritten, err := m.checkSectors(pending)
	if err != nil {
		return err
	}
	if unwritten && m.Patch.Marked && PatchingPlan(string(m.To)) == "" {
		return m.expect(m.Old, force) // It is a copy, or a model that differs only where no checksum looks.
	}
	return nil
}

// planAttribute leads from a file that is being patched, under any name, to the folder of the plan.
const planAttribute = "user.ztfs.plan"

// PatchingPlan returns the folder of the plan that has begun to patch the file at path, or "". That plan may be gone.
func PatchingPlan(path string) string {
	dir := make([]byte, unix.PathMax)
	n, _ := unix.Getxattr(path, planAttribute, dir)
	return string(dir[:max(n, 0)])
}

// warnReaders moves the file's time before any byte changes, since that is what other
// mounts check, and waits for the reads that have passed their check already.
func (m Move) warnReaders() error {
	for deadline := time.Now().Add(coarsestTime); ; time.Sleep(pollInterval) {
		if err := m.Patch.file.Touch(); err != nil {
			return err
		}
		m.Patch.untouched = false
		if disk.FingerprintAt(string(m.To)) != m.Old || time.Now().After(deadline) {
			break
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), readerPatience)
	defer cancel()
	return mmapio.AwaitLoans(ctx, string(m.To))
}

func (m Move) redo() error {
	log, err := mmapio.Open(string(m.From))
	if err != nil {
		return err
	}
	defer log.Close()
	const chunk = 1 << 20
	from, buffer := mmapio.NewReader(log), make([]byte, min(log.Size(), chunk))
	for _, r := range m.Patch.Ranges {
		for off := r.Start; off < r.End; {
			data := buffer[:min(chunk-off%chunk, r.End-off)] // No sector is split between two writes.
			if _, err := io.ReadFull(from, data); err != nil {
				return err
			}
			if _, err := m.Patch.file.WriteAt(data, off); err != nil {
				return err
			}
			off += int64(len(data))
		}
	}
	return m.Patch.file.Sync()
}
