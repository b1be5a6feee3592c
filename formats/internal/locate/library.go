package locate

import (
	"cmp"
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ErrSeveral marks the error for a folder that holds several models.
var ErrSeveral = errors.New("several models")

// PipelineIndex is the file that makes a folder a diffusers pipeline.
const PipelineIndex = "model_index.json"

// ownFolder matches the subfolders that belong to the model above them, as 2_Dense/ does in sentence-transformers.
var ownFolder = regexp.MustCompile(`^\d+_[A-Z]`)

// Survey is one folder, as a part of a library.
type Survey struct {
	// Models are those at its top.
	Models []Candidate
	// IsModel says that the whole folder is its one model. The rest is then empty.
	IsModel bool
	// HasConfig says that the folder's files are the config and tokenizer of its one model.
	HasConfig bool
	// Folders and Files are all else that it holds.
	Folders, Files []mmapio.Entry
}

// Survey sorts what dir holds. The top of a library is never one model.
func (f *Finder) Survey(dir string, isTop bool) (Survey, error) {
	entries, err := f.list(dir)
	if err != nil {
		return Survey{}, err
	}
	if f.isTree(dir) {
		return Survey{}, errors.New("it is a mount or an extracted tree")
	}
	models, err := f.modelsIn(dir)
	if err != nil {
		return Survey{}, err
	}
	// A scheduler's pickle or a trainer's state is no model of a library.
	s := Survey{Models: without(models, func(c Candidate) bool {
		return !isSure(c) && !c.isWrapped && !slices.Contains(weightsStems, c.stem()) && c.stem() != "tf_model"
	})}
	names := f.fileNames(dir)
	isPipeline := slices.Contains(names, PipelineIndex)
	if len(s.Models) == 1 && !isPipeline {
		s.HasConfig = slices.Contains(names, model.ConfigFile) || slices.Contains(names, AdapterConfig)
		s.IsModel = !isTop && !slices.ContainsFunc(f.subfolders(dir), f.isOtherModel)
	}
	if s.IsModel {
		return s, f.outage
	}
	own := map[string]bool{}
	for _, c := range s.Models {
		for _, name := range f.filesOf(c) {
			own[path.Base(name)] = true
		}
	}
	for _, entry := range entries {
		switch {
		case entry.IsDir && entry.Name[0] != '.':
			s.Folders = append(s.Folders, entry)
		case !entry.IsDir && !own[entry.Name]:
			s.Files = append(s.Files, entry)
		}
	}
	return s, f.outage
}

// isOtherModel reports whether a subfolder holds a model that is neither a part nor a copy of the one above it.
func (f *Finder) isOtherModel(dir string) bool {
	name := path.Base(dir)
	if ownFolder.MatchString(name) || copyFolder.MatchString(name) && !strings.HasPrefix(name, "checkpoint-") {
		return false
	}
	models, _ := f.modelsIn(dir) // The folder will report it.
	return slices.ContainsFunc(models, isSure)
}

// filesOf returns the files that a model is read from, as far as names and indexes tell.
func (f *Finder) filesOf(c Candidate) []string {
	names := append([]string{c.Name}, c.Shards...)
	if c.isIndex {
		names = append(names, f.shardsOf(c.Name)...)
	}
	_, pieces, _ := f.Pieces(c.Name) // Opening reports a missing one.
	return append(names, pieces...)
}

// IsWeights reports whether a file that is no model of a library holds weights all the same, by its name.
func (t Table) IsWeights(name string) bool {
	c := t.byName(name)
	return c.format != nil && !c.isLastResort() && (c.format.Writable() || slices.Contains(weightsStems, c.stem())) ||
		onnxData.MatchString(name) || otherFramework.MatchString(WholeName(c.base()))
}

const repositoryPrefix = "models--"

// Repositories returns the folders of a Hugging Face cache by their names on the Hub, or none for any other folder.
func (f *Finder) Repositories(dir string) map[string]string {
	found := map[string]string{}
	for _, folder := range f.subfolders(dir) {
		if name, isModel := strings.CutPrefix(path.Base(folder), repositoryPrefix); isModel {
			found[strings.Replace(name, "--", "/", 1)] = folder
		}
	}
	return found
}

// Snapshots returns the snapshots of a cached repository by what follows its name:
// nothing for refs/main or the only one, and otherwise @ and a ref or the commit.
func (f *Finder) Snapshots(repository string) map[string]string {
	refs := map[string]string{} // by commit
	for _, ref := range f.fileNames(path.Join(repository, "refs")) {
		object, err := f.Open(path.Join(repository, "refs", ref))
		if err != nil {
			continue
		}
		text, _ := mmapio.Head(object, 100) // What cannot be read names no commit.
		object.Close()
		if commit := strings.TrimSpace(string(text)); refs[commit] != "main" {
			refs[commit] = ref
		}
	}
	snapshots := f.subfolders(path.Join(repository, "snapshots"))
	found := map[string]string{}
	for _, snapshot := range snapshots {
		revision := cmp.Or(refs[path.Base(snapshot)], path.Base(snapshot))
		if revision == "main" || len(snapshots) == 1 {
			found[""] = snapshot
		} else {
			found["@"+revision] = snapshot
		}
	}
	return found
}
