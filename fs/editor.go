package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"ztfs/fs/internal/ollama"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/tree"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// Editor is a Reader whose tree takes changes, which it stages and packs.
type Editor struct {
	*Reader
	// Dest is where a pack goes, or empty if that is over the source.
	Dest string
	// Refusal says why the tree is read-only, if more was asked for.
	Refusal error

	// edited is the file of the source, a folder, that adopted changes were made to, if that is not its model today.
	edited string
	// outdated names an input that has changed since adopted changes were made, if any has.
	outdated string
	// loose are the files beside the model as they were when the changes began.
	loose []staging.LooseFile

	mu     sync.Mutex
	folder *staging.Folder // nil until the first change
}

// Edit is [Open] for a model that may be changed, or written elsewhere.
func Edit(ctx context.Context, o Options) (*Editor, error) {
	if err := checkLocal(o.Output); err != nil {
		return nil, err
	}
	e, notices := &Editor{}, o.newNotices()
	o, err := e.resolve(ctx, o, notices)
	e.Reader = NewResources(o).newReader(ctx, o.Steps, notices)
	e.ownsResources, e.member = true, o.member
	if err == nil {
		err = e.open()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func checkLocal(dest string) error {
	if ollama.Is(dest) {
		return fmt.Errorf("only `ztfs convert` writes to %s; write a GGUF, and convert that", dest)
	}
	if mmapio.IsRemote(dest) {
		return fmt.Errorf("%s is remote, and this command writes only local files; write one, then upload it with `ztfs convert`",
			mmapio.Redact(dest))
	}
	return nil
}

// open starts with the changes that resolve has adopted, if any.
func (e *Editor) open() error {
	if err := e.load(e.options.Source, e.edited); err != nil {
		return e.explainLostSource(err)
	}
	if e.Library != nil {
		return e.openLibrary()
	}
	if e.folder != nil {
		return e.resume()
	}
	if e.options.Access != ReadOnly {
		e.loose = pack.LooseFiles(e.Model)
	}
	if e.Dest == "" {
		return e.openOverSource()
	}
	if err := e.checkDest(); err != nil {
		return err
	}
	e.show()
	_, err := e.claim() // There will be a pack, changes or not, and others must know to wait for it.
	return err
}

// openLibrary shows a library, which takes no changes.
func (e *Editor) openLibrary() error {
	if e.Dest != "" || e.options.Access == ReadWrite || e.options.Settings.Patch {
		return fmt.Errorf("%s holds several models, and is read-only; to edit one, mount that one "+
			"(`ztfs info` lists them)", e.Source())
	}
	e.buildTree(tree.Config{Access: ReadOnly}, e.File(), nil)
	return nil
}

// openOverSource finds out now, and not after the user's edits, whether they can be packed.
func (e *Editor) openOverSource() error {
	if e.options.Access != ReadOnly {
		e.Refusal = cmp.Or(e.Refusal, e.checkOverSource())
	}
	if e.options.Settings.Patch && e.Refusal == nil {
		if err := pack.CheckPatchable(e.Model); err != nil {
			return err
		}
	}
	e.show()
	return nil
}

func (e *Editor) checkOverSource() error {
	switch {
	case mmapio.IsRemote(e.Source()):
		return errors.New("ztfs never writes to a remote source; to edit it, write a local file with --output")
	case ollama.Is(e.options.Source):
		return errors.New("ztfs only reads Ollama's store; to edit the model, write a file with --output")
	case len(e.steps) > 0:
		return errors.New("it shows the result of steps; to edit that, write another file with --output")
	}
	if err := pack.CheckOverSource(e.Model); err != nil {
		return fmt.Errorf("%w; to edit it, write another file with --output", err)
	}
	return nil
}

func (e *Editor) checkDest() error {
	job := pack.Job{Source: e.Model, Inputs: e.localFiles(), Dest: e.Dest, Settings: e.options.Settings}
	if err := e.checkPendingAround(job, e.options.recovery()); err != nil {
		return err
	}
	_, err := job.CheckDest()
	return err
}

func (e *Editor) show() {
	config := tree.Config{Access: e.options.Access}
	if e.Refusal != nil {
		config.Access = ReadOnly
	}
	e.buildTree(config, e.File(), e.claim)
}

// resume lays adopted changes over the model.
func (e *Editor) resume() error {
	if err := e.checkAdoptedAddress(); err != nil {
		return err
	}
	recorded := e.folder.Manifest
	e.outdated, e.loose = e.changedInput(recorded.Files), recorded.Loose
	if e.options.MountPoint != "" && e.folder.File() != paths.Real(e.File()) {
		if err := e.moveChanges(); err != nil {
			return err
		}
	}
	e.show()
	dropped, err := e.tree.Area.Resume(e.folder)
	if dropped {
		e.Notices.Addf("%s", e.folder.DroppedWarning())
	}
	return err
}

// moveChanges stages adopted changes beside Dest, so that neither they nor later ones can be packed over the source.
func (e *Editor) moveChanges() error {
	if err := e.checkDest(); err != nil {
		return err
	}
	manifest, old := e.newManifest(), e.folder
	manifest.Files = old.Manifest.Files
	folder, err := old.CopyFor(e.Dest, e.options.MountPoint, manifest)
	if err != nil {
		return fmt.Errorf("%s: %w", e.Dest, err)
	}
	e.folder = folder
	if err := old.Remove(); err != nil {
		e.Notices.Addf("the changes are now staged for %s, but a copy is left: %v", e.Dest, err)
	}
	return nil
}

// claim returns the editor's folder, making it if need be.
func (e *Editor) claim() (*staging.Folder, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.folder != nil {
		return e.folder, nil
	}
	folder, err := staging.Claim(e.options.disk, e.File(), e.options.MountPoint, e.newManifest())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.File(), err)
	}
	e.folder = folder
	return folder, nil
}

func (e *Editor) heldFolder() *staging.Folder {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.folder
}

// Access returns which part of the tree takes writes.
func (e *Editor) Access() Access { return e.tree.Access }

// File returns the path of the file that a pack writes, or that stands for those it writes.
func (e *Editor) File() string {
	if e.Dest != "" {
		return e.Dest
	}
	return e.path()
}

// Dirty reports whether unmounting has anything to pack or drop.
func (e *Editor) Dirty() bool { return len(e.tree.Area.Incomplete()) > 0 || e.heldFolder() != nil }

// Sync makes the changes so far durable.
func (e *Editor) Sync() error { return e.tree.Area.Sync() }

// Discard drops the changes. No change may be made afterwards.
func (e *Editor) Discard() error {
	err := e.tree.Area.Close()
	if e.folder != nil {
		err = errors.Join(err, e.folder.Remove())
		e.folder = nil
	}
	return err
}

// Close keeps whatever changes are pending, durably, and releases everything. No read may be in progress.
func (e *Editor) Close() (err error) {
	e.cancel()
	if e.tree != nil {
		err = errors.Join(e.tree.Area.Sync(), e.tree.Area.Close())
	}
	if e.folder != nil {
		err = errors.Join(err, e.folder.Close())
		e.folder = nil
	}
	return errors.Join(err, e.Reader.Close())
}
