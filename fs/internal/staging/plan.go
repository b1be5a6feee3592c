package staging

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Move is one step in replacing a model's files. Paths are absolute, with symlinks resolved.
type Move struct {
	// From is a new file that is whole and synced. If it is empty, To is removed.
	From Path `json:"from,omitempty"`
	To   Path `json:"to"`
	// Old is what stood at To when the pack began. Anything else is not ours to replace.
	Old Fingerprint `json:"old"`
}

// ErrUnfinished marks a failure after the pack was decided. Its new files are
// whole, and the next command that meets them puts them in place.
var ErrUnfinished = errors.New("the pack is not finished; once the cause is gone, any ztfs command on the model finishes it")

// TemporaryFor returns where to write the file that is to be renamed to dest:
// in the folder, which keeps it private and cleans up after a crash, unless that
// is on another filesystem. The name is the same each time, so that a second
// attempt removes what the first one left.
func (f *Folder) TemporaryFor(dest string) string {
	dir := filepath.Dir(dest)
	if sameDevice(dir, f.Path) {
		dir = f.Path
	}
	sum := sha256.Sum256([]byte(dest))
	return filepath.Join(dir, fmt.Sprintf(".ztfs-%x.new", sum[:8]))
}

func sameDevice(a, b string) bool {
	var x, y syscall.Stat_t
	return syscall.Stat(a, &x) == nil && syscall.Stat(b, &y) == nil && x.Dev == y.Dev
}

// Replace carries out the moves, as one step in effect: once their plan is on
// disk, whoever finds it finishes it. After an error other than [ErrUnfinished],
// every file is as it was.
func (f *Folder) Replace(moves []Move) error {
	var temporaries []string
	for _, move := range moves {
		if move.From != "" {
			temporaries = append(temporaries, string(move.From))
		}
	}
	err := f.syncParents(temporaries)
	if err == nil {
		err = f.writeJSON(planFile, f.rebase(moves, filepath.Rel))
	}
	if err == nil {
		err = f.carryOut(moves)
	}
	return f.withdrawIfUntouched(moves, err)
}

// resumePlan carries out a plan that was left behind, and reports whether there was one and it held.
func (f *Folder) resumePlan() (packed bool, err error) {
	var moves []Move
	if err := f.readJSON(planFile, &moves); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := f.BeginPack(); err != nil {
		return false, err
	}
	moves = f.rebase(moves, func(base, path string) (string, error) { return filepath.Join(base, path), nil })
	err = f.withdrawIfUntouched(moves, f.carryOut(moves))
	if errors.Is(err, ErrUnfinished) {
		return false, err
	}
	return err == nil, nil
}

// rebase maps paths to and from the plan's, which are relative so that a model can be moved with its folder.
func (f *Folder) rebase(moves []Move, convert func(base, path string) (string, error)) []Move {
	moves = slices.Clone(moves)
	for i := range moves {
		for _, path := range []*Path{&moves[i].From, &moves[i].To} {
			if *path != "" {
				converted, _ := convert(f.Path, string(*path)) // Two absolute paths always have a relation.
				*path = Path(converted)
			}
		}
	}
	return moves
}

func (m Move) done() bool {
	_, err := os.Lstat(string(m.From))
	return errors.Is(err, fs.ErrNotExist) && FingerprintAt(string(m.To)) != m.Old
}

func (f *Folder) carryOut(moves []Move) error {
	var targets []string
	for _, move := range moves {
		targets = append(targets, string(move.To))
		if !move.done() && FingerprintAt(string(move.To)) != move.Old {
			return fmt.Errorf("%s was changed by another program during the pack", move.To)
		}
	}
	for _, move := range moves {
		var err error
		switch {
		case move.done():
		case move.From == "":
			err = f.disk.RemoveAll(string(move.To))
		default:
			err = f.disk.Rename(string(move.From), string(move.To))
		}
		if err != nil {
			return err
		}
	}
	return f.syncParents(targets)
}

// withdrawIfUntouched takes back a plan that failed before it changed anything,
// as when the container is a bind mount, so that it cannot stand in the way of --output.
func (f *Folder) withdrawIfUntouched(moves []Move, cause error) error {
	if cause == nil {
		return nil
	}
	if slices.ContainsFunc(moves, Move.done) || f.disk.RemoveAll(f.join(planFile)) != nil || f.disk.SyncDir(f.Path) != nil {
		return fmt.Errorf("%w: %w", cause, ErrUnfinished)
	}
	for _, move := range moves {
		if move.From != "" {
			_ = f.disk.RemoveAll(string(move.From)) // The next attempt removes it too.
		}
	}
	return cause
}

func (f *Folder) syncParents(files []string) (err error) {
	parents := map[string]bool{}
	for _, file := range files {
		parents[filepath.Dir(file)] = true
	}
	for dir := range parents {
		err = errors.Join(err, f.disk.SyncDir(dir))
	}
	return err
}
