// Package fs ties a container to its staged changes: it opens both, gives
// the tree that shows them, and packs or drops them.
package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"sync"
	"time"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/overlay"
	"ztfs/fs/internal/pack"
	"ztfs/fs/internal/staging"
	"ztfs/fs/internal/tree"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// defaultCacheSize bounds the decoded bytes that are kept in memory.
const defaultCacheSize = 512 << 20

// Options say what to open and how.
type Options struct {
	Source string
	// Steps are applied to Source. The result cannot be packed over it.
	Steps step.Flags
	// Access is lowered to read-only, with a notice, if Source cannot be packed in place.
	Access tree.Access
	// Create says that Source is new and starts empty.
	Create bool
	// Output, if set, is packed to instead of Source. If it ends in a slash, it is a model's folder.
	Output   string
	Settings staging.Settings
	// Allowed are the losses that the user accepts, in reading and in the pack.
	Allowed model.Allowed
	// Leftovers says what to do about changes to Source that were left behind.
	Leftovers Leftovers
	// MountPoint is recorded with the changes. It is absolute, or empty without a mount.
	MountPoint string

	CacheSize int64 // 512 MiB if 0
	CacheDir  string
	// DiskCacheSize bounds what is kept of remote sources. It is 20 GiB if 0, and a negative one keeps nothing.
	DiskCacheSize int64
	// Log takes notices and the causes of failed reads.
	Log *log.Logger
	// Record, if set, is told how a pack ended before any command that waits for it goes on.
	Record func(file string, report *pack.Report, failure error)

	disk disk.Disk // for tests to break
}

// Leftovers is a way to treat changes that were left behind.
type Leftovers int

// The ways.
const (
	Mention Leftovers = iota
	Refuse
	Resume
)

// Volume is an open container and its changes.
type Volume struct {
	// Model is nil for a new container.
	Model *formats.Opened
	// Dest is where a pack goes, or empty if that is over Model.
	Dest string
	// Refusal says why the volume is read-only, if more was asked for.
	Refusal error

	ctx     context.Context
	cancel  context.CancelFunc
	options Options
	tree    *tree.Tree
	cache   *mmapio.Cache
	origin  location
	network *mmapio.Network // nil unless some source is remote
	notices *model.Notices
	others  []other
	// edited is the file of Source, a folder, that adopted changes were made to, if that is not its model today.
	edited string
	// outdated names an input that has changed since resumed changes were made, if any has.
	outdated string
	// loose are the files beside the model as they were when the changes began.
	loose []staging.LooseFile

	mu     sync.Mutex
	folder *staging.Folder // nil until the first change
}

// Open opens a volume. It waits for a pack in progress, and finishes one that was
// interrupted. Whatever can wait gives up when ctx ends, or the volume is closed.
func Open(ctx context.Context, options Options) (*Volume, error) {
	ctx, cancel := context.WithCancel(ctx)
	memory, _ := options.splitMemory()
	v := &Volume{ctx: ctx, cancel: cancel, options: options, cache: mmapio.NewCache(memory, options.CacheDir)}
	if err := v.open(); err != nil {
		return nil, errors.Join(err, v.Close())
	}
	return v, nil
}

func (v *Volume) open() (err error) {
	o := &v.options
	if err := o.checkDest(); err != nil {
		return err
	}
	if v.origin, err = v.locate(o.Source); err != nil {
		return err
	}
	if o.Create {
		o.Output, o.Source = o.Source, ""
	} else {
		o.Source = v.origin.address()
	}
	if o.Output != "" {
		if v.Dest, err = pack.Locate(o.Output, &o.Settings); err != nil {
			return err
		}
	}
	if err := v.takeLeftovers(); err != nil {
		return err
	}
	if o.Source != "" {
		if v.Model, err = v.openSource(); err != nil {
			return err
		}
		v.tellOf(v.Model)
	}
	if o.Access != tree.ReadOnly {
		v.loose = pack.LooseFiles(v.Model)
	}
	if v.Dest != "" {
		job := pack.Job{Source: v.Model, Inputs: v.localFiles(), Dest: v.Dest, Settings: o.Settings}
		if v.folder == nil {
			if err := v.checkPendingAround(job, false); err != nil {
				return err
			}
		}
		if _, err := job.CheckDest(); err != nil && (v.folder == nil || v.redirected()) {
			return err
		}
	} else if mmapio.IsRemote(o.Source) {
		v.refuseWrites(errRemote)
	} else if len(o.Steps) > 0 {
		v.refuseWrites(errors.New("it shows the result of steps; to edit that, write another file with --output"))
	} else if err := pack.CheckInPlace(v.Model); err != nil && o.Access != tree.ReadOnly && v.folder == nil {
		v.refuseWrites(fmt.Errorf("%w; to edit it, write another file with --output", err))
	}
	if o.Settings.Patch && v.Dest == "" && v.folder == nil && v.Refusal == nil {
		if err := pack.CheckPatchable(v.Model); err != nil {
			return err
		}
	}
	if err := v.buildTree(); err != nil {
		return err
	}
	if o.Access != tree.ReadOnly || v.Dest != "" || o.MountPoint != "" {
		for _, file := range v.localFiles() {
			file.Watch()
		}
	}
	if v.redirected() {
		if err := v.moveChanges(); err != nil {
			return err
		}
	}
	if v.folder != nil {
		return v.resume()
	}
	if v.Dest != "" {
		_, err = v.claim() // There will be a pack, changes or not, and others must know to wait for it.
	}
	return err
}

