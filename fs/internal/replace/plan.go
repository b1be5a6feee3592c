// Package replace replaces several files as one step in effect. It first stores a
// plan of the renames, which anyone who finds it after a crash can finish.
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
)

// Plan is the place where a plan is stored.
type Plan struct {
	Disk disk.Disk
	// Dir is a private folder, with a real path, that the caller has locked.
	Dir string
}

func (p Plan) path() string { return filepath.Join(p.Dir, "plan.json") }

// Exists reports whether a plan is stored.
func (p Plan) Exists() bool {
	_, err := os.Lstat(p.path())
	return !errors.Is(err, fs.ErrNotExist)
}

// Move is one step in replacing a model's files. Paths are absolute, with symlinks resolved.
type Move struct {
	// From is a new file that is whole and synced. If it is empty, To is removed.
	From disk.Path `json:"from,omitempty"`
	To   disk.Path `json:"to"`
	// Old is what stood at To when the pack began. Anything else is not ours to replace.
	Old disk.Fingerprint `json:"old"`
}

// ErrUnfinished marks a failure after the pack was decided. Its new files are
// whole, and the next command that meets them puts them in place.
var ErrUnfinished = errors.New("the pack is not finished; once the cause is gone, any ztfs command on the model finishes it")

// TemporaryFor returns where to write the file that is to be renamed to dest:
// in the folder, which keeps it private and cleans up after a crash, unless that
// is on another filesystem. The name is the same each time, so that a second
// attempt removes what the first one left.
func (p Plan) TemporaryFor(dest string) string {
	dir := filepath.Dir(dest)
	if sameDevice(dir, p.Dir) {
		dir = p.Dir
	}
	sum := sha256.Sum256([]byte(dest))
	return filepath.Join(dir, fmt.Sprintf(".ztfs-%x.new", sum[:8]))
}

func sameDevice(a, b string) bool {
	var x, y syscall.Stat_t
	return syscall.Stat(a, &x) == nil && syscall.Stat(b, &y) == nil && x.Dev == y.Dev
}

// Run carries out the moves, as one step in effect: once their plan is on
// disk, whoever finds it finishes it. After an error other than [ErrUnfinished],
// every file is as it was.
func (p Plan) Run(moves []Move) error {
	var temporaries []string
	for _, move := range moves {
		if move.From != "" {
			temporaries = append(temporaries, string(move.From))
		}
	}
	err := p.syncParents(temporaries)
	if err == nil {
		err = p.Disk.WriteJSON(p.path(), p.rebase(moves, filepath.Rel))
	}
	if err == nil {
		err = p.carryOut(moves)
	}
	return p.withdrawIfUntouched(moves, err)
}

// Resume carries out a plan that was left behind, and reports whether there was one and it held.
func (p Plan) Resume() (packed bool, err error) {
	var moves []Move
	if err := disk.ReadJSON(p.path(), &moves); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	moves = p.rebase(moves, func(base, path string) (string, error) { return filepath.Join(base, path), nil })
	err = p.withdrawIfUntouched(moves, p.carryOut(moves))
	if errors.Is(err, ErrUnfinished) {
		return false, err
	}
	return err == nil, nil
}

// rebase maps paths to and from the plan's, which are relative so that a model can be moved with its folder.
func (p Plan) rebase(moves []Move, convert func(base, path string) (string, error)) []Move {
	moves = slices.Clone(moves)
	for i := range moves {
		for _, path := range []*disk.Path{&moves[i].From, &moves[i].To} {
			if *path != "" {
				converted, _ := convert(p.Dir, string(*path)) // Two absolute paths always have a relation.
				*path = disk.Path(converted)
			}
		}
	}
	return moves
}

func (m Move) done() bool {
	_, err := os.Lstat(string(m.From))
	return errors.Is(err, fs.ErrNotExist) && disk.FingerprintAt(string(m.To)) != m.Old
}

func (p Plan) carryOut(moves []Move) error {
	var targets []string
	for _, move := range moves {
		targets = append(targets, string(move.To))
		if !move.done() && disk.FingerprintAt(string(move.To)) != move.Old {
			return fmt.Errorf("%s was changed by another program during the pack", move.To)
		}
	}
	for _, move := range moves {
		var err error
		switch {
		case move.done():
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
	if slices.ContainsFunc(moves, Move.done) || p.Disk.RemoveAll(p.path()) != nil || p.Disk.SyncDir(p.Dir) != nil {
		return fmt.Errorf("%w: %w", cause, ErrUnfinished)
	}
	for _, move := range moves {
		if move.From != "" {
			_ = p.Disk.RemoveAll(string(move.From)) // The next attempt removes it too.
		}
	}
	return cause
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
