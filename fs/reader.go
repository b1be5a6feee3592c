package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	iofs "io/fs"
	"path/filepath"
	"slices"
	"time"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/ollama"
	"ztfs/fs/internal/overlay"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/tree"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// Reader is an open model after its steps, and the tree of files that shows it.
type Reader struct {
	*Resources
	// Model is the source before the steps. It is nil for a new container.
	Model *formats.Opened
	// Library is set, and Model is nil, if the source was opened as a folder of many models.
	Library *Library
	// Notices has all that the user should know of the model. Each is logged as it arises.
	Notices *model.Notices

	ctx           context.Context
	cancel        context.CancelFunc
	ownsResources bool
	steps         step.Flags
	chain         step.Chain
	inputs        []input // Model, then the models that steps have opened
	member        *member // nil unless the model is one of a library
	tree          *tree.Tree
}

// input is an open model, and the name that the user gave it.
type input struct {
	*formats.Opened
	source string
	found  location
}

var errNoName = errors.New("the name of the model is empty")

// Open opens o.Source with resources of its own.
func Open(ctx context.Context, o Options) (*Reader, error) {
	resources := NewResources(o)
	r, err := resources.Open(ctx, o.Source, o.Steps)
	if err != nil {
		return nil, errors.Join(err, resources.Close())
	}
	r.ownsResources = true
	return r, nil
}

// Open waits for a pack of source that is in progress, finishes one that was interrupted, and opens the model.
// Whatever can wait gives up when ctx ends, or the reader is closed.
func (r *Resources) Open(ctx context.Context, source string, steps step.Flags) (*Reader, error) {
	if source == "" {
		return nil, errNoName
	}
	reader := r.newReader(ctx, steps, r.options.newNotices())
	err := mentionPending(ctx, source, r.options.recovery(), reader.Notices)
	if err == nil {
		err = reader.load(source, "")
	}
	if err != nil {
		return nil, errors.Join(err, reader.Close())
	}
	reader.buildTree(tree.Config{Access: ReadOnly}, reader.path(), nil)
	return reader, nil
}

func (r *Resources) newReader(ctx context.Context, steps step.Flags, notices *model.Notices) *Reader {
	ctx, cancel := context.WithCancel(ctx)
	return &Reader{Resources: r, Notices: notices, ctx: ctx, cancel: cancel, steps: steps}
}

// load opens source, unless that is empty, and takes the steps. file, if set, is taken for the model of that folder.
func (r *Reader) load(source, file string) (err error) {
	m := &model.Model{}
	if source != "" {
		mode := r.options.Library
		if r.member != nil {
			mode = NoLibrary
		}
		if mode == AlwaysLibrary {
			return r.loadLibrary(source)
		}
		r.Model, err = r.openInput(source, file)
		if mode == LibraryIfSeveral && errors.Is(err, formats.ErrSeveral) {
			return r.loadLibrary(source)
		}
		if err != nil {
			return err
		}
		m = r.Model.Model
	}
	env := step.Env{Cache: r.cache, Notices: r.Notices, Allowed: r.options.Allowed, Open: r.openOther}
	if r.member != nil && r.member.component.Name != "" {
		r.chain, r.member.unmatched, err = step.Start(m, env).ApplyTo(r.member.component, r.steps)
	} else {
		asFolder := pack.NamesFolder(r.options.Output, r.options.Settings)
		r.chain, err = step.Start(m, env).ApplyFor(r.steps, r.options.target, asFolder)
	}
	if err != nil {
		return stepError{fmt.Errorf("%s: %w", r.Source(), err)}
	}
	return nil
}

// openOther opens a model that a step needs. Only flags name one, so no tree is being served yet,
// or the steps are being taken again and find it open.
func (r *Reader) openOther(source string) (*model.Model, error) {
	if i := slices.IndexFunc(r.inputs[1:], func(in input) bool { return in.source == source }); i >= 0 {
		return r.inputs[1+i].Model, nil
	}
	m, err := r.openInput(source, "")
	if err != nil {
		return nil, err
	}
	return m.Model, r.options.Allowed.CheckComplete(m.Origin)
}

func (r *Reader) openInput(source, file string) (*formats.Opened, error) {
	m, found, err := r.find(source, file)
	if err != nil {
		return nil, err
	}
	r.inputs = append(r.inputs, input{m, source, found})
	for _, notice := range slices.Concat(m.Origin.Notices, model.DescribeOmissions(m.Origin.LeftOut)) {
		r.Notices.Addf("%s: %s", cmp.Or(m.Dir, m.Path), notice)
	}
	if !r.options.Brief {
		for _, file := range m.LocalFiles {
			file.Watch()
		}
	}
	return m, nil
}

// find opens what source stands for: one of a library's models, one of Ollama's, an adapter, or any other.
func (r *Reader) find(source, file string) (m *formats.Opened, found location, err error) {
	if r.member != nil && r.Model == nil {
		found = r.member.location()
		m, err = r.openWhole(found, "/"+r.member.File())
		return m, found, err
	}
	if ollama.Is(source) {
		return r.openFromOllama(source)
	}
	found, err = r.locate(r.ctx, source)
	if err != nil {
		return nil, found, err
	}
	if r.Model != nil && r.steps.IsAdapter(source) {
		adapter, err := formats.ResolveAdapter(r.ctx, found.store, found.name)
		if err != nil {
			return nil, found, err
		}
		if adapter != "" {
			file = "/" + adapter
		}
	}
	m, err = r.openWhole(found, file)
	return m, found, err
}

