package pack

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/staging"
	"ztfs/mmapio"
)

// takeLooseFiles plans the changes to files that lie beside the container in a
// mounted folder. It returns c without them, and whether any of its own changed.
func (p *Plan) takeLooseFiles(c *model.Model) (_ *model.Model, ownChanged bool) {
	source := p.job.Source
	dir := source.Dir
	isLoose := func(name string) bool {
		if !source.Folder || !source.Format.HoldsFiles {
			return source.Folder
		}
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	for _, name := range slices.Sorted(maps.Keys(p.edit.Files)) {
		if isLoose(name) {
			p.addLooseFile(dir, name, p.edit.Files[name])
		} else {
			ownChanged = true
		}
	}
	own := *c
	own.Files = slices.DeleteFunc(slices.Clone(c.Files), func(f model.File) bool { return isLoose(f.Name) })
	return &own, ownChanged
}

func (p *Plan) addLooseFile(dir, name string, data mmapio.Source) {
	target, inTree := filepath.Join(dir, name), path.Join(listing.FilesDir, name)
	if obstacle := p.hiddenOnTheWay(dir, name); obstacle != "" {
		p.findings.Problemf("%s would change %s, which %s/ does not show; rename or remove it",
			inTree, obstacle, listing.FilesDir)
		return
	}
	old, exists := p.job.Base.Find(inTree)
	if data == nil && !exists {
		return
	}
	if data != nil && old != nil {
		if same, _ := mmapio.Equal(old, data); same {
			return
		}
	}
	if p.job.ChangedBeside(name) && !holds(target, data) {
		p.refuse(model.ChangedSource, "another program has written %s since it was mounted, and the change to %s "+
			"would undo that; move that file away", target, inTree)
	}
	if err := checkReplaceable(firstMissing(target)); err != nil {
		p.findings.Problemf("%v; take back the change to %s", err, inTree)
	}
	p.addFile(target, data)
}

// LooseFiles returns the files that lie beside the container in a local folder, as they are now.
func LooseFiles(source *formats.Opened) []staging.LooseFile {
	if source == nil || !source.Folder || len(source.LocalFiles) == 0 {
		return nil
	}
	loose := []staging.LooseFile{}
	for _, file := range source.Files {
		stamp := disk.StampAt(filepath.Join(source.Dir, file.Name))
		loose = append(loose, staging.LooseFile{Name: disk.Path(file.Name), Stamp: stamp})
	}
	return loose
}

// ChangedBeside reports whether another program has made or written to the loose file called name.
func (job Job) ChangedBeside(name string) bool {
	if job.Loose == nil {
		return false
	}
	now := disk.StampAt(filepath.Join(job.Source.Dir, name))
	isAsRecorded := func(file staging.LooseFile) bool { return string(file.Name) == name && now.Matches(file.Stamp) }
	return now != disk.Stamp{} && !slices.ContainsFunc(job.Loose, isAsRecorded)
}

// hiddenOnTheWay returns the file at name, or a link or folder above it, that is on disk but not in the tree.
func (p *Plan) hiddenOnTheWay(dir, name string) string {
	for ; name != "."; name = path.Dir(name) {
		onDisk := filepath.Join(dir, name)
		_, shown := p.job.Base.Find(path.Join(listing.FilesDir, name))
		if entries, _ := os.ReadDir(onDisk); !shown && entries != nil && len(entries) == 0 {
			continue // The tree leaves out empty folders.
		}
		if _, err := os.Lstat(onDisk); err == nil && !shown {
			return onDisk
		}
	}
	return ""
}
