package tree

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/mmapio"
)

// errorFile is all that the folder of a model shows if that cannot be opened.
const errorFile = "__error__.txt"

// place is what a path of a library leads to. A view above the models moves into each of them.
type place struct {
	// views are those that came before the model, and fileView is the last if it is no step.
	views, fileView string
	// choosing is set if the path ends between a view and its argument.
	choosing *step.Step

	// One of these is set otherwise.
	folder *formats.LibraryFolder
	file   *formats.LibraryFile
	member *formats.Member
	damage error
	// rest is the path within member, or within a damaged folder.
	rest string
}

func (p place) isExport() bool { return p.fileView == exportDir }

// inner returns the path in the model's own tree.
func (p place) inner() string { return path.Join(p.views, p.rest) }

func isExported(format *model.Format) bool { return format.Exported }

func (s *Shelf) resolve(name string) (place, error) {
	p, dir := place{rest: name}, "."
	for {
		folder, err := s.Folder(dir)
		if err != nil {
			p.damage = err
			return p, nil
		}
		if folder.Member != nil {
			p.member = folder.Member
			return p, nil
		}
		if InView(p.rest) && p.fileView == "" {
			view := parseView(p.rest)
			for _, next := range view.steps {
				if err := next.Check(next.arguments...); err != nil {
					return p, absent(name, err)
				}
			}
			p.views, p.rest = path.Join(p.views, view.folder), view.name
			p.fileView, p.choosing = view.fileView, view.choosing
		}
		if p.rest == "." {
			p.folder = folder
			return p, nil
		}
		first, rest, _ := strings.Cut(p.rest, "/")
		if _, isFolder := slices.BinarySearch(folder.Folders, first); !isFolder {
			return p.enter(folder, first, cmp.Or(rest, "."))
		}
		dir, p.rest = path.Join(dir, first), cmp.Or(rest, ".")
	}
}

// enter finds an entry of folder that is no subfolder in the source.
func (p place) enter(folder *formats.LibraryFolder, name, rest string) (place, error) {
	members, files := folder.Members, folder.Files
	if p.isExport() {
		members, files, _ = folder.Copied()
	}
	for i, m := range members {
		switch {
		case !p.isExport() && path.Base(m.Path) == name:
			p.member, p.rest = &members[i], rest
		case p.isExport() && m.HasConfig:
			p.member = &members[i]
		case p.isExport() && m.WrittenName(isExported) == name && rest == ".":
			p.member, p.rest = &members[i], "model"+strings.ToLower(path.Ext(name))
		default:
			continue
		}
		return p, nil
	}
	i := slices.IndexFunc(files, func(f formats.LibraryFile) bool { return f.Name == name })
	if i < 0 || rest != "." {
		return p, fs.ErrNotExist
	}
	p.file = &files[i]
	return p, nil
}

// lookupInLibrary opens no model for its folder alone.
// The kernel keeps no name, since a trainer may add or replace one.
func (t *Tree) lookupInLibrary(name string) (Node, error) {
	p, err := t.Shelf.resolve(name)
	if err != nil {
		return Node{}, err
	}
	node := Node{tree: t, Key: FolderKey(name), Volatile: true}
	var file *shelvedFile
	switch {
	case p.rest == ".":
	case p.file != nil:
		file = &shelvedFile{
			size: p.file.Data.Size(), modTime: p.file.ModTime, version: p.file.Version, data: p.file.Data,
		}
	case p.member != nil:
		file, p.damage, err = t.Shelf.lookup(*p.member, p.inner())
	}
	switch {
	case p.damage != nil && p.rest == errorFile && !p.isExport():
		text := p.damage.Error() + "\n"
		file = &shelvedFile{size: int64(len(text)), modTime: t.ModTime, version: text, data: mmapio.Bytes([]byte(text))}
	case p.damage != nil && p.rest != ".":
		return Node{}, absent(name, p.damage)
	case err != nil:
		return Node{}, err
	}
	if file != nil {
		node.Data, node.Key.version = file, file.number()
	}
	return node, nil
}

func (t *Tree) listInLibrary(name string) (names []string, err error) {
	p, err := t.Shelf.resolve(name)
	switch {
	case err != nil:
		return nil, err
	case p.choosing != nil:
		return p.choosing.ChoicesFor(&model.Model{}), nil
	case p.folder != nil:
		return t.Shelf.listFolder(p)
	case p.member != nil:
		names, p.damage, err = t.Shelf.listModel(p)
	}
	switch {
	case p.damage == nil:
		return names, err
	case p.isExport() || !mmapio.Lasting(p.damage): // A copy of an export must not lack a model in silence.
		return nil, p.damage
	}
	return []string{errorFile}, nil
}

func (s *Shelf) listFolder(p place) ([]string, error) {
	names := slices.Clone(p.folder.Folders)
	members, files := p.folder.Members, p.folder.Files
	if p.isExport() {
		members, files, _ = p.folder.Copied()
	}
	for _, m := range members {
		switch {
		case !p.isExport():
			names = append(names, path.Base(m.Path))
		case !m.HasConfig:
			names = append(names, m.WrittenName(isExported))
		default:
			p.member = &m
			own, damage, err := s.listModel(p)
			if err = cmp.Or(damage, err); err != nil {
				return nil, err
			}
			names = append(names, own...)
		}
	}
	for _, file := range files {
		names = append(names, file.Name)
	}
	slices.SortFunc(names, listing.CompareNatural)
	return names, nil
}

// listModel gives, in an export of the library, only the weights that the model's loader looks for.
func (s *Shelf) listModel(p place) (names []string, damage, err error) {
	m, damage := s.acquire(*p.member)
	if damage != nil {
		return nil, damage, nil
	}
	defer s.release(m)
	if !p.isExport() || p.rest != "." {
		names, err = m.Tree.List(p.inner())
		return names, nil, err
	}
	format := m.Tree.Source.Format
	if !format.Exported {
		format = formats.ForFolder(0)
	}
	weights := formats.WeightsName(m.Tree.Steps.Model, format)
	if _, err := m.Tree.Lookup(path.Join(p.views, weights)); err != nil {
		return nil, err, nil
	}
	names, err = m.Tree.List(p.views)
	isOtherForm := func(name string) bool { return name != weights && formats.IsWeights(name) }
	return slices.DeleteFunc(names, isOtherForm), nil, err
}
