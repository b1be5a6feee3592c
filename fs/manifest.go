package fs

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/disk"
	"ztfs/fs/internal/staging"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// newManifest records what changes are made to, in a form that means the same in any working directory.
func (e *Editor) newManifest() staging.Manifest {
	manifest := staging.Manifest{
		OverSource: e.Dest == "", Edited: disk.Path(e.edited), Loose: e.loose,
		Steps: e.absoluteSteps(), Allowed: e.options.Allowed, Settings: e.options.Settings,
	}
	manifest.Files, _ = e.stamps()
	switch {
	case manifest.OverSource:
		relative, _ := filepath.Rel(filepath.Dir(paths.Real(e.File())), withRealDir(e.Source())) // Both are absolute.
		manifest.Source = disk.Path(relative)
	case e.Model != nil:
		manifest.Source = disk.Path(e.inputs[0].found.pinned())
	}
	return manifest
}

func (r *Reader) absoluteSteps() step.Flags {
	address := func(source string) string {
		for _, in := range r.inputs {
			if in.source == source {
				return in.found.pinned()
			}
		}
		if path, err := paths.Absolute(source); err == nil && !mmapio.IsRemote(source) {
			return path
		}
		return mmapio.Redact(source)
	}
	absolute := maps.Clone(r.steps)
	for name, arguments := range r.steps {
		if rewrite := step.ByFlag(name).Absolute; rewrite != nil {
			absolute[name] = nil
			for _, argument := range arguments {
				absolute[name] = append(absolute[name], rewrite(argument, address))
			}
		}
	}
	return absolute
}

// stamps describes each file that the root is made from, and gives it a name for messages. A shard has its model's.
func (r *Reader) stamps() (stamps []disk.Stamp, names []string) {
	add := func(stamp disk.Stamp, name string) { stamps, names = append(stamps, stamp), append(names, name) }
	for _, in := range r.inputs {
		for i, object := range in.Objects {
			if file, isLocal := object.(*mmapio.File); isLocal {
				add(disk.StampOf(file), in.Path)
			} else {
				add(disk.Stamp{Fingerprint: remoteFingerprint(in.Opened, i, len(r.steps) > 0)}, in.Path)
			}
		}
		if len(r.steps) == 0 || len(in.LocalFiles) == 0 {
			continue
		}
		// Steps take settings from these, such as an adapter's alpha.
		dir := cmp.Or(in.Dir, filepath.Dir(in.Path))
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if path := filepath.Join(dir, entry.Name()); strings.HasSuffix(path, "config.json") {
				add(disk.StampAt(path), path)
			}
		}
	}
	return stamps, names
}

// changedInput names a file that is no longer as it was recorded, or returns "".
func (r *Reader) changedInput(recorded []disk.Stamp) string {
	stamps, names := r.stamps()
	if len(stamps) != len(recorded) {
		return "the set of files that make up " + r.Source()
	}
	for i, stamp := range stamps {
		if mmapio.SameVersion(recorded[i].Version, stamp.Version) {
			stamp.Version = recorded[i].Version
		}
		if !stamp.Matches(recorded[i]) {
			return names[i]
		}
	}
	return ""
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
