package formats

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Resolve returns the name in store of the one file that stands for a model: the
// index or root of a sharded folder, the first part of a split file, or else the
// file itself. It works on shards that disagree, as they do in the middle of a pack.
// docs/folders.md gives the rules by which a folder's model is chosen.
func Resolve(ctx context.Context, store mmapio.Store, name string) (string, error) {
	f := newFinder(ctx, store)
	defer f.keep("", nil)
	chosen, _, err := f.resolve(name)
	return chosen.name, err
}

func (f *finder) resolve(name string) (chosen candidate, isFolder bool, err error) {
	entry, err := f.store.Stat(f.ctx, name)
	if chosen.name = name; err == nil && entry.IsDir {
		chosen, err = f.modelOf(name)
	}
	if err == nil {
		chosen.name, err = f.firstPart(chosen.name)
	}
	return chosen, entry.IsDir, err
}

func (f *finder) firstPart(name string) (string, error) {
	if parts, err := f.byteParts(name); err != nil {
		return "", err
	} else if parts != nil {
		return parts[0], nil
	}
	first := name
	_ = f.peek(name, func(format *model.Format, in model.Input) { // Open reports what is wrong with the file.
		if format.First != nil {
			first = path.Join(path.Dir(name), format.First(in))
		}
	})
	if first == name {
		return name, nil
	}
	if _, err := f.store.Stat(f.ctx, first); err != nil {
		return "", fmt.Errorf("%s: %w", f.store.Address(name), formatkit.ShardError(path.Base(first), err))
	}
	return first, nil
}

func (f *finder) shardsOf(name string) (shards []string) {
	_ = f.peek(name, func(format *model.Format, in model.Input) { // A damaged file lists none.
		if format.Shards != nil {
			shards = format.Shards(in)
		}
	})
	return shards
}

// indexOf returns the address of the sibling that lists a file as a shard, or "".
func (f *finder) indexOf(name string, format *model.Format) string {
	if format.Shards == nil {
		return ""
	}
	dir, shard := path.Dir(name), path.Base(name)
	entries, _ := f.listFiles(dir) // A folder that cannot be listed shows no index.
	for _, other := range namesOf(entries) {
		namedAfter := strings.HasPrefix(shard, strings.TrimSuffix(other, path.Ext(other))+"-") && ownerOfExtension(other) == format
		if (namedAfter || isEntry(format, other)) && slices.Contains(f.shardsOf(path.Join(dir, other)), shard) {
			return f.store.Address(path.Join(dir, other))
		}
	}
	return ""
}
