package formats

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Model is a container and the open files that it reads from.
type Model struct {
	*model.Container
	Format *model.Format
	// Path is the result of [Resolve].
	Path string
	// Folder says that the source was a folder, whose other files have joined Files.
	Folder bool
	// Opened holds every container, shard and index, by absolute paths whose
	// symlinks are not resolved. That of Path comes first.
	Opened []*mmapio.File
	// PartOf is the path of the index that lists Path as a shard, if there is one.
	PartOf string

	siblings *folder
}

// Open reads the index of the model that source names: see [Resolve].
func Open(source string, cache *mmapio.Cache) (*Model, error) {
	path, err := Resolve(source)
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	m := &Model{Path: path, Folder: info.IsDir(), siblings: newFolder(path)}
	if err := m.read(cache); err != nil {
		m.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func (m *Model) read(cache *mmapio.Cache) error {
	file, err := m.siblings.openEntry()
	if err != nil {
		return err
	}
	if m.Format, err = detect(file); err != nil {
		return err
	}
	m.siblings.onlyShards = m.Format.Shards != nil || m.Format.First != nil
	input := model.Input{Name: filepath.Base(m.Path), Source: file, Folder: m.siblings, Cache: cache}
	if m.Container, err = m.Format.Read(input); err != nil {
		return m.blameShard(err)
	}
	m.Opened = m.siblings.opened()
	if m.Folder {
		others, err := m.siblings.otherFiles(m.Files)
		if err != nil {
			return err
		}
		m.Files = slices.Concat(m.Files, others)
	} else if len(m.Opened) == 1 {
		m.PartOf = indexOf(m.Path, m.Format)
	}
	return m.Validate()
}

// blameShard gives a better cause than err if the shard at which reading stopped
// is no model at all, as in a clone without Git LFS.
func (m *Model) blameShard(err error) error {
	if opened := m.siblings.opened(); len(opened) > 1 {
		last := opened[len(opened)-1]
		if _, cause := detect(last); errors.As(cause, new(failedDownload)) {
			return model.ShardError(filepath.Base(last.Path()), cause)
		}
	}
	return err
}

// Close releases the files. No read may be in progress.
func (m *Model) Close() error { return m.siblings.close() }