// openWhole opens a model, and retries if a pack was changing its files meanwhile.
func (r *Reader) openWhole(l location, file string) (*formats.Opened, error) {
	open := func() (*formats.Opened, error) {
		if r.member != nil && r.Model == nil {
			return r.member.library.folders.Open(r.ctx, r.member.Member, r.cache)
		}
		if file != "" {
			return formats.OpenInFolder(r.ctx, l.store, l.name, file[1:], r.cache)
		}
		return formats.Open(r.ctx, l.store, l.name, r.cache)
	}
	if mmapio.IsRemote(l.address()) {
		return open()
	}
	for range 5 {
		m, errOpening := open()
		files := []string{cmp.Or(file, FileOf(l.address()))}
		if errOpening == nil {
			files = append(files, pathsOf(m.LocalFiles)...)
		}
		finished, err := r.options.recovery().FinishPacksOf(r.ctx, files)
		if err == nil && !finished && (errOpening != nil || pack.CheckUnchanged(m) == nil) {
			return m, errOpening
		}
		if errOpening == nil {
			m.Close()
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s keeps changing; wait until it has been written", l.address())
}

// buildTree completes config. file is where changes go, and claim gives their folder.
func (r *Reader) buildTree(config tree.Config, file string, claim func() (*staging.Folder, error)) {
	config.Source, config.Steps, config.ModTime = r.Model, r.chain, r.modTime()
	config.Log, config.Allowed, config.SpaceDir = r.options.Log, r.options.Allowed, filepath.Dir(paths.Real(file))
	config.Contested = func() bool { return staging.HasFolder(file) }
	if r.Library != nil {
		config.Shelf = r.Library.shelf
	}
	config.Base = listing.New(r.chain.Model)
	config.Base.Cache = r.cache
	config.Area = overlay.NewArea(config.Base, config.ModTime, claim)
	r.tree = tree.New(config)
}

// modTime returns a time that moves whenever a shard, an adapter or a step does.
func (r *Reader) modTime() (newest time.Time) {
	for _, file := range r.localFiles() {
		if modTime := file.Info().ModTime(); modTime.After(newest) {
			newest = modTime
		}
	}
	if r.Model == nil || len(r.Model.LocalFiles) == 0 {
		newest = time.Now()
	}
	if len(r.steps) > 0 {
		return tree.TimeOf(fmt.Sprint(r.steps), newest)
	}
	return newest
}

// localFiles returns the local containers that the root is made from.
func (r *Reader) localFiles() (files []*mmapio.File) {
	for _, in := range r.inputs {
		files = append(files, in.LocalFiles...)
	}
	return files
}

func pathsOf(files []*mmapio.File) (paths []string) {
	for _, file := range files {
		paths = append(paths, file.Path())
	}
	return paths
}

// Source returns the absolute path or the address of what is shown, or "" for a new container.
func (r *Reader) Source() string {
	if r.Library != nil {
		return r.Library.found.address()
	}
	if r.Model == nil {
		return ""
	}
	return r.inputs[0].found.address()
}

// path returns the file that stands for the source, or the folder of a library.
func (r *Reader) path() string {
	if r.Model == nil {
		return r.Source()
	}
	return r.Model.Path
}

// Container returns the model that the root shows, before any change.
func (r *Reader) Container() *model.Model { return r.chain.Model }

// LeftOut returns what the source holds that the tree does not show. It is never nil.
func (r *Reader) LeftOut() []model.Omission {
	if r.Model == nil {
		return []model.Omission{}
	}
	return append([]model.Omission{}, r.Model.Origin.LeftOut...)
}

// ReadFile returns any file that a mount would show, views included, or says what to ask for instead.
func (r *Reader) ReadFile(name string) (mmapio.Source, error) { return r.tree.File(name) }

// FS returns the files that a mount would show.
func (r *Reader) FS() iofs.FS { return tree.FS{Tree: r.tree} }

// Remote reports whether any input is fetched over a network.
func (r *Reader) Remote() bool { return r.usedNetwork() != nil }

// Close releases the model's files. No read may be in progress.
func (r *Reader) Close() (err error) {
	r.cancel()
	if r.Library != nil {
		err = r.Library.shelf.Close()
	}
	if r.ownsResources {
		err = errors.Join(err, r.Resources.Close())
	}
	for _, in := range r.inputs {
		err = errors.Join(err, in.Close())
	}
	return err
}

// Sidecar returns the fields of a tensor's NAME.json.
func Sidecar(t *model.Tensor) model.Metadata { return listing.Describe(t) }

// Stem returns the NAME of a tensor's NAME.bin and NAME.json.
func Stem(tensor string) string { return listing.Stem(tensor) }

// FileViews returns the folders that show a model as other files. Each ends a chain of views.
func FileViews() []string { return tree.FileViews() }
