package replace

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"ztfs/fs/internal/disk"
)

// A plan of renames is a bare list, which is version 1. One with a patch is an object,
// so that a ztfs that knows no patches cannot rename a redo log over the model.
const planVersion = 2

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
	if moves = p.rebase(moves, filepath.Rel); len(patches(moves)) == 0 {
		return p.Disk.WriteJSON(p.path(), moves)
	}
	return p.Disk.WriteJSON(p.path(), storedPlan{planVersion, moves})
}

func (p Plan) read() ([]Move, error) {
	var stored storedPlan
	if err := disk.ReadJSON(p.path(), &stored); err != nil {
		return nil, err
	} else if stored.Version > planVersion {
		return nil, fmt.Errorf("%s has version %d, and this ztfs knows %d; use the ztfs that wrote it, or a later one", p.path(), stored.Version, planVersion)
	}
	return p.rebase(stored.Moves, func(base, path string) (string, error) { return filepath.Join(base, path), nil }), nil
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
