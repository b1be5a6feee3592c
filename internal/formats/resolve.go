package formats

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/internal/formats/model"
	"ztfs/internal/mmapio"
	"ztfs/internal/paths"
)

// Resolve returns the absolute path, with symlinks kept, of the one file that
// stands for a model: the index or root of a sharded folder, the first part of a
// split file, or else the file itself. It works on shards that disagree, as they
// do in the middle of a pack.
//
// Of a folder's files, those in the most preferred format are considered: the
// order is a torch-sla save, safetensors, GGUF, ztensor, the other formats that
// ztfs writes, then PyTorch, NumPy and ONNX. An index beats the rest. Otherwise one
// file must be left, and any in another format that ztfs writes must have its stem.
func Resolve(source string) (string, error) {
	if source == "" {
		return "", errors.New("the name of the model is empty")
	}
	path, err := paths.Absolute(source)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s: %w", source, errors.Unwrap(err))
	case err != nil:
		return "", err
	case info.IsDir():
		return resolveFolder(path)
	}
	return firstPart(path)
}

// peek calls look with the file at path and its format, or for a failed download
// the format that it should have. The error is that of opening or detecting it.
func peek(path string, look func(*model.Format, model.Input)) error {
	file, err := mmapio.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	format, err := detect(file)
	if errors.As(err, new(failedDownload)) {
		format = ownerOfExtension(path)
	}
	if format != nil {
		look(format, model.Input{Name: filepath.Base(path), Source: file})
	}
	return err
}

func firstPart(path string) (string, error) {
	first := path
	_ = peek(path, func(format *model.Format, in model.Input) { // Open reports what is wrong with the file.
		if format.First != nil {
			first = filepath.Join(filepath.Dir(path), format.First(in))
		}
	})
	if _, err := os.Stat(first); err != nil {
		return "", fmt.Errorf("%s: %w", path, model.ShardError(filepath.Base(first), err))
	}
	return first, nil
}

func shardsOf(path string) (names []string) {
	_ = peek(path, func(format *model.Format, in model.Input) { // A damaged file lists none.
		if format.Shards != nil {
			names = format.Shards(in)
		}
	})
	return names
}

// indexOf returns the path of the sibling that lists the file at path as a shard, or "".
func indexOf(path string, format *model.Format) string {
	if format.Shards == nil {
		return ""
	}
	dir, shard := filepath.Split(path)
	names, _ := listFolder(dir) // A folder that cannot be listed shows no index.
	for _, name := range names {
		namedAfter := strings.HasPrefix(shard, strings.TrimSuffix(name, filepath.Ext(name))+"-") && ownerOfExtension(name) == format
		if (namedAfter || isEntry(format, name)) && slices.Contains(shardsOf(dir+name), shard) {
			return dir + name
		}
	}
	return ""
}

// candidate is a file that may be the model of its folder.
type candidate struct {
	name   string
	format *model.Format // nil if the file is no container or index
	entry  bool
}

func isEntry(format *model.Format, name string) bool {
	return slices.ContainsFunc(format.Entries, func(pattern string) bool {
		matched, _ := filepath.Match(pattern, strings.ToLower(name))
		return matched
	})
}

// classify goes by the name, so that a damaged model is refused with its cause
// rather than passed over. But names such as x.bin say little, so for a format
// that ztfs only reads the content must agree.
func classify(path string) candidate {
	c := candidate{name: filepath.Base(path), format: ownerOfExtension(path)}
	if i := slices.IndexFunc(table, func(f *model.Format) bool { return isEntry(f, c.name) }); i >= 0 {
		c.format, c.entry = table[i], true
	}
	if c.format == nil || c.format.Write != nil {
		return c
	}
	// Only an extension marks a failed download as a container: any folder may have an empty metadata.json.
	err := peek(path, func(*model.Format, model.Input) {})
	if err != nil && (ownerOfExtension(path) == nil || !errors.As(err, new(failedDownload))) {
		c.format = nil
	}
	return c
}

func (c candidate) stem() string { return strings.TrimSuffix(c.name, filepath.Ext(c.name)) }

func (c candidate) rank() int {
	if i := slices.Index(preferred, c.format); i >= 0 {
		return i - len(preferred)
	}
	if c.format.Write == nil {
		return len(table) + slices.Index(table, c.format)
	}
	return slices.Index(table, c.format)
}

func resolveFolder(dir string) (string, error) {
	names, err := listFolder(dir)
	if err != nil {
		return "", err
	}
	var found []candidate
	for _, name := range names {
		// Hidden files are scratch, or the "._" twins that macOS leaves.
		if c := classify(filepath.Join(dir, name)); c.format != nil && name[0] != '.' {
			found = append(found, c)
		}
	}
	if len(found) == 0 {
		return "", fmt.Errorf("%s holds no model at its top level (its files: %s); name the model's file or its own folder", dir, quoteSome(names))
	}
	models, err := choose(dir, found)
	if err != nil {
		return "", err
	}
	if len(models) > 1 {
		return "", fmt.Errorf("%s holds several models (%s); name one of them", dir, quoteSome(models))
	}
	return filepath.Join(dir, models[0]), nil
}

// choose returns the names of the distinct models among the candidates.
func choose(dir string, found []candidate) ([]string, error) {
	best := slices.MinFunc(found, func(a, b candidate) int { return cmp.Compare(a.rank(), b.rank()) })
	indexed := slices.ContainsFunc(found, func(c candidate) bool { return c.entry && c.format == best.format })
	found = slices.DeleteFunc(found, func(c candidate) bool {
		if c.format == best.format {
			return indexed && !c.entry
		}
		return indexed || c.format.Write == nil || c.stem() == best.stem()
	})
	var models []string
	isShard := map[string]bool{}
	for _, c := range found {
		path, err := firstPart(filepath.Join(dir, c.name))
		if err != nil {
			return nil, err
		}
		models = append(models, filepath.Base(path))
		if len(found) > 1 {
			for _, shard := range shardsOf(path) {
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
