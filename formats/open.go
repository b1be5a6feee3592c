package formats

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Model is a container and the open files that it reads from.
type Model struct {
	*model.Container
	Format *model.Format
	// Path is the address of the result of [Resolve]: for a local model, an absolute path.
	Path string
	// Folder says that the source was a folder, whose other files have joined Files.
	Folder bool
	// Objects holds every container, shard and index. That of Path comes first.
	Objects []mmapio.Object
	// Opened holds the same files if the model is local, and is empty otherwise.
	// Their paths are absolute, with symlinks not resolved.
	Opened []*mmapio.File
	// PartOf is the path of the index that lists a local Path as a shard, if there is one.
	PartOf string

	siblings *folder
}

// Open reads the index of the model that name stands for: see [Resolve]. ctx also bounds later reads of its data.
func Open(ctx context.Context, store mmapio.Store, name string, cache *mmapio.Cache) (*Model, error) {
	f := newFinder(ctx, store)
	defer f.keep("", nil)
	file, isFolder, err := f.resolve(name)
	if err != nil {
		return nil, err
	}
	m := &Model{Path: store.Address(file), Folder: isFolder, siblings: newFolder(f, file)}
	if err := m.read(file, cache); err != nil {
		m.Close()
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	return m, nil
}

func (m *Model) read(name string, cache *mmapio.Cache) error {
	file, err := m.siblings.open(path.Base(name))
	if err != nil {
		return err
	}
	if m.Format, err = detect(file); err != nil {
		return err
	}
	m.siblings.onlyShards = m.Format.Shards != nil || m.Format.First != nil
	input := model.Input{Name: path.Base(name), Source: file, Folder: m.siblings, Cache: cache}
	if m.Container, err = m.Format.Read(input); err != nil {
		return m.blameShard(err)
	}
	for _, s := range m.siblings.opened() {
		m.Objects = append(m.Objects, s.object)
		if local, ok := s.object.(*mmapio.File); ok && isLocal(m.siblings.store) {
			m.Opened = append(m.Opened, local)
		}
	}
	if m.Folder {
		others, err := m.siblings.otherFiles(m.Files)
		if err != nil {
			return err
		}
		m.Files = slices.Concat(m.Files, others)
	} else if len(m.Opened) == 1 {
		m.PartOf = m.siblings.indexOf(name, m.Format)
	}
	return m.Validate()
}

// isLocal tells a local store from one that merely serves some files from a local cache.
func isLocal(store mmapio.Store) bool {
	_, local := store.(mmapio.Local)
	return local
}

// blameShard gives a better cause than err if a shard is no model at all, as in a clone without Git LFS.
func (m *Model) blameShard(err error) error {
	for _, s := range m.siblings.opened()[1:] {
		if _, cause := detect(s.object); errors.As(cause, new(failedDownload)) {
			return model.ShardError(s.name, cause)
		}
	}
	return err
}

// Close releases the files. No read may be in progress.
func (m *Model) Close() error { return m.siblings.close() }
