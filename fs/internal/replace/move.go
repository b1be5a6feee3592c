package replace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"ztfs/fs/internal/disk"
)

// Move is one step in replacing a model's files. Paths are absolute, with symlinks resolved.
type Move struct {
	// From is a new file that is whole and synced. If it is empty, To is removed.
	From disk.Path `json:"from,omitempty"`
	To   disk.Path `json:"to"`
	// Old is what stood at To when the pack began. Anything else is not ours to replace.
	Old disk.Fingerprint `json:"old"`
	// New is the fingerprint of From, which [Plan.Run] fills in. The plans of the first release lack it.
	New disk.Fingerprint `json:"new,omitzero"`
	// Patch is nil unless To is changed in place.
	Patch *Patch `json:"patch,omitempty"`
}

func absent(path disk.Path) bool {
	_, err := os.Lstat(string(path))
	return errors.Is(err, fs.ErrNotExist)
}

// begun reports whether the move seems to have been made.
func (m Move) begun() bool {
	if m.Patch != nil {
		return !m.Patch.untouched
	}
	// Where times are coarse, the new file can have the old one's fingerprint.
	same := m.From != "" && m.New == m.Old && m.New != disk.Fingerprint{}
	return absent(cmp.Or(m.From, m.To)) && (same || disk.FingerprintAt(string(m.To)) != m.Old)
}

// check says why the move can neither be made nor be taken for made.
func (m Move) check(force bool) error {
	switch {
	case m.Patch != nil:
		return nil // A patch is checked against the file's bytes.
	case m.From == "" && absent(m.To):
		return nil // The removal has been made.
	case m.From == "" || !absent(m.From):
		return m.expect(m.Old, force) // The move is yet to be made.
	}
	// The new file is gone from its temporary place, so it should be at To.
	now := disk.FingerprintAt(string(m.To))
	want := cmp.Or(m.New, now)
	stillOld := now.Size == m.Old.Size && now.Size != want.Size
	if !m.begun() || absent(m.To) || stillOld {
		return missing(m)
	}
	return m.expect(want, force)
}

// expect fails if another program has changed the file at To, unless the user forces the move.
func (m Move) expect(want disk.Fingerprint, force bool) error {
	if disk.FingerprintAt(string(m.To)) != want && !force {
		return conflict(m)
	}
	return nil
}

// The ways in which a move is held up.
var (
	errChanged  = errors.New("was changed by another program after the pack began")
	errMissing  = errors.New("is missing or damaged")
	errReplaced = errors.New("is no longer the file that was being patched in place")
)

func conflict(m Move) error { return fmt.Errorf("%s %w", m.To, errChanged) }
func replaced(m Move) error { return fmt.Errorf("%s %w", m.To, errReplaced) }
func missing(m Move) error {
	return fmt.Errorf("%s, the new content of %s, %w", m.From, m.To, errMissing)
}
