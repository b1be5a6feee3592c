package tree

import (
	"slices"
	"strings"
	"sync"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/overlay"
	"ztfs/mmapio"
)

const (
	// maxOpened is far more than the files that a copy opens before it writes the first.
	maxOpened = 1 << 16
	// comparedStart is all that is compared of an unfinished copy.
	comparedStart = 256 << 10
)

// viewFile is a file as one snapshot of a view has it.
type viewFile struct {
	edition
	folder, name string
	data         mmapio.Source
	exported     bool
	// redescribed is the file's tensor, if the view gives it another sidecar than the root has.
	redescribed *model.Tensor
}

func redescribes(before, after *model.Tensor) bool {
	return after != nil && (before == nil || before.DType() != after.DType() || before.Layout != after.Layout || !slices.Equal(before.Shape, after.Shape))
}

// views chooses the snapshot that a view shows. Any change calls for a new one,
// except a copy back: a file that was opened in a view and then written, byte for
// byte, under the same name in the root. `cp -r m/.as/float16/. m/` must go on
// reading the model that it began with, and must not pay for a snapshot per file.
type views struct {
	mu       sync.Mutex
	current  *snapshot
	outdated bool
	latest   edition // of any snapshot
	edits    localEdits
	followed uint64 // the version of the area up to which changes have been looked at

	opened map[string]*viewFile // the latest under each name
	// copied is the files that were copied back since the current snapshot, all from the view copiedFrom.
	copied     map[string]bool
	copiedFrom string
	// halves is, by their stems, the tensors of which only some files were copied back.
	halves map[string]*half
}

// half is a tensor whose files in the root do not belong together, even if their sizes
// agree. Its view shows it as it was until the rest is copied, or it is changed otherwise.
type half struct {
	first   *viewFile
	awaited []string
}

// scope says how much of a folder the caller needs.
type scope bool

const (
	oneEntry    scope = false
	wholeFolder scope = true
)

// snapshotFor returns the snapshot in which to find p.
func (t *Tree) snapshotFor(p viewPath, scope scope) *snapshot {
	v := &t.views
	v.mu.Lock()
	defer v.mu.Unlock()
	var changed []string
	changed, v.followed = t.Area.ChangedSince(v.followed)
	for _, name := range changed {
		if !listing.Ignored(name) {
			t.follow(name)
			v.edits.note(name)
		}
	}
	if v.current != nil && !v.outdated && (len(v.copied) == 0 || v.stillToCopy(p)) {
		return v.current
	}
	if scope == oneEntry {
		if s := t.localSnapshot(p); s != nil {
			return s
		}
	}
	var sound bool
	v.current, sound = t.newSnapshot()
	v.outdated, v.copied = !sound, map[string]bool{}
	v.edits = localEdits{usable: sound}
	return v.current
}

// stillToCopy reports whether p is in the view that is being copied back, or leads to it, and has not been copied.
func (v *views) stillToCopy(p viewPath) bool {
	if p.name == "." {
		return strings.HasPrefix(v.copiedFrom+"/", p.folder+"/")
	}
	return p.folder == v.copiedFrom && !v.copied[p.name]
}

// follow takes note that the file called name has changed.
func (t *Tree) follow(name string) {
	v, stem := &t.views, listing.StemOf(name)
	source := v.opened[name]
	written, _ := t.Area.Lookup(name)
	if source == nil || written == nil || !source.copiedTo(written) {
		v.outdated = true
		delete(v.halves, stem)
		return
	}
	if source.serial != v.current.serial || len(v.copied) > 0 && source.folder != v.copiedFrom {
		v.outdated = true
	}
	v.copied[name], v.copiedFrom = true, source.folder

	size, h := written.Size(), v.halves[stem]
	if h == nil || h.first.folder != source.folder {
		if delete(v.halves, stem); source.redescribed == nil || size == 0 {
			return
		}
		h = &half{source, listing.FileNames(source.redescribed)}
		v.halves[stem] = h
	}
	if size == source.data.Size() {
		if h.awaited = slices.DeleteFunc(h.awaited, func(awaited string) bool { return awaited == name }); len(h.awaited) == 0 {
			delete(v.halves, stem)
		}
	} else if !slices.Contains(h.awaited, name) {
		h.awaited = append(h.awaited, name)
	}
}

// copiedTo reports whether written is a copy of f, or an unfinished one. An old file may start like f by chance.
func (f *viewFile) copiedTo(written *overlay.File) bool {
	info := written.Info()
	return (info.Size == f.data.Size() || info.Started > f.version) && startsWith(f.data, written)
}

// startsWith reports whether written is a copy of source, or looks like the start of one.
func startsWith(source, written mmapio.Source) bool {
	size := written.Size()
	if size > source.Size() {
		return false
	} else if size < source.Size() {
		size = min(size, comparedStart)
	}
	same, _ := mmapio.Equal(mmapio.Slice(source, 0, size), mmapio.Slice(written, 0, size))
	return same
}

// halfCopied returns the file at p if its tensor has been copied back in part, or else nil.
func (t *Tree) halfCopied(p viewPath) *viewFile {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	h := t.views.halves[listing.StemOf(p.name)]
	if h == nil || h.first.folder != p.folder {
		return nil
	}
	file := *h.first
	file.name = p.name
	if file.data, _ = listing.New(model.Of(file.redescribed)).Find(p.name); file.data == nil {
		return nil
	}
	return &file
}

// noteOpened remembers a file that may be about to be copied back. An export is made
// of all tensors and is no file of the root, so it always shows the latest changes.
func (t *Tree) noteOpened(file *viewFile) {
	if t.Access == ReadOnly || file.exported {
		return
	}
	v := &t.views
	v.mu.Lock()
	defer v.mu.Unlock()
	for name := range v.opened {
		if len(v.opened) < maxOpened {
			break
		}
		delete(v.opened, name)
	}
	v.opened[file.name] = file
}

// outdateViews gives the files of all views new keys.
func (t *Tree) outdateViews() {
	t.views.mu.Lock()
	defer t.views.mu.Unlock()
	t.views.outdated, t.views.edits.usable = true, false
}
