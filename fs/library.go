package fs

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/tree"
)

// LibraryMode says when a folder is opened as a library of models.
type LibraryMode int

// The modes.
const (
	NoLibrary LibraryMode = iota
	// LibraryIfSeveral leaves a folder that means one model as that.
	LibraryIfSeveral
	AlwaysLibrary
)

// Library is a folder of many models, each of which is opened when it is needed.
type Library struct {
	owner   *Reader
	found   location
	folders formats.Library
	shelf   *tree.Shelf
}

// member is a model of a library, with what its steps need to know.
type member struct {
	formats.Member
	library *Library
	// component has no name unless the model is in a pipeline.
	component step.Component
	// unmatched are the patterns of the steps that match nothing in a component.
	unmatched []string
}

// LibraryModel is a model of a library, or a folder that could not be searched.
type LibraryModel struct {
	// Path is its place in the library.
	Path string
	// Open returns a reader for the caller to close.
	Open func() (*Reader, error)
}

// loadLibrary makes r the reader of a library. Its own model is empty.
func (r *Reader) loadLibrary(source string) error {
	found, err := r.locate(r.ctx, source)
	if err != nil {
		return err
	}
	entry, err := found.store.Stat(r.ctx, found.name)
	if err != nil {
		return err
	}
	if !entry.IsDir {
		return fmt.Errorf("%s is a file, and only a folder can be a library; leave out --library", found.address())
	}
	l := &Library{owner: r, found: found, folders: formats.Library{Store: found.store, Dir: path.Clean(found.name)}}
	l.shelf = &tree.Shelf{Survey: l.survey, Open: l.openForTree}
	r.Library, r.chain = l, step.Start(&model.Model{}, step.Env{})
	if len(r.steps) == 0 {
		return nil
	}
	return l.checkStepsFit()
}

func (l *Library) survey(dir string) (*formats.LibraryFolder, error) {
	return l.folders.Folder(l.owner.ctx, dir)
}

// checkStepsFit refuses steps that a pipeline cannot take, such as a pattern that matches in no component.
func (l *Library) checkStepsFit() error {
	top, err := l.survey(".")
	if err != nil || !top.IsPipeline {
		return err
	}
	components, misses := 0, map[string]int{}
	for _, name := range top.Folders {
		folder, err := l.survey(name)
		if err != nil || folder.Member == nil {
			continue // Whoever enters it is told.
		}
		r, err := l.open(*folder.Member, &model.Notices{})
		if errors.As(err, new(stepError)) {
			return err
		}
		if err != nil {
			continue
		}
		components++
		for _, pattern := range r.member.unmatched {
			misses[pattern]++
		}
		if err := r.Close(); err != nil {
			return err
		}
	}
	for pattern, count := range misses {
		if count >= components {
			return fmt.Errorf("%s: %q matches no tensor of any component; `ztfs ls` lists the names",
				l.found.address(), pattern)
		}
	}
	return nil
}

// stepError is the failure of a step, as opposed to that of opening its model.
type stepError struct{ error }

func (e stepError) Unwrap() error { return e.error }

func (l *Library) newMember(m formats.Member) (*member, error) {
	result := &member{Member: m, library: l}
	if !m.IsFolder || len(l.owner.steps) == 0 {
		return result, nil
	}
	above, err := l.shelf.Folder(path.Dir(m.Path))
	if err == nil && above.IsPipeline {
		result.component = step.Component{Name: path.Base(m.Path), All: above.Folders}
	}
	return result, err
}

// location returns what a user would name to open the model by itself.
func (m *member) location() location {
	if m.IsFolder || m.HasConfig {
		return location{m.library.found.store, path.Dir(m.File())}
	}
	return location{m.library.found.store, m.File()}
}

func (l *Library) open(m formats.Member, notices *model.Notices) (_ *Reader, err error) {
	r := l.owner.newReader(l.owner.ctx, l.owner.steps, notices)
	r.member, err = l.newMember(m)
	if err == nil {
		err = r.load(r.member.location().address(), "")
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.buildTree(tree.Config{Access: ReadOnly}, r.Model.Path, nil)
	return r, nil
}

// openForTree refuses a model that a trainer has not finished, since no file of its folder would show that.
func (l *Library) openForTree(m formats.Member) (tree.OpenModel, error) {
	r, err := l.open(m, l.owner.Notices)
	if err != nil {
		return tree.OpenModel{}, err
	}
	if err := r.options.Allowed.CheckComplete(r.Model.Origin); err != nil {
		return tree.OpenModel{}, errors.Join(fmt.Errorf("%s: %w", r.Source(), err), r.Close())
	}
	var version strings.Builder
	for _, in := range r.inputs {
		for _, object := range in.Objects {
			fmt.Fprintln(&version, object.Version())
		}
		fmt.Fprintln(&version, pack.LooseFiles(in.Opened))
	}
	return tree.OpenModel{Tree: r.tree, Version: version.String(), Close: r.Close}, nil
}

// Models returns every model, in natural order. It opens none.
func (l *Library) Models() ([]LibraryModel, error) {
	var models []LibraryModel
	err := l.folders.Walk(l.owner.ctx, func(dir string, folder *formats.LibraryFolder, cause error) error {
		if cause != nil {
			models = append(models, LibraryModel{dir, func() (*Reader, error) { return nil, cause }})
			return nil
		}
		members := folder.Members
		if folder.Member != nil {
			members = []formats.Member{*folder.Member}
		}
		for _, m := range members {
			open := func() (*Reader, error) { return l.open(m, l.owner.options.newNotices()) }
			models = append(models, LibraryModel{m.Path, open})
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.found.address(), err)
	}
	if len(models) == 0 {
		return nil, fmt.Errorf("%s holds no model", l.found.address())
	}
	slices.SortFunc(models, func(a, b LibraryModel) int { return listing.CompareNatural(a.Path, b.Path) })
	return models, nil
}
