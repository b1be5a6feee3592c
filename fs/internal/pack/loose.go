package pack

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
)

// takeLooseFiles plans the changes to files that lie beside the container in a
// mounted folder. It returns c without them, and whether any of its own changed.
func (p *Plan) takeLooseFiles(c *model.Container) (_ *model.Container, ownChanged bool) {
	source := p.job.Source
	dir := filepath.Dir(source.Path)
	isLoose := func(name string) bool {
		if !source.Folder || !source.Format.HoldsFiles {
			return source.Folder
		}
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil && !strings.Contains(name, "/")
	}
	for _, change := range p.job.Changes {
		name, isFile := strings.CutPrefix(change.Path, listing.FilesDir+"/")
		if isFile && isLoose(name) {
			p.addLooseFile(filepath.Join(dir, name), change)
		} else if isFile {
			ownChanged = true
		}
	}
	own := *c
	own.Files = slices.DeleteFunc(slices.Clone(c.Files), func(f model.File) bool { return isLoose(f.Name) })
	return &own, ownChanged
}

func (p *Plan) addLooseFile(path string, change listing.Change) {
	_, shown := p.job.Base.Find(change.Path)
	_, err := os.Lstat(path)
	switch exists := err == nil; {
	case strings.Count(change.Path, "/") > 1:
		p.findings.Problemf("%s is in a folder, and %s/ holds only the top of the model's; move or remove it", change.Path, listing.FilesDir)
	case exists && !shown:
		p.findings.Problemf("%s would replace %s, which %s/ does not show; rename or remove it", change.Path, path, listing.FilesDir)
	case change.Data == nil && !exists:
	default:
		if err := checkReplaceable(path); err != nil {
			p.findings.Problemf("%v; take back the change to %s", err, change.Path)
		}
		p.addFile(path, change.Data)
	}
}
