package formats

import (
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
)

// modelOf returns the model of a folder, which may lie in a subfolder.
func (f *finder) modelOf(dir string) (candidate, error) {
	entries, err := f.listFiles(dir)
	if err != nil {
		return candidate{}, err
	}
	if isTree(entries) {
		return candidate{}, fmt.Errorf("%s is a mount or an extracted tree, not a container; name the container, or make one with `ztfs pack`",
			f.store.Address(dir))
	}
	models, err := f.modelsIn(dir)
	if err == nil && !slices.ContainsFunc(models, candidate.isSure) {
		var deeper []candidate
		deeper, err = f.modelsBelow(dir)
		isWeights := func(c candidate) bool { return c.isSure() && slices.Contains(weightsStems, c.stem()) }
		if len(models) == 0 || slices.ContainsFunc(deeper, isWeights) {
			models = deeper
		}
	}
	switch {
	case err != nil:
		return candidate{}, err
	case len(models) == 0:
		return candidate{}, fmt.Errorf("%s holds no model (its files: %s); name the model's file or its own folder",
			f.store.Address(dir), quoteSome(namesOf(entries)))
	case len(models) > 1:
		names := make([]string, len(models))
		for i, c := range models {
			names[i] = relative(dir, c.name)
		}
		return candidate{}, fmt.Errorf("%s holds several models (%s); name one of them", f.store.Address(dir), quoteSome(names))
	}
	return models[0], nil
}

// isSure reports whether c is a reason to look no further. Any program may leave a pickle about.
func (c candidate) isSure() bool { return !c.isTrainerState() && (!c.fallback || c.entry) }

// modelsBelow returns the models of the subfolders of top. It does not look below a model.
// If it gives up, it returns none rather than one that may not be the only one.
func (f *finder) modelsBelow(top string) (models []candidate, err error) {
	queue := f.subfolders(top)
	for i := 0; i < len(queue); i++ {
		if i == maxSearchFolders {
			if len(models) == 1 {
				return nil, nil
			}
			break
		}
		entries, err := f.listFiles(queue[i])
		if isPassing(err) {
			return nil, err
		}
		if err != nil || isTree(entries) {
			continue
		}
		found, err := f.modelsIn(queue[i])
		if err != nil {
			return nil, err
		}
		if models = append(models, found...); !slices.ContainsFunc(found, candidate.isSure) && strings.Count(relative(top, queue[i]), "/")+1 < maxSearchDepth {
			queue = append(queue, f.subfolders(queue[i])...)
		}
	}
	if first := slices.DeleteFunc(slices.Clone(models), func(c candidate) bool { return !c.isSure() }); len(first) > 0 {
		return first, nil
	}
	return models, nil
}

// subfolders omits hidden folders: a cache's .no_exist/ has empty files with the names of weights.
func (f *finder) subfolders(dir string) (names []string) {
	entries, _ := f.list(dir) // It has been listed before.
	for _, entry := range entries {
		if entry.IsDir && entry.Name[0] != '.' {
			names = append(names, path.Join(dir, entry.Name))
		}
	}
	return names
}

// isTree reports whether a folder is a mount, or was extracted from a container.
func isTree(entries []mmapio.Entry) bool {
	names := namesOf(entries)
	return slices.Contains(names, model.MetadataFile) && !slices.ContainsFunc(names, func(name string) bool {
		format := ownerOfExtension(name)
		return format != nil && format.Writable()
	})
}

// relative returns name, which lies below dir, without dir.
func relative(dir, name string) string { return strings.TrimPrefix(name, dir+"/") }

func quoteSome(names []string) string {
	const most = 12
	if len(names) == 0 {
		return "none"
	}
	quoted := make([]string, min(len(names), most))
	for i := range quoted {
		quoted[i] = fmt.Sprintf("%q", names[i])
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}
