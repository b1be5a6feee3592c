package fs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/pack"
	"ztfs/mmapio"
)

// ampleFetching keeps every connection to a distant server busy.
const ampleFetching = 128 << 20

// errRemote is why a remote source is mounted read-only.
var errRemote = errors.New("ztfs never writes to a remote source; to edit it, write a local file with --output")

// location is where a source was found. It keeps the credentials that the source's address lacks.
type location struct {
	store mmapio.Store
	name  string
	// model, if set, is the path of the file to take as the model of a local folder.
	model string
}

func (l location) open(ctx context.Context, cache *mmapio.Cache) (*formats.Opened, error) {
	if l.model != "" {
		return formats.OpenInFolder(ctx, l.store, l.name, l.model[1:], cache)
	}
	return formats.Open(ctx, l.store, l.name, cache)
}

func (l location) address() string { return l.store.Address(l.name) }

// pinned is the address to record, so that changes find their commit again after its branch has moved.
func (l location) pinned() string { return mmapio.Pinned(l.store, l.name) }

// splitMemory divides the memory for data between decoding and fetching ahead.
func (o Options) splitMemory() (decoding, fetching int64) {
	size := cmp.Or(o.CacheSize, defaultCacheSize)
	if mmapio.IsRemote(o.Source) {
		fetching = max(size/4, min(size/2, ampleFetching))
	}
	return size - fetching, fetching
}

// locate finds a source as a user would type it.
func (v *Volume) locate(source string) (l location, err error) {
	if !mmapio.IsRemote(source) {
		l.store, l.name, err = mmapio.FindLocal(source)
		return l, err
	}
	if v.network == nil {
		o := v.options
		_, memory := o.splitMemory()
		notify := func(notice string) { o.Log.Print("warning: ", notice) }
		v.network, err = mmapio.NewNetwork(mmapio.NetworkOptions{
			Memory: memory, Disk: mmapio.DiskCache(o.CacheDir), DiskSize: o.DiskCacheSize,
			Notify: notify, Unversioned: o.checkUnversioned, TrustCopies: o.MountPoint != "",
		})
		if err != nil {
			return l, err
		}
	}
	l.store, l.name, err = v.network.FindStore(v.ctx, source)
	return l, err
}

func (o Options) checkUnversioned(address string) error {
	return o.Allowed.Check(model.Unversioned, "%s has neither an ETag nor a time, so ztfs would mix two versions "+
		"of it if it changed while being read; download it", address)
}

// settingsFiles are what steps read beside a model that was named by its file.
var settingsFiles = []string{
	model.ConfigFile, "adapter_config.json", "quantize_config.json", "quant_config.json", "hf_quant_config.json",
}

// remoteFingerprint stands for one file of a remote model. That of the first
// also covers the names of the files around it, and the settings that steps read.
func remoteFingerprint(m *formats.Opened, i int, hasSteps bool) disk.Fingerprint {
	fingerprint := disk.Fingerprint{Size: m.Objects[i].Size(), Version: m.Objects[i].Version()}
	if i > 0 {
		return fingerprint
	}
	around := sha256.New()
	for _, file := range m.Files {
		fmt.Fprintln(around, file.Name, file.Data.Size())
	}
	if hasSteps {
		for _, name := range settingsFiles {
			settings, err := m.Settings(name)
			fmt.Fprintln(around, string(model.AppendJSON(nil, settings)), err == nil)
		}
	}
	fingerprint.Version += fmt.Sprintf("%s%.16x", mmapio.VersionSeparator, around.Sum(nil))
	return fingerprint
}

// makeRoom keeps the disk cache from taking the room that a pack needs.
func (v *Volume) makeRoom(plan *pack.Plan) {
	if v.network == nil {
		return
	}
	for dir, need := range plan.Expected() {
		v.network.Yield(dir, need)
	}
}

// checkDest refuses a URL as a place to write.
func (o Options) checkDest() error {
	dest := o.Output
	if o.Create {
		dest = o.Source
	}
	return checkLocal(dest)
}

func checkLocal(dest string) error {
	if mmapio.IsRemote(dest) {
		return fmt.Errorf("%s is remote, and ztfs writes only local files; write one, then upload it", mmapio.Redact(dest))
	}
	return nil
}

// openSource opens the volume's own model. That is the one that was given, unless adopted changes were made to another.
func (v *Volume) openSource() (m *formats.Opened, err error) {
	source := v.options.Source
	if source != v.origin.address() {
		v.origin, err = v.locate(source)
	}
	if v.origin.model = v.edited; err == nil {
		m, err = v.openRecovered(v.origin)
	}
	switch {
	case err == nil || v.folder == nil:
		return m, err
	case mmapio.IsRemote(source):
		return nil, fmt.Errorf("%w\nthe changes in %s were made to that source: try again when it can be read, give a signed address "+
			"again with `ztfs mount --resume SOURCE DIR --output DEST`, or drop them with `ztfs discard`", err, v.folder.Path)
	}
	return nil, fmt.Errorf("%w; the changes in %s were made to it, so put it back, or drop them with `ztfs discard`", err, v.folder.Path)
}

// withSignatures returns the recorded steps, with the signed addresses that were given again in the place of their own.
func withSignatures(recorded, given step.Flags) (step.Flags, error) {
	steps := step.Flags{}
	maps.Copy(steps, recorded)
	for flag, arguments := range given {
		steps[flag] = slices.Clone(steps[flag])
		for _, signed := range arguments {
			i := slices.Index(steps[flag], mmapio.Redact(signed))
			if i < 0 {
				return nil, fmt.Errorf("its changes were not made with --%s %s, but with %q; sign those", flag, mmapio.Redact(signed), recorded[flag])
			}
			steps[flag][i] = signed
		}
	}
	return steps, nil
}

// Fetched returns how many bytes of remote files have come over the network.
func (v *Volume) Fetched() int64 {
	if v.network == nil {
		return 0
	}
	return v.network.Fetched()
}
