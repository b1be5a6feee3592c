package replace

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"ztfs/fs/internal/disk"
)

// planVersion 3 adds the sums of old sectors to a redo log. Version 2 added patches, and 1 is a bare list of renames.
const planVersion = 3

type storedPlan struct {
	Version int    `json:"version"`
	Moves   []Move `json:"moves"`
}

func (s *storedPlan) UnmarshalJSON(text []byte) error {
	if text[0] == '[' {
		return json.Unmarshal(text, &s.Moves)
	}
	type fields storedPlan
	return json.Unmarshal(text, (*fields)(s))
}

func (p Plan) write(moves []Move) error {
	return p.Disk.WriteJSON(p.Path(), storedPlan{planVersion, p.rebase(moves, filepath.Rel)})
}

func (p Plan) read() ([]Move, error) {
	var stored storedPlan
	if err := disk.ReadJSON(p.Path(), &stored); err != nil {
		return nil, err
	} else if stored.Version > planVersion {
		return nil, fmt.Errorf("%s has version %d, and this ztfs knows %d; use the ztfs that wrote it, or a later one",
			p.Path(), stored.Version, planVersion)
	}
	join := func(base, path string) (string, error) { return filepath.Join(base, path), nil }
	return p.rebase(stored.Moves, join), nil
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
