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
	"ztfs/internal/paths"
)

// This file plans a new model's place among the files that are there already.

// addNew plans the files of a new model in dir. The first, by which it is opened, appears last.
func (p *Plan) addNew(dir string, outputs []model.Output, c *model.Model) {
	if p.job.Delivered {
		for _, out := range slices.Concat(outputs[1:], outputs[:1]) {
			p.addOutput(filepath.Join(dir, out.Name), out, c)
		}
		return
	}
	var written []string
	for _, out := range outputs {
		written = append(written, out.Name)
	}
	switch {
	case p.job.Folder != "":
		p.clearFolder(dir, written)
	case p.job.MaxShardSize > 0:
		p.removeEarlierShards(dir, written)
	default:
		p.predecessor = p.job.Dest
	}
	for _, out := range slices.Concat(outputs[1:], outputs[:1]) {
		p.addBelow(dir, out, c)
	}
}

// addBelow plans to write or remove the file out.Name of dir. The user has named neither it nor its
// subfolder, so a link in the place of either is not followed: it may well lead into the source.
func (p *Plan) addBelow(dir string, out model.Output, c *model.Model) {
	file := filepath.Join(dir, out.Name)
	if file == p.job.Dest && p.job.Folder == "" && !out.Removed() {
		p.addOutput(file, out, c) // CheckDest has seen to it.
		return
	}
	if !filepath.IsLocal(out.Name) {
		p.findings.Problemf("%q would lie outside %s; rename it", out.Name, dir)
		return
	}
	if link := linkAbove(dir, out.Name); link != "" {
		if !out.Removed() && !holds(file, out.Data) {
			p.findings.Problemf("%s is a link, so writing %s would change another folder; remove the link", link, file)
		}
		return
	}
	p.problem(checkEntry(file, p.job.Force))
	p.addOutput(file, out, c)
	p.outputs[len(p.outputs)-1].replacesLink = true
}

// linkAbove returns a symlink among the folders between dir and its file name, or "".
func linkAbove(dir, name string) string {
	for name = path.Dir(name); name != "."; name = path.Dir(name) {
		if link := filepath.Join(dir, name); isLink(link) {
			return link
		}
	}
	return ""
}

// removeEarlierShards plans to remove what an earlier pack to the same name left, which a loader would mix in.
func (p *Plan) removeEarlierShards(dir string, written []string) {
	whole := filepath.Base(p.job.Dest)
	if formats.WholeName(whole) != whole { // The other shards of that set are not the user's DEST.
		if len(written) > 1 {
			p.findings.Problemf("%s is named as a shard, and needs shards itself; name the whole model, such as %s",
				p.job.Dest, formats.WholeName(whole))
		}
		return
	}
	existing := filesIn(dir, ".")
	existing = slices.DeleteFunc(existing, func(name string) bool { return formats.WholeName(name) != whole })
	p.predecessor = disk.MostPrivate(dir, existing)
	for _, name := range existing {
		if !slices.Contains(written, name) {
			p.addBelow(dir, model.Output{Name: name}, nil)
		}
	}
}

// clearFolder plans to remove a used folder's earlier weights, and to move aside what would win over the new files.
func (p *Plan) clearFolder(dir string, written []string) {
	existing := filesIn(dir, ".", formats.TemplatesDir)
	if len(existing) == 0 {
		return
	}
	weights, rivals := formats.Displaced(existing, written)
	source, earlier := p.job.Source, modelFilesIn(dir)
	overSource := source != nil && source.Folder && paths.Same(source.Dir, dir)
	for _, name := range earlier {
		switch {
		case slices.Contains(written, name):
		case overSource || slices.Contains(weights, earlier[0]) || slices.Contains(written, earlier[0]):
			weights = append(weights, name)
		case !p.job.reads(filepath.Join(dir, name)):
			rivals = append(rivals, name) // Under a name of the user's own, it may be worth keeping.
		}
	}
	p.predecessor = disk.MostPrivate(dir, slices.Concat(earlier, weights))

	var removed []string
	for _, name := range weights {
		sameName := formats.WholeName(name) == formats.WholeName(written[0])
		if !overSource && !sameName && p.job.reads(filepath.Join(dir, name)) {
			rivals = append(rivals, name)
		} else {
			removed = append(removed, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.edit.Files)) {
		switch {
		case p.edit.Files[name] != nil || slices.Contains(written, name) || !exists(filepath.Join(dir, name)):
		case overSource && !p.job.ChangedBeside(name):
			removed = append(removed, name)
		default:
			rivals = append(rivals, name) // The user removed its namesake from __files__/.
		}
	}
	p.moveAside(dir, slices.DeleteFunc(rivals, func(name string) bool { return slices.Contains(removed, name) }))
	for _, name := range distinct(removed) {
		p.addBelow(dir, model.Output{Name: name}, nil)
	}
}

// modelFilesIn names the files of the model that dir opens as, its entry first. A model in a subfolder does not count.
func modelFilesIn(dir string) (names []string) {
	m, err := openIndex(dir)
	if err != nil {
		return nil
	}
	for _, file := range m.LocalFiles {
		if filepath.Dir(m.Path) == dir && filepath.Dir(file.Path()) == dir {
			names = append(names, filepath.Base(file.Path()))
		}
	}
	return names
}

// filesIn names whatever is not a folder in the given subfolders of dir.
func filesIn(dir string, subfolders ...string) (names []string) {
	for _, subfolder := range subfolders {
		entries, _ := os.ReadDir(filepath.Join(dir, subfolder)) // It need not exist.
		for _, entry := range entries {
			if !entry.IsDir() {
				names = append(names, path.Join(subfolder, entry.Name()))
			}
		}
	}
	return names
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }
