package formats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/locate"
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

// Resolve returns the name in store of the one file that stands for a model: the
// index or root of a sharded folder, the first part of a split file, or else the
// file itself. It works on shards that disagree, as they do in the middle of a pack.
func Resolve(ctx context.Context, store mmapio.Store, name string) (string, error) {
	f := locate.NewFinder(ctx, store, table)
	defer f.Close()
	chosen, _, err := f.One(name)
	return chosen.Name, err
}

// ResolveAdapter returns the name in store of the PEFT adapter at the top of a folder, or "" if name has none.
func ResolveAdapter(ctx context.Context, store mmapio.Store, name string) (string, error) {
	if entry, err := store.Stat(ctx, name); err != nil || !entry.IsDir {
		return "", nil // Opening it reports the error.
	}
	f := locate.NewFinder(ctx, store, table)
	defer f.Close()
	return f.Adapter(path.Clean(name))
}

// Open reads the index of the model that name stands for: see [Resolve]. ctx also bounds later reads of its data.
func Open(ctx context.Context, store mmapio.Store, name string, cache *mmapio.Cache) (*Opened, error) {
	f := locate.NewFinder(ctx, store, table)
	defer f.Close()
	name = path.Clean(name)
	chosen, isFolder, err := f.One(name)
	if err != nil {
		return nil, err
	}
	if !isFolder {
		name = ""
	}
	return openIn(f, name, chosen, cache)
}

// OpenInFolder opens the folder dir with the given file below it as its model, whichever [Resolve] would choose.
func OpenInFolder(ctx context.Context, store mmapio.Store, dir, file string, cache *mmapio.Cache) (*Opened, error) {
	dir, file = path.Clean(dir), path.Clean(file)
	if !locate.Within(dir, file) {
		return nil, fmt.Errorf("%s is not in the folder %s", store.Address(file), store.Address(dir))
	}
	f := locate.NewFinder(ctx, store, table)
	defer f.Close()
	chosen, _ := f.At(file)
	return openIn(f, dir, chosen, cache)
}

// openIn is given the folder that the user named, or "".
func openIn(f *locate.Finder, dir string, chosen locate.Candidate, cache *mmapio.Cache) (*Opened, error) {
	m := &Opened{Path: f.Store.Address(chosen.Name), Folder: dir != "", siblings: newFolder(f, chosen.Name)}
	err := m.read(chosen, cache)
	if err == nil {
		err = m.lookAround(dir, chosen.Name)
	}
	if err == nil {
		err = m.Validate()
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("%s: %w", m.Path, err)
	}
	return m, nil
}

func (m *Opened) read(chosen locate.Candidate, cache *mmapio.Cache) error {
	in := model.Input{Name: path.Base(chosen.Name), Shards: chosen.Shards, Folder: m.siblings, Cache: cache}
	whole, pieces, err := m.siblings.finder.Pieces(chosen.Name)
	if err != nil {
		return err
	}
	if pieces != nil {
		in.Name, m.PartOf = path.Base(whole), m.siblings.finder.Store.Address(whole)
		in.Source, err = m.siblings.join(pieces)
	} else {
		in.Source, err = m.siblings.open(in.Name)
	}
	if err != nil {
		return err
	}
	if m.Format, err = table.Detect(in.Source); err != nil {
		return err
	}
	m.siblings.onlyShards = m.Format.Shards != nil || m.Format.First != nil
	m.Format = cmp.Or(chosen.Joined, m.Format)
	c, err := m.Format.Read(in)
	if err != nil {
		return m.explain(err, pieces != nil)
	}
	m.Model = model.New(*c)
	m.listObjects(in)
	if pieces != nil {
		m.Origin.Notices = append(m.Origin.Notices, fmt.Sprintf("%s was cut into %d pieces, up to %s, "+
			"which are read as one file", in.Name, len(pieces), path.Base(pieces[len(pieces)-1])))
	} else if m.Format.First == nil { // Otherwise the file itself says how many parts it has.
		// Whoever names one shard may mean only that. A folder means the model.
		if doubt, sure := locate.DoubtsOfShards(in.Name, len(m.Objects)); sure && m.Folder {
			m.Origin.Incomplete = append(m.Origin.Incomplete, doubt)
		} else if doubt != "" {
			m.Origin.Notices = append(m.Origin.Notices, doubt)
		}
	}
	if cause := m.siblings.finder.OtherRanks(chosen, m.Format); cause != "" {
		m.Origin.Incomplete = append(m.Origin.Incomplete, cause)
	}
	m.Origin.Notices = append(m.Origin.Notices, m.Origin.Incomplete...)
	return nil
}

// lookAround adds what the model's folder has to tell: its other files if the user named it.
func (m *Opened) lookAround(dir, entry string) error {
	finder := m.siblings.finder
	if m.Format == gguf.Format {
		m.FindProjectors = func() ([]model.File, error) { return m.findProjectors(entry) }
	}
	if !m.Folder {
		m.Beside = m.readBeside
		if len(m.LocalFiles) == 1 && !finder.Shallow {
			m.PartOf = finder.IndexOf(entry, m.Format)
		}
		return nil
	}
	isOwn := func(name string) bool { return m.siblings.byName[name] != nil }
	around, err := finder.Around(dir, entry, m.Format, m.Files, isOwn)
	m.Dir, m.siblings.releases = finder.Store.Address(around.Root), around.Releases
	m.Files, m.Origin.LeftOut = slices.Concat(m.Files, around.Shown), slices.Concat(m.Origin.LeftOut, around.LeftOut)
	return err
}

// listObjects records the files that were read, and which of them each omission lies in.
func (m *Opened) listObjects(entry model.Input) {
	_, isLocal := m.siblings.finder.Store.(mmapio.Local) // Another store may serve some files from a local cache.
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
		file, first := m.siblings.finder.Store.Address(path.Join(m.siblings.dir, trailing.File)), ""
		if inPieces || mmapio.IsRemote(file) {
			file, first = trailing.File, "make it one local file and "
		}
		return fmt.Errorf("%w; %scut them off with `truncate -s %d %s`, unless the download went wrong",
			err, first, trailing.End, printable.Argument(file))
	}
	for _, s := range m.siblings.opened()[1:] {
		if _, cause := table.Detect(s.object); locate.IsFailedDownload(cause) {
			return formatkit.ShardError(s.name, cause)
		}
	}
	return err
}

// Close releases the files. No read may be in progress.
func (m *Opened) Close() error { return m.siblings.close() }
