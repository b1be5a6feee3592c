package tree

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs/internal/draft"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/overlay"
	"ztfs/mmapio"
)

// keptSuffix ends the name under which the root keeps a draft that its tensor cannot take:
// NAME.float32.draft, or NAME.npy.draft. Staging folders of layout 3 hold such files.
const keptSuffix = ".draft"

// editableFile is a data file of .as/T/ or .npy/ where the root takes writes.
// From its first open for writing until its last close, it has a draft.
type editableFile struct {
	tree   *Tree
	path   viewPath
	config draft.Config
	// shown is the draft, or else the file as it was looked up.
	shown atomic.Pointer[mmapio.Source]

	mu    sync.Mutex
	opens int
	// version is that of the target which is shown.
	version uint64
	// drafted says that the kernel may have pages of a draft, whose values were never rounded.
	drafted bool
	draft   atomic.Pointer[draft.Draft]
	pin     *overlay.Pin
}

// drafts are the files that have a draft.
type drafts struct {
	mu    sync.Mutex
	files map[*editableFile]bool
}

func (d *drafts) all() []*editableFile {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.files))
}

// editableAt returns nil if the file at p takes no writes. The stage s shows it.
func (t *Tree) editableAt(p viewPath, snapshot *snapshot, s *stage, data mmapio.Source) *editableFile {
	stem := listing.StemOf(p.name)
	tensor := snapshot.root.files.Owner(p.name)
	if t.Access != ReadWrite || tensor == nil || !tensor.Plain() || mmapio.Err(tensor.Data()) != nil {
		return nil
	}
	form, spelling := draft.Form{Tensor: tensor}, "npy"
	switch {
	case len(p.steps) == 0 && p.fileView == arraysDir && p.name == stem+listing.ArraySuffix:
	case len(p.steps) == 1 && p.fileView == "" && p.name == stem+".bin" && p.steps[0].asPlainFloat():
		form.DType = s.files.Owner(p.name).DType()
		spelling = string(form.DType)
	default:
		return nil
	}
	target, _ := t.Area.Lookup(stem + ".bin")
	inOwnFile := tensor == t.Base.Owner(p.name) || t.Area.Changed(stem+".bin") || t.Area.Changed(stem+".json")
	replaced := target == nil || !inOwnFile || t.Area.Changed(stem+listing.ArraySuffix)
	if replaced || snapshot.scaled(tensor) || !form.Editable(data) {
		return nil
	}
	own := Key{file: target.Info().ID}
	e := &editableFile{tree: t, path: p, version: snapshot.version, config: draft.Config{
		Form: form, Target: target, Allowed: t.Allowed,
		Uncache: func(off, size int64) { t.Kernel.Uncache(own, off, size) },
		Touched: func() { t.Kernel.Touch(own, stem+".bin", stagingDir+"/"+stem+".bin") },
		Area:    t.Area, KeptAs: stem + "." + spelling + keptSuffix, Dir: t.SpaceDir,
	}}
	if kept, _ := t.Area.Lookup(e.config.KeptAs); kept != nil {
		data, _, _ = kept.Snapshot()
	}
	e.shown.Store(&data)
	return e
}

func (e *editableFile) Size() int64 { return (*e.shown.Load()).Size() }

func (e *editableFile) ReadAt(p []byte, off int64) (int, error) {
	return (*e.shown.Load()).ReadAt(p, off)
}

func (e *editableFile) Locate(off int64) (mmapio.Extent, bool) {
	return mmapio.Locate(*e.shown.Load(), off)
}

// view returns the file that shows the tensor with other stored bytes.
func (e *editableFile) view(stored mmapio.Source) (_ mmapio.Source, err error) {
	tensor := e.config.Tensor
	m := model.Of(model.NewTensor(tensor.Name, tensor.DType(), tensor.Shape, stored))
	s := newStage(nil, e.tree.Steps.Restart(m), listing.New(m))
	for _, next := range e.path.steps {
		if s, err = s.then(next); err != nil {
			return nil, err
		}
	}
	data, _ := s.folder(e.path).Find(e.path.name)
	if data == nil || stored.Size() != tensor.Data().Size() {
		return nil, fmt.Errorf("the tensor has changed since %s was looked up: %w", e.path.name, mmapio.ErrChanged)
	}
	return data, nil
}

// open is called with the key under which the kernel caches the file.
func (e *editableFile) open(key Key, forWriting bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.draft.Load() == nil && (forWriting || e.drafted) {
		if err := e.begin(key); err != nil {
			return err
		}
	}
	e.opens++
	return nil
}

