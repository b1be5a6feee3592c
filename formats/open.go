package formats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// Opened is a model and the open files that it reads from.
type Opened struct {
	*model.Model
	Format *model.Format
	// Path is the address of the result of [Resolve]: for a local model, an absolute path.
	Path string
	// Folder says that the source was a folder. Dir is then the address of the
	// one whose other files have joined Files: that of Path, or one above it.
	Folder bool
	Dir    string
	// Objects holds every container, shard and index. That of Path comes first.
	Objects []mmapio.Object
	// LocalFiles holds the same files if the model is local, and is empty otherwise.
	// Their paths are absolute, with symlinks not resolved.
	LocalFiles []*mmapio.File
	// PartOf is set if Path must not be replaced on its own. It is the path of the index that lists
	// a local Path as a shard, or of the file that Path is the first piece of.
	PartOf string

	siblings *folder
}

// Open reads the index of the model that name stands for: see [Resolve]. ctx also bounds later reads of its data.
func Open(ctx context.Context, store mmapio.Store, name string, cache *mmapio.Cache) (*Opened, error) {
	f := newFinder(ctx, store)
	defer f.keep("", nil)
	name = path.Clean(name)
	chosen, isFolder, err := f.resolve(name)
	if err != nil {
		return nil, err
	}
	if !isFolder {
		name = ""
	}
	return f.open(chosen, name, cache)
}

// OpenInFolder opens the folder dir with the given file below it as its model, whichever [Resolve] would choose.
func OpenInFolder(ctx context.Context, store mmapio.Store, dir, file string, cache *mmapio.Cache) (*Opened, error) {
	if dir, file = path.Clean(dir), path.Clean(file); !within(dir, file) {
		return nil, fmt.Errorf("%s is not in the folder %s", store.Address(file), store.Address(dir))
	}
	f := newFinder(ctx, store)
	defer f.keep("", nil)
	found, err := f.candidatesIn(path.Dir(file))
	if err != nil {
		return nil, err
	}
	chosen := byName(file)
	if i := slices.IndexFunc(found, func(c candidate) bool { return c.name == file }); i >= 0 {
		chosen = found[i]
	}
	return f.open(chosen, dir, cache)
}

// open is given the folder that the user named, or "".
func (f *finder) open(chosen candidate, dir string, cache *mmapio.Cache) (*Opened, error) {
	m := &Opened{Path: f.store.Address(chosen.name), Folder: dir != "", siblings: newFolder(f, chosen.name)}
	err := m.read(chosen, cache)
	switch {
	case err != nil:
	case m.Folder:
		chosen.format = m.Format
		err = m.addOtherFiles(dir, chosen)
	case len(m.LocalFiles) == 1:
		m.PartOf = f.indexOf(chosen.name, m.Format)
	}
	if err == nil {
		if !m.Folder {
			m.Beside = m.siblings.readBeside
		}
		err = m.Validate()
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	return m, nil
}

func (m *Opened) read(chosen candidate, cache *mmapio.Cache) (err error) {
	in := model.Input{Name: chosen.base(), Shards: chosen.shards, Folder: m.siblings, Cache: cache}
	parts, err := m.siblings.byteParts(chosen.name)
	if err != nil {
		return err
	}
	if first, _ := parseBytePart(chosen.name); parts != nil {
		in.Name, m.PartOf = path.Base(first.whole), m.siblings.store.Address(first.whole)
		in.Source, err = m.siblings.join(parts)
	} else {
		in.Source, err = m.siblings.open(in.Name)
	}
	if err != nil {
		return err
	}
	if m.Format, err = detect(in.Source); err != nil {
		return err
	}
	m.siblings.onlyShards = m.Format.Shards != nil || m.Format.First != nil
	c, err := m.Format.Read(in)
	if err != nil {
		return m.explain(err, parts != nil)
	}
	m.Model = model.New(*c)
	m.listObjects(in)
	if parts != nil {
		m.Origin.Notices = append(m.Origin.Notices, fmt.Sprintf("%s was cut into %d pieces, up to %s, which are read as one file",
			in.Name, len(parts), path.Base(parts[len(parts)-1])))
	} else if m.Folder {
		m.Origin.Notices = append(m.Origin.Notices, doubtsOfShards(in.Name, len(m.Objects))...)
	}
	return nil
}

// doubtsOfShards warns if the number in the name of a model's first file calls for more files than were opened.
func doubtsOfShards(name string, opened int) []string {
	match := shardNumber.FindStringSubmatch(name)
	if match == nil {
		return nil
	}
	first, _ := strconv.Atoi(match[3])
	switch last, _ := strconv.Atoi(match[5]); {
	case opened == 1 && last != 1:
		return []string{name + " is named as one of several shards, but the others are not in its folder"}
	case first == 0 && opened == last:
		return []string{fmt.Sprintf("its shards count from 0 and have no index, so ztfs cannot tell whether %s is missing; "+
			"if the model has that file, download it too", match[1]+match[2]+match[5]+match[4]+match[6])}
	}
	return nil
}

// listObjects records the files that were read, and which of them each omission lies in.
func (m *Opened) listObjects(entry model.Input) {
	_, isLocal := m.siblings.store.(mmapio.Local) // Another store may serve some files from a local cache.
	byName := map[string]mmapio.Source{entry.Name: entry.Source}
	for _, s := range m.siblings.opened() {
		m.Objects, byName[s.name] = append(m.Objects, s.object), s.object
		if isLocal {
			m.LocalFiles = append(m.LocalFiles, s.object.(*mmapio.File))
		}
	}
	for i := range m.Origin.LeftOut {
		o := &m.Origin.LeftOut[i]
		o.File = cmp.Or(o.File, entry.Name)
		o.Whole = byName[o.File]
	}
}

// explain adds to a format's error what takes a look at the folder: the path for a remedy, or
// that a shard is no model at all, as in a clone without Git LFS.
func (m *Opened) explain(err error, inPieces bool) error {
	if trailing, ok := errors.AsType[formatkit.TrailingError](err); ok {
		file, first := m.siblings.store.Address(path.Join(m.siblings.dir, trailing.File)), ""
		if inPieces || mmapio.IsRemote(file) {
			file, first = trailing.File, "make it one local file and "
		}
		return fmt.Errorf("%w; %scut them off with `truncate -s %d %s`, unless the download went wrong", err, first, trailing.End, printable.Argument(file))
	}
	for _, s := range m.siblings.opened()[1:] {
		if _, cause := detect(s.object); errors.As(cause, new(failedDownload)) {
			return formatkit.ShardError(s.name, cause)
		}
	}
	return err
}

// Close releases the files. No read may be in progress.
func (m *Opened) Close() error { return m.siblings.close() }
