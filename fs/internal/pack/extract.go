package pack

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
)

// prepareTree plans the model's tree as plain files in a folder.
func (p *Plan) prepareTree() error {
	dir := filepath.Join(p.job.Dest, p.job.Folder)
	p.Report.File = dir
	if _, err := p.job.CheckDest(); err != nil {
		return err
	}
	names := walk(p.job.Base, ".")
	p.moveAside(dir, append(earlierTensors(dir, names), earlierFiles(dir, p.job.Base.Model)...))
	for _, name := range names {
		data, _ := p.job.Base.Find(name)
		p.addBelow(dir, model.Output{Name: name, Data: data}, nil)
	}
	// Syncing each of many files is slow, and protects nothing where nothing is replaced.
	p.unsynced = !p.replacesAnything()
	return nil
}

func walk(tree listing.Dir, dir string) (files []string) {
	for _, name := range tree.List(dir) {
		name = path.Join(dir, name)
		if data, _ := tree.Find(name); data == nil {
			files = append(files, walk(tree, name)...)
		} else {
			files = append(files, name)
		}
	}
	return files
}

// earlierFiles returns what an earlier extraction left in __files__/ that would win over the files of m.
func earlierFiles(dir string, m *model.Model) (stale []string) {
	written := []string{listing.MetadataFile} // In the place of the weights.
	for _, file := range m.Files {
		written = append(written, file.Name)
	}
	_, rivals := formats.Displaced(filesIn(filepath.Join(dir, listing.FilesDir), ".", formats.TemplatesDir), written)
	for _, name := range rivals {
		stale = append(stale, path.Join(listing.FilesDir, name))
	}
	return stale
}

// earlierTensors returns the files in dir that `ztfs pack` would mix in with the written ones:
// the data that some sidecar describes, and that sidecar.
func earlierTensors(dir string, written []string) (stale []string) {
	isWritten, subfolders := map[string]bool{}, []string{"."}
	for _, name := range written {
		isWritten[name] = true
		if !strings.HasPrefix(name, listing.FilesDir+"/") {
			subfolders = append(subfolders, path.Dir(name))
		}
	}
	for _, name := range filesIn(dir, distinct(subfolders)...) {
		extension := path.Ext(name)
		if extension != ".bin" && extension != ".npy" {
			continue
		}
		stem := strings.TrimSuffix(name, extension)
		withoutPart := strings.TrimSuffix(stem, path.Ext(stem))
		for _, sidecar := range []string{stem + ".json", withoutPart + ".json"} {
			if exists(filepath.Join(dir, sidecar)) {
				stale = append(stale, name, sidecar)
				break
			}
			if isWritten[sidecar] {
				stale = append(stale, name)
				break
			}
		}
	}
	return slices.DeleteFunc(stale, func(name string) bool { return isWritten[name] })
}