// begin starts a draft from the tensor as it is now, since that is what writes are compared with.
func (e *editableFile) begin(key Key) error {
	t := e.tree
	var d *draft.Draft
	if kept, _ := t.Area.Lookup(e.config.KeptAs); kept != nil {
		e.pin = kept.Pin(t.SpaceDir)
		d = draft.Resume(e.config, e.pin)
	} else {
		e.pin = e.config.Target.Pin(t.SpaceDir)
		data, err := e.view(e.pin)
		if err != nil {
			e.pin.Close()
			return err
		}
		d = draft.New(e.config, data)
	}
	shown := mmapio.Source(d)
	e.shown.Store(&shown)
	e.draft.Store(d)
	if e.drafted || e.config.Target.Info().Version > e.version {
		t.Kernel.Uncache(key, 0, 0)
	}
	e.drafted = true
	t.drafts.mu.Lock()
	defer t.drafts.mu.Unlock()
	t.drafts.files[e] = true
	return nil
}

func (e *editableFile) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.opens--
	if e.opens == 0 {
		e.end()
	}
}

// end is called with e.mu held.
func (e *editableFile) end() {
	d := e.draft.Swap(nil)
	if d == nil {
		return
	}
	d.Close()
	e.pin.Close()
	e.tree.drafts.mu.Lock()
	defer e.tree.drafts.mu.Unlock()
	delete(e.tree.drafts.files, e)
}

// settle acknowledges the writes so far.
func (e *editableFile) settle() error {
	d := e.draft.Load()
	if d == nil {
		return nil
	}
	if err := d.Settle(); err != nil {
		return e.explain(err)
	}
	return nil
}

func (e *editableFile) explain(err error) error {
	if errors.Is(err, draft.ErrUnfit) {
		return fmt.Errorf("%w; it is kept as %s", err, e.config.KeptAs)
	}
	return err
}

// SettleMapped takes in what was written through a mapping that has outlived its descriptor. The
// kernel tells of such a mapping's end only later, and the program may look at the result before that.
func (t *Tree) SettleMapped() {
	for _, e := range t.drafts.all() {
		if d := e.draft.Load(); d != nil && d.EditedInPlace() {
			_ = d.Settle() // Its writer gets the error from fsync or close.
		}
	}
}

// EndDrafts is for the end of a mount, at which the kernel drops the closes that it has yet to tell of.
func (t *Tree) EndDrafts() {
	for _, e := range t.drafts.all() {
		e.mu.Lock()
		e.end()
		e.mu.Unlock()
	}
}

// Changes returns the files that differ from the base's, for a pack. A draft that
// was kept takes the place of its tensor's data, if it has become fit for that.
func (t *Tree) Changes(allowed model.Allowed) ([]listing.Change, error) {
	changes, _ := t.Area.Changes()
	isKept := func(c listing.Change) bool { return c.Data != nil && strings.HasSuffix(c.Path, keptSuffix) }
	if !slices.ContainsFunc(changes, isKept) {
		return changes, nil
	}
	edited, _ := t.Base.Apply(slices.DeleteFunc(slices.Clone(changes), isKept))
	files := listing.New(edited)
	var problems []error
	recoded := map[string]string{} // the draft of each data file
	for _, kept := range slices.Clone(changes) {
		name := strings.TrimSuffix(kept.Path, keptSuffix)
		form := draft.Form{Tensor: files.Owner(name)}
		if !isKept(kept) || form.Tensor == nil || !form.Tensor.Plain() {
			continue
		}
		own := listing.StemOf(name) + ".bin"
		if !strings.HasSuffix(name, listing.ArraySuffix) {
			form.DType = convert.DType(name[strings.LastIndexByte(name, '.')+1:])
		}
		data, err := form.Recode(kept.Data, allowed)
		if err == nil && recoded[own] != "" {
			err = fmt.Errorf("%s holds the same tensor", recoded[own])
		}
		if err != nil {
			problems = append(problems, explainKept(kept.Path, form, err))
			continue
		}
		recoded[own] = kept.Path
		changes = slices.DeleteFunc(changes, func(c listing.Change) bool {
			return c.Path == kept.Path || c.Path == own
		})
		changes = append(changes, listing.Change{Path: own, Data: data, Origin: own})
	}
	return changes, errors.Join(problems...)
}

func explainKept(name string, form draft.Form, cause error) error {
	stem := listing.Stem(form.Tensor.Name)
	written := arraysDir + "/" + stem + listing.ArraySuffix
	if form.DType != "" {
		written = fmt.Sprintf(".as/%s/%s.bin", form.DType, stem)
	}
	err := fmt.Errorf("%s cannot be stored in its %s tensor: %w; "+
		"correct it, or remove %s, which holds what was written",
		written, form.Tensor.DType(), cause, name)
	if errors.Is(cause, convert.ErrOverflow) {
		return &model.LossError{Loss: model.Overflow, Cause: err}
	}
	return err
}
