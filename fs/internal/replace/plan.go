// Package replace replaces several files as one step in effect. It first stores a
// plan of the renames and patches, which anyone who finds it after a crash can finish.
package replace

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"ztfs/fs/internal/disk"
	"ztfs/mmapio"
)

// Plan is the place where a plan is stored.
type Plan struct {
	Disk disk.Disk
	// Dir is a private folder, with a real path, that the caller has locked.
	Dir string
}

// Path returns the file that holds the plan.
func (p Plan) Path() string { return filepath.Join(p.Dir, "plan.json") }

// Exists reports whether a plan is stored.
func (p Plan) Exists() bool {
	_, err := os.Lstat(p.Path())
	return !errors.Is(err, fs.ErrNotExist)
}

// Touches reports whether the stored plan writes or removes the file with the given real path.
func (p Plan) Touches(file string) bool {
	moves, _ := p.read()
	return slices.ContainsFunc(moves, func(m Move) bool { return string(m.To) == file })
}

// ErrUnfinished marks a failure after the pack was decided. Its new files are
// whole, and the next command that meets them puts them in place.
var ErrUnfinished = errors.New("the pack is not finished; " +
	"once the cause is gone, any ztfs command on the model finishes it")

// ErrConflict marks an unfinished pack that is held up by a file with another size or time than the plan recorded.
var ErrConflict = errors.New("the pack was interrupted, and the model is a mix of old and new files")

// TemporaryFor returns where to write the file that is to be renamed to dest:
// in the folder, which keeps it private and cleans up after a crash, unless that
// is on another filesystem. The name is the same each time, so that a second
// attempt removes what the first one left.
func (p Plan) TemporaryFor(dest string) string {
	dir := filepath.Dir(dest)
	if sameDevice(dir, p.Dir) {
		dir = p.Dir
	}
	return filepath.Join(dir, nameFor(dest)+".new")
}

// LogFor returns where to write the redo log of a [Patch] of dest.
func (p Plan) LogFor(dest string) string { return filepath.Join(p.Dir, nameFor(dest)+".redo") }

func nameFor(dest string) string {
	sum := sha256.Sum256([]byte(dest))
	return fmt.Sprintf(".ztfs-%x", sum[:8])
}

func sameDevice(a, b string) bool {
	var x, y syscall.Stat_t
	return syscall.Stat(a, &x) == nil && syscall.Stat(b, &y) == nil && x.Dev == y.Dev
}

// Run carries out the moves, as one step in effect: once their plan is on
// disk, whoever finds it finishes it. After an error other than [ErrUnfinished],
// every file is as it was.
func (p Plan) Run(moves []Move) error {
	defer closePatched(moves)
	return p.withdrawIfUntouched(moves, p.run(moves))
}

func (p Plan) run(moves []Move) error {
	var temporaries []string
	for i, move := range moves {
		if move.From != "" {
			temporaries = append(temporaries, string(move.From))
			moves[i].New = disk.FingerprintAt(string(move.From))
		}
		if move.Patch != nil {
			move.Patch.untouched = true
		}
	}
	if err := p.openPatched(moves); err != nil {
		return err
	}
	for _, move := range patches(moves) {
		if err := move.survey(p); err != nil {
			return err
		}
	}
	if err := p.syncParents(temporaries); err != nil {
		return err
	}
	// Other users must see that there is a plan, or they would read a torn model. They can list nothing in here.
	_ = p.Disk.Chmod(p.Dir, 0o711)
	if err := p.write(moves); err != nil {
		return err
	}
	return p.carryOut(moves, false)
}

// Resume carries out the stored plan, and reports whether it held: one that has changed
// nothing yet is withdrawn if it fails. With force, a begun plan also replaces files that
// have changed since, as all have in a copy that did not keep their times.
func (p Plan) Resume(force bool) (held bool, err error) {
	moves, err := p.read()
	if err != nil {
		return false, err
	}
	if err := p.Disk.SyncDir(p.Dir); err != nil { // Its writer may have been killed before the plan was on disk.
		return false, fmt.Errorf("%w: %w", err, ErrUnfinished)
	}
	defer closePatched(moves)
	err = p.openPatched(moves)
	if err == nil {
		err = p.carryOut(moves, force && slices.ContainsFunc(moves, Move.begun))
	}
	err = p.withdrawIfUntouched(moves, err)
	if errors.Is(err, ErrUnfinished) {
		return false, err
	}
	return err == nil, nil
}

// Progress is how far a stored plan has got.
type Progress int

// The degrees of progress.
const (
	Partial Progress = iota // or unknown
	Untouched
	Complete
)

// Progress looks at the plan's files, and changes nothing.
func (p Plan) Progress() Progress {
	switch moves, err := p.read(); {
	case err != nil, len(patches(moves)) > 0:
	case !slices.ContainsFunc(moves, Move.begun):
		return Untouched
	case !slices.ContainsFunc(moves, func(m Move) bool { return !m.begun() || m.check(false) != nil }):
		return Complete
	}
	return Partial
}

func (p Plan) carryOut(moves []Move, force bool) error {
	var targets []string
	for _, move := range moves {
		targets = append(targets, string(move.To))
		if err := move.check(force); err != nil {
			return err
		}
	}
	// A patch can still find that it does not apply, so those go first.
	for _, move := range patches(moves) {
		if err := p.applyPatch(move, force, func() error { return p.write(moves) }); err != nil {
			return err
		}
	}
	for _, move := range moves {
		var err error
		switch {
		case move.begun():
		case move.From == "":
			err = p.Disk.RemoveAll(string(move.To))
		default:
			err = p.Disk.Rename(string(move.From), string(move.To))
		}
		if err != nil {
			return err
		}
	}
	return p.syncParents(targets)
}

// withdrawIfUntouched takes back a plan that failed before it changed anything,
// as when the container is a bind mount, so that it cannot stand in the way of --output.
func (p Plan) withdrawIfUntouched(moves []Move, cause error) error {
	if cause == nil {
		return nil
	}
	switch {
	case !slices.ContainsFunc(moves, Move.begun) && p.Disk.RemoveAll(p.Path()) == nil && p.Disk.SyncDir(p.Dir) == nil:
		_ = RemoveTemporaries(p.Disk, moves) // The next attempt removes them too.
		return cause
	case errors.Is(cause, errChanged):
		return mmapio.Mark(ErrUnfinished, fmt.Errorf("%w: %w", ErrConflict, cause))
	case errors.Is(cause, errMissing), errors.Is(cause, errReplaced):
		return mmapio.Mark(ErrUnfinished, fmt.Errorf("an interrupted pack cannot be finished: %w; put that back, "+
			"or remove %s to keep the files as they are now and drop the changes", cause, p.Dir))
	}
	return fmt.Errorf("%w: %w", cause, ErrUnfinished)
}

// RemoveTemporaries removes the new files of moves that will not be made.
func RemoveTemporaries(d disk.Disk, moves []Move) (err error) {
	for _, move := range moves {
		if move.From != "" {
			err = errors.Join(err, d.RemoveAll(string(move.From)))
		}
	}
	return err
}

func (p Plan) syncParents(files []string) (err error) {
	parents := map[string]bool{}
	for _, file := range files {
		parents[filepath.Dir(file)] = true
	}
	for dir := range parents {
		err = errors.Join(err, p.Disk.SyncDir(dir))
	}
	return err
}
