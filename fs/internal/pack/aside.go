package pack

import (
	"fmt"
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
func (p *Plan) withoutFiles(c *model.Model) *model.Model {
	var written []model.File
	var left []string
	for _, file := range c.Files {
		if p.edit.Files[file.Name] != nil {
			written = append(written, file)
		} else {
			left = append(left, file.Name)
		}
	}
	p.setAside(written, p.format.Name+" cannot carry the files of "+listing.FilesDir+"/")
	if len(left) > 0 {
		p.findings.Warnf("%s cannot carry the files of %s/, so these are left out: %s; a DEST that ends in / would have them",
			p.format.Name, listing.FilesDir, printable.Some(left))
	}
	return c.WithoutFiles()
}

// keepScratch sets aside what is no part of the model. It must neither stop the pack nor
// replace what an earlier pack kept, so a name that is taken gets a number.
func (p *Plan) keepScratch(files []model.File) {
	given := map[string]bool{}
	for _, file := range files {
		given[file.Name] = true
	}
	var kept []model.File
	for _, file := range files {
		name := file.Name
		for n := 1; isTaken(filepath.Join(p.asideDir(), name), file.Data) || n > 1 && given[name]; n++ {
			name = fmt.Sprintf("%s.%d", file.Name, n)
		}
		kept = append(kept, model.File{Name: name, Data: file.Data})
	}
	p.setAside(kept, "scratch files and the like are no part of a model")
}

// setAside plans to keep files in FILE.files/.
func (p *Plan) setAside(files []model.File, reason string) {
	var names []string
	for _, file := range files {
		path := filepath.Join(p.asideDir(), file.Name)
		if names = append(names, file.Name); holds(path, file.Data) {
			continue
		}
		if info, err := os.Stat(path); err == nil && (!p.job.Force || !info.Mode().IsRegular()) {
			p.findings.Problemf("%s, and %s is taken by another file; move that away, or replace it with --force", reason, path)
		}
		p.addFile(path, file.Data)
	}
	if len(names) > 0 {
		p.findings.Warnf("%s, so these are kept in %s/: %s", reason, p.asideDir(), printable.Some(names))
	}
}

func (p *Plan) asideDir() string {
	if p.job.Folder != "" {
		return StagedIn(p.Report.File) + asideSuffix
	}
	return p.Report.File + asideSuffix
}

// isTaken reports whether something other than data is at path.
func isTaken(path string, data mmapio.Source) bool {
	_, err := os.Lstat(path)
	return err == nil && !holds(path, data)
}

// holds reports whether the file at path has exactly the given bytes.
func holds(path string, data mmapio.Source) bool {
	info, err := os.Stat(path)
	if err != nil || data == nil {
		return false
	}
	same, _ := mmapio.Equal(data, mmapio.OpenOnEachRead(path, info)) // What cannot be read may differ.
	return same
}