func (v *Volume) refuseWrites(cause error) {
	if v.options.Access != tree.ReadOnly {
		v.options.Access, v.Refusal = tree.ReadOnly, cause
	}
}

func (v *Volume) buildTree() error {
	chain, err := v.applySteps()
	if err != nil {
		return fmt.Errorf("%s: %w", v.Source(), err)
	}
	modTime := time.Now()
	if v.Model != nil && len(v.Model.LocalFiles) > 0 {
		modTime = v.newestTime()
	}
	if len(v.options.Steps) > 0 {
		modTime = tree.TimeOf(fmt.Sprint(v.options.Steps), modTime)
	}
	base := listing.New(chain.Model)
	base.Cache = v.cache
	v.tree = tree.New(tree.Config{
		Source: v.Model, Steps: chain, Base: base, Area: overlay.NewArea(base, modTime, v.claim), Access: v.options.Access, ModTime: modTime,
		Log: v.options.Log, Allowed: v.options.Allowed, SpaceDir: filepath.Dir(paths.Real(v.File())),
	})
	return nil
}

// Cache holds the volume's decoded data.
func (v *Volume) Cache() *mmapio.Cache { return v.cache }

// Access returns which part of the tree takes writes.
func (v *Volume) Access() Access { return v.tree.Access }

// File returns the path of the file that a pack writes, or that stands for those it writes.
func (v *Volume) File() string {
	if v.Dest != "" {
		return v.Dest
	}
	return v.Model.Path
}

// openRecovered opens a model, and retries if a pack was changing its files meanwhile.
func (v *Volume) openRecovered(l location) (*formats.Opened, error) {
	source := l.address()
	if mmapio.IsRemote(source) {
		return formats.Open(v.ctx, l.store, l.name, v.cache)
	}
	file := cmp.Or(l.model, FileOf(source))
	for range 5 {
		m, err := l.open(v.ctx, v.cache)
		files := []string{file}
		if err == nil {
			for _, opened := range m.LocalFiles {
				files = append(files, opened.Path())
			}
		}
		finished, errFinishing := v.finishPacksOf(files)
		if !finished && errFinishing == nil && (err != nil || pack.CheckUnchanged(m) == nil) {
			return m, err
		}
		if err == nil {
			m.Close()
		}
		if errFinishing != nil {
			return nil, errFinishing
		}
	}
	return nil, fmt.Errorf("%s keeps changing; wait until it has been written", source)
}

// finishPacksOf finishes, or waits for, the packs that are replacing any of files. It reports whether there was one.
func (v *Volume) finishPacksOf(files []string) (finished bool, err error) {
	for _, staged := range append(staging.Around(files...), files[0]) {
		for _, file := range files {
			if err := staging.CheckForeignPack(staged, file); err != nil {
				return false, err
			}
		}
		if staging.Replacing(staged) {
			if _, err := v.recover(staged); err != nil {
				return false, err
			}
			finished = true
		}
	}
	return finished, nil
}

// Close keeps whatever changes are pending, durably, and releases everything. No read may be in progress.
func (v *Volume) Close() (err error) {
	v.cancel()
	if v.tree != nil {
		err = errors.Join(v.tree.Area.Sync(), v.tree.Area.Close())
	}
	if v.folder != nil {
		err = errors.Join(err, v.folder.Close())
		v.folder = nil
	}
	if v.network != nil {
		v.network.Close()
	}
	err = errors.Join(err, v.cache.Close())
	if v.Model != nil {
		err = errors.Join(err, v.Model.Close())
	}
	for _, other := range v.others {
		err = errors.Join(err, other.Close())
	}
	return err
}
