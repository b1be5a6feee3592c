package pack

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/replace"
	"ztfs/internal/paths"
)

// firstMissing returns the topmost folder above path that does not exist, or else path.
func firstMissing(path string) string {
	for {
		if _, err := os.Lstat(filepath.Dir(path)); !errors.Is(err, fs.ErrNotExist) {
			return path
		}
		path = filepath.Dir(path)
	}
}

// target returns the real path that the output is renamed to. As a rule a symlink stays, and leads to the new file.
func (o output) target() string {
	if o.replacesLink || o.Removed() {
		return filepath.Join(paths.Real(filepath.Dir(o.path)), filepath.Base(o.path))
	}
	return paths.Real(o.path)
}

// planMoves gives each output its temporary file, and returns the renames that put them
// in place. The outputs in a new folder share one, so the folder appears whole.
func (p *Plan) planMoves(plan replace.Plan) (moves []replace.Move) {
	planned := map[string]bool{}
	for i := range p.outputs {
		out := &p.outputs[i]
		if out.Removed() {
			moves = append(moves, replace.Move{To: disk.Path(out.target()), Old: disk.FingerprintAt(out.path)})
			continue
		}
		dest := out.target()
		top := firstMissing(dest)
		temporary := plan.TemporaryFor(top)
		if out.patch != nil {
			temporary = plan.LogFor(dest)
		}
		out.temporary = temporary + dest[len(top):]
		if !planned[top] {
			planned[top] = true
			moves = append(moves, replace.Move{
				From: disk.Path(temporary), To: disk.Path(top), Old: disk.FingerprintAt(top), Patch: out.patch,
			})
		}
	}
	return moves
}

// makeFolders makes those that the temporary files need. The caller syncs them once they are filled.
func (p *Plan) makeFolders(d disk.Disk) (made []string, _ error) {
	for _, out := range p.outputs {
		for !out.Removed() && firstMissing(out.temporary) != out.temporary {
			dir := firstMissing(out.temporary)
			if err := d.Mkdir(dir, 0o777); err != nil {
				return nil, err
			}
			made = append(made, dir)
		}
	}
	return made, nil
}
