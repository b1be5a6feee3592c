package pack

import (
	"fmt"
	"os"
	"path/filepath"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/staging"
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
		p.findings.Addf("%s cannot carry the files of %s/, so these are left out: %s; "+
			"a DEST that ends in / would have them", p.format.Name, listing.FilesDir, printable.Some(left))
	}
	return c.WithoutFiles()
}

// setAside plans to keep files in FILE.files/ under their own names. With --force, an earlier namesake gets a number.
func (p *Plan) setAside(files []model.File, reason string) {
	var names []string
	for _, file := range files {
		names = append(names, file.Name)
		path := filepath.Join(p.asideDir(), file.Name)
		if holds(path, file.Data) {
			continue
		}
		info, err := os.Stat(path)
		if err == nil && (!p.job.Force || !info.Mode().IsRegular()) {
			p.findings.Problemf("%s, and %s is taken by another file; move that away, or replace it with --force",
				reason, path)
			continue
		}
		if err == nil {
			earlier := p.keep(model.File{Name: file.Name, Data: mmapio.OpenOnEachRead(path, info)}, path, true)
			p.findings.Addf("the earlier %s is kept as %s", path, earlier)
		}
		p.addAside(file)
	}
	p.tellOfAside(names, reason)
}

// keepScratch sets aside what is no part of the model.
func (p *Plan) keepScratch(files []model.File) {
	var names []string
	for _, file := range files {
		names = append(names, p.keep(file, "", false))
	}
	p.tellOfAside(names, "scratch files and the like are no part of a model")
}

// moveAside plans to move files of the folder dir out of a new model's way.
func (p *Plan) moveAside(dir string, names []string) {
	var kept []string
	for _, name := range distinct(names) {
		path := filepath.Join(dir, name)
		if link := linkAbove(dir, name); link != "" {
			p.findings.Problemf("%s would be mixed with the new files, and %s is a link; remove the link", path, link)
			continue
		}
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() { // A link's target stays.
			kept = append(kept, p.keep(model.File{Name: name, Data: mmapio.OpenOnEachRead(path, info)}, path, false))
		}
		p.addBelow(dir, model.Output{Name: name}, nil)
	}
	p.tellOfAside(kept, "earlier files would be mixed with the new ones")
}

// keep plans to put a file in FILE.files/, and returns its name there. That must neither stop the pack nor
// replace what an earlier pack kept, so a name that is taken gets a number. copyOf is the file's old path, if any.
func (p *Plan) keep(file model.File, copyOf string, numbered bool) string {
	name := file.Name
	for n := 1; ; n++ {
		path := filepath.Join(p.asideDir(), name)
		switch {
		case p.aside[name], numbered && n == 1:
		case holds(path, file.Data):
			return name
		case !exists(path):
			planned := len(p.outputs)
			p.addAside(model.File{Name: name, Data: file.Data})
			if len(p.outputs) > planned {
				p.outputs[planned].copyOf = copyOf
			}
			return name
		}
		name = fmt.Sprintf("%s.%d", file.Name, n)
	}
}

func (p *Plan) addAside(file model.File) {
	p.aside[file.Name] = true
	parent, dir := filepath.Split(p.asideDir())
	p.addBelow(parent, model.Output{Name: filepath.Join(dir, file.Name), Data: file.Data}, nil)
}

func (p *Plan) tellOfAside(names []string, reason string) {
	if len(names) > 0 {
		p.findings.Addf("%s, so these are kept in %s/: %s", reason, p.asideDir(), printable.Some(names))
	}
}

func (p *Plan) asideDir() string {
	if p.job.Folder != "" {
		return AsideIn(p.Report.File)
	}
	return p.Report.File + asideSuffix
}

// AsideIn returns where a pack into the folder dir keeps what is no part of the model.
func AsideIn(dir string) string { return staging.InFolder(dir) + asideSuffix }

// holds reports whether the file at path has exactly the given bytes.
func holds(path string, data mmapio.Source) bool {
	info, err := os.Stat(path)
	if err != nil || data == nil {
		return false
	}
	same, _ := mmapio.Equal(data, mmapio.OpenOnEachRead(path, info)) // What cannot be read may differ.
	return same
}
