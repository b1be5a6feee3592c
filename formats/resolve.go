package formats

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/internal/paths"
	"ztfs/mmapio"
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
