package fs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/pack"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// input is a file that the volume's root is made from.
type input struct {
	disk.Stamp
	// name is the path to give in a message. For a shard, it is the model's.
	name string
}

// inputs returns the files of the source, then those of the models that steps have opened.
func (v *Volume) inputs() (inputs []input) {
	if v.Model == nil {
		return nil
	}
	models := []*formats.Opened{v.Model}
	for _, other := range v.others {
		models = append(models, other.Opened)
	}
	for _, m := range models {
		for i, object := range m.Objects {
			if file, isLocal := object.(*mmapio.File); isLocal {
				inputs = append(inputs, input{disk.StampOf(file), m.Path})
			} else {
				inputs = append(inputs, input{disk.Stamp{Fingerprint: remoteFingerprint(m, i, len(v.options.Steps) > 0)}, m.Path})
			}
		}
		if len(v.options.Steps) > 0 && len(m.LocalFiles) > 0 {
			inputs = append(inputs, configsIn(cmp.Or(m.Dir, filepath.Dir(m.Path)))...)
		}
	}
	return inputs
}

// configsIn returns the files from which steps take a local model's settings, such as an adapter's alpha.
func configsIn(dir string) (configs []input) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); strings.HasSuffix(path, "config.json") {
			configs = append(configs, input{disk.StampAt(path), path})
		}
	}
	return configs
}

// changedInput names an input that is no longer as it was recorded, or returns "".
func (v *Volume) changedInput(recorded []disk.Stamp) string {
	inputs := v.inputs()
	if len(inputs) != len(recorded) {
		return "the set of files that make up " + v.Source()
	}
	for i, in := range inputs {
		if mmapio.SameVersion(recorded[i].Version, in.Version) {
			in.Version = recorded[i].Version
		}
		if !in.Matches(recorded[i]) {
			return in.name
		}
	}
	return ""
}

// checkOutdated guards against applying changes to a source that they were not made to.
func (v *Volume) checkOutdated(job pack.Job) error {
	mixed := v.tree.Area.Inheriting()
	for _, change := range job.Changes {
		name, isFile := strings.CutPrefix(change.Origin, listing.FilesDir+"/")
		if isFile && !job.Allowed.Has(model.ChangedSource) && job.ChangedBeside(name) && slices.Contains(mixed, change.Path) {
			return job.Allowed.Check(model.ChangedSource, "%s has changed since it was mounted, and the staged %s "+
				"would take some of its new bytes; restore it", filepath.Join(v.Model.Dir, name), change.Path)
		}
	}
	switch {
	case v.outdated == "":
	case job.Dest == "":
		return fmt.Errorf("%s has changed since it was mounted; pack to another file with --output", v.outdated)
	case len(mixed) > 0:
		return job.Allowed.Check(model.ChangedSource, "%s has changed since it was mounted, and these staged files "+
			"would take some of its new bytes: %s; restore it", v.outdated, printable.Some(mixed))
	case len(v.options.Steps) > 0 || mmapio.IsRemote(v.options.Source):
		return job.Allowed.Check(model.ChangedSource, "%s, or a file beside it, has changed since it was mounted, "+
			"so the pack would differ from what the mount showed; restore it", v.outdated)
	}
	return nil
}
