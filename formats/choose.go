package formats

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats/model"
)

// candidate is a file that may be the model of its folder.
type candidate struct {
	name   string
	format *model.Format // nil if the file is no container or index
	entry  bool
}

func isEntry(format *model.Format, name string) bool {
	return slices.ContainsFunc(format.Entries, func(pattern string) bool {
		matched, _ := path.Match(pattern, strings.ToLower(name))
		return matched
	})
}

// classify goes by the name, so that a damaged model is refused with its cause
// rather than passed over. But names such as x.bin say little, so for a format
// that ztfs only reads the content must agree.
func (f *finder) classify(name string) candidate {
	c := candidate{name: path.Base(name), format: ownerOfExtension(name)}
	if i := slices.IndexFunc(table, func(format *model.Format) bool { return isEntry(format, c.name) }); i >= 0 {
		c.format, c.entry = table[i], true
	}
	if c.format == nil || c.format.Writable() {
		return c
	}
	// Only an extension marks a failed download as a container: any folder may have an empty metadata.json.
	err := f.peek(name, func(*model.Format, model.Input) {})
	if err != nil && (ownerOfExtension(name) == nil || !errors.As(err, new(failedDownload))) {
		c.format = nil
	}
	return c
}

func isWritable(name string) bool {
	format := ownerOfExtension(name)
	return format != nil && format.Writable()
}

func (c candidate) stem() string { return strings.TrimSuffix(c.name, path.Ext(c.name)) }

func (c candidate) rank() int {
	if i := slices.Index(preferred, c.format); i >= 0 {
		return i - len(preferred)
	}
	if !c.format.Writable() {
		return len(table) + slices.Index(table, c.format)
	}
	return slices.Index(table, c.format)
}

func (f *finder) resolveFolder(dir string) (string, error) {
	entries, err := f.listFiles(dir)
	names := namesOf(entries)
	if err != nil {
		return "", err
	}
	if slices.Contains(names, model.MetadataFile) && !slices.ContainsFunc(names, isWritable) {
		return "", fmt.Errorf("%s is a mount or an extracted tree, not a container; name the container, or make one with `ztfs pack`", f.store.Address(dir))
	}
	var found []candidate
	for _, name := range names {
		// Hidden files are scratch, or the "._" twins that macOS leaves.
		if c := f.classify(path.Join(dir, name)); c.format != nil && name[0] != '.' {
			found = append(found, c)
		}
	}
	if len(found) == 0 {
		return "", fmt.Errorf("%s holds no model at its top level (its files: %s); name the model's file or its own folder", f.store.Address(dir), quoteSome(names))
	}
	models, err := f.choose(dir, found)
	if err != nil {
		return "", err
	}
	if len(models) > 1 {
		return "", fmt.Errorf("%s holds several models (%s); name one of them", f.store.Address(dir), quoteSome(models))
	}
	return path.Join(dir, models[0]), nil
}

// choose returns the names of the distinct models among the candidates.
func (f *finder) choose(dir string, found []candidate) ([]string, error) {
	best := slices.MinFunc(found, func(a, b candidate) int { return cmp.Compare(a.rank(), b.rank()) })
	indexed := slices.ContainsFunc(found, func(c candidate) bool { return c.entry && c.format == best.format })
	found = slices.DeleteFunc(found, func(c candidate) bool {
		if c.format == best.format {
			return indexed && !c.entry
		}
		return indexed || !c.format.Writable() || c.stem() == best.stem()
	})
	var models []string
	isShard := map[string]bool{}
	for _, c := range found {
		first, err := f.firstPart(path.Join(dir, c.name))
		if err != nil {
			return nil, err
		}
		models = append(models, path.Base(first))
		if len(found) > 1 {
			for _, shard := range f.shardsOf(first) {
				isShard[shard] = shard != c.name
			}
		}
	}
	slices.Sort(models)
	models = slices.Compact(models)
	if roots := slices.DeleteFunc(slices.Clone(models), func(name string) bool { return isShard[name] }); len(roots) > 0 {
		return roots, nil
	}
	return models, nil
}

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
