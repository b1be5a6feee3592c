package pack

import (
	"os"
	"path/filepath"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// asideSuffix follows a container's name in that of the folder for what the user wrote and it cannot carry.
const asideSuffix = ".files"

// withoutFiles returns c for a format that holds no files. Those that the user wrote are set aside.
func (p *Plan) withoutFiles(c *model.Container) *model.Container {
	var written []model.File
	var left []string
	for _, file := range c.Files {
		if p.edit.Files[file.Name] != nil {
			written = append(written, file)
		} else {
			left = append(left, file.Name)
		}
	}
	p.setAside(written, p.format.Name+" cannot carry the files of "+listing.FilesDir+"/", p.job.Force)
	if len(left) > 0 {
		p.findings.Warnf("%s cannot carry the files of %s/, so these are left out: %s; a DEST that ends in / would have them",
			p.format.Name, listing.FilesDir, printable.Some(left))
	}
	return c.WithoutFiles()
}

// setAside plans to keep files in FILE.files/.
func (p *Plan) setAside(files []model.File, reason string, replace bool) {
	dir := p.Report.File + asideSuffix
	if p.job.Folder != "" {
		dir = StagedIn(p.Report.File) + asideSuffix
	}
	var names []string
	for _, file := range files {
		path := filepath.Join(dir, file.Name)
		names = append(names, file.Name)
		if info, err := os.Stat(path); err == nil {
			if same, _ := mmapio.Equal(file.Data, mmapio.OpenOnEachRead(path, info)); same {
				continue
			}
			if !replace || !info.Mode().IsRegular() {
				p.findings.Problemf("%s, and %s is taken by another file; move that away, or replace it with --force", reason, path)
			}
		}
		p.addFile(path, file.Data)
	}
	if len(names) > 0 {
		p.findings.Warnf("%s, so these are kept in %s/: %s", reason, dir, printable.Some(names))
	}
}
