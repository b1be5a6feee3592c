package locate

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// The search below a folder reaches CACHE/models--NAME/snapshots/COMMIT/onnx, and gives up soon in a home folder.
const (
	maxSearchDepth   = 4
	maxSearchFolders = 256
	// mostNames is how many an error lists. To know of more, one has to open the folder as a library.
	mostNames = 12
)

// One returns the model that name stands for. A folder must hold exactly one.
func (f *Finder) One(name string) (chosen Candidate, isFolder bool, err error) {
	entry, err := f.Store.Stat(f.ctx, name)
	if err != nil {
		return Candidate{Name: name}, false, err
	}
	chosen.Name = name
	if entry.IsDir {
		chosen, err = f.only(name)
	}
	if err == nil {
		chosen.Name, err = f.firstPart(chosen.Name)
	}
	return chosen, entry.IsDir, err
}

func (f *Finder) only(dir string) (Candidate, error) {
	models, err := f.Find(dir)
	if err != nil {
		return Candidate{}, err
	}
	switch len(models) {
	case 0:
		return Candidate{}, fmt.Errorf("%s holds no model (its files: %s); name the model's file or its own folder",
			f.Store.Address(dir), cmp.Or(quoteSome(f.fileNames(dir)), "none"))
	case 1:
		return models[0], nil
	}
	if cause := f.OtherRanks(models[0], models[0].format); cause != "" {
		return Candidate{}, fmt.Errorf("%s: %s", f.Store.Address(dir), cause)
	}
	var names []string
	for _, c := range models {
		names = append(names, relative(dir, c.Name))
	}
	return Candidate{}, mmapio.Mark(ErrSeveral,
		fmt.Errorf("%s holds several models (%s); name one of them", f.Store.Address(dir), quoteSome(names)))
}

// At returns the candidate that a given file is in its folder, and whether it is one.
func (f *Finder) At(file string) (Candidate, bool) {
	for _, c := range f.candidatesIn(path.Dir(file)) {
		if c.Name == file {
			return c, true
		}
	}
	return Candidate{Name: file}, false
}

// Adapter returns the file of the PEFT adapter at the top of dir, or "". PEFT takes it even beside a whole model.
func (f *Finder) Adapter(dir string) (string, error) {
	chosen := f.choose(without(f.candidatesIn(dir), func(c Candidate) bool { return !c.isAdapter() }))
	if len(chosen) != 1 {
		return "", f.outage
	}
	return chosen[0].Name, f.outage
}

// Containers returns all that may be containers at the top of dir, whatever their rank. Indexes come first.
func (f *Finder) Containers(dir string) []Candidate {
	found := f.candidatesIn(dir)
	indexes := without(found, func(c Candidate) bool { return !c.isIndex || !f.confirm(&c) && c.stem() == "metadata" })
	return append(indexes, without(found, func(c Candidate) bool { return c.isIndex })...)
}

// Find returns the models of a folder: those at its top, or else those of its subfolders, up to a limit.
func (f *Finder) Find(dir string) ([]Candidate, error) {
	if _, err := f.list(dir); err != nil {
		return nil, err
	}
	if f.isTree(dir) {
		return nil, fmt.Errorf("%s is a mount or an extracted tree, not a container; "+
			"name the container, or make one with `ztfs pack`", f.Store.Address(dir))
	}
	models, err := f.modelsIn(dir)
	if err != nil || slices.ContainsFunc(models, isSure) {
		return models, cmp.Or(f.outage, err)
	}
	deeper, err := f.modelsBelow(dir)
	isWeights := func(c Candidate) bool { return isSure(c) && slices.Contains(weightsStems, c.stem()) }
	if len(models) == 0 || slices.ContainsFunc(deeper, isWeights) {
		models = deeper
	}
	return models, cmp.Or(f.outage, err)
}

// isSure reports whether c is a reason to look no further. Any program may leave a pickle about.
func isSure(c Candidate) bool { return c.isIndex || !c.isLastResort() }

// modelsBelow returns the models of the subfolders of top. It does not look below a model.
// If it gives up, it returns none rather than one that may not be the only one.
func (f *Finder) modelsBelow(top string) (models []Candidate, err error) {
	queue := f.subfolders(top)
	for i, sure := 0, 0; i < min(len(queue), maxSearchFolders) && sure <= mostNames; i++ {
		dir := queue[i]
		if f.isTree(dir) {
			continue
		}
		found, err := f.modelsIn(dir)
		if err != nil {
			return nil, err
		}
		models = append(models, found...)
		if slices.ContainsFunc(found, isSure) {
			sure++
		} else if depth := strings.Count(relative(top, dir), "/") + 1; depth < maxSearchDepth {
			queue = append(queue, f.subfolders(dir)...)
		}
	}
	switch {
	case len(queue) > maxSearchFolders && len(models) == 1:
		return nil, nil
	case slices.ContainsFunc(models, isSure):
		return without(models, func(c Candidate) bool { return !isSure(c) }), nil
	}
	return models, nil
}

// isTree reports whether a folder is a mount, or was extracted from a container.
func (f *Finder) isTree(dir string) bool {
	names := f.fileNames(dir)
	return slices.Contains(names, model.MetadataFile) && !slices.ContainsFunc(names, func(name string) bool {
		format := f.formats.ByExtension(name)
		return format != nil && format.Writable()
	})
}

// relative returns name, which lies below dir, without dir.
func relative(dir, name string) string { return strings.TrimPrefix(name, dir+"/") }

// Within reports whether name lies below dir.
func Within(dir, name string) bool { return dir == "." || strings.HasPrefix(name, dir+"/") }

func quoteSome(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), mostNames)] {
		quoted = append(quoted, fmt.Sprintf("%q", name))
	}
	if len(names) > mostNames {
		quoted = append(quoted, "and more")
	}
	return strings.Join(quoted, ", ")
}
