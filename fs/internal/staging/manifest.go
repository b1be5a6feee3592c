package staging

import (
	"fmt"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/disk"
)

// layoutVersion is the version of the folder's layout. Every later ztfs must
// open every earlier version, and refuse a later one without touching it.
const layoutVersion = 3

// Manifest records what the staged changes apply to and how they are to be packed.
type Manifest struct {
	Version int `json:"version"`
	// Source is the container that was mounted, and is empty for a new one. If it is packed
	// over, it is relative to the folder's parent, so that the two can be moved together.
	Source     disk.Path `json:"source,omitempty"`
	OverSource bool      `json:"in_place,omitempty"`
	// Edited is the file of Source, a folder, that the changes were made to, if that is no longer its model.
	Edited disk.Path `json:"edited,omitempty"`
	// Files are those that the source and the steps read, as they were when it was mounted.
	Files []disk.Stamp `json:"files,omitempty"`
	// Loose are the other files of a mounted folder, as they were then. The first release did not record them.
	Loose []LooseFile `json:"loose,omitzero"`
	// Steps were applied to the source, and the changes to their result.
	Steps step.Flags `json:"steps,omitempty"`
	// Allowed are the losses that the user accepted by name. Force, which earlier releases took for that, accepts none.
	Allowed model.Allowed `json:"allow,omitempty"`
	Settings
}

// LooseFile is a file beside the container, by its name in __files__/.
type LooseFile struct {
	Name disk.Path `json:"name"`
	disk.Stamp
}

// Settings are the user's choices for a pack.
type Settings struct {
	Format      string            `json:"format,omitempty"`
	DType       step.Types        `json:"dtype,omitempty"`
	Compression model.Compression `json:"compression,omitzero"`
	MaxError    float64           `json:"max_error,omitempty"`
	Force       bool              `json:"force,omitempty"`

	// Folder, if a model's folder is written, is its path as seen from the staged file: "." or "..".
	Folder       string `json:"folder,omitempty"`
	MaxShardSize int64  `json:"max_shard_size,omitempty"`
	Partitions   int    `json:"partitions,omitempty"`
	// Patch is --in-place: a pack over the source changes its files instead of replacing them.
	Patch bool `json:"patch,omitempty"`
}

func (f *Folder) readManifest() error {
	var header struct{ Version int }
	if err := disk.ReadJSON(f.join(manifestFile), &header); err != nil {
		return err
	}
	if header.Version < 1 || header.Version > layoutVersion {
		return fmt.Errorf("%s has layout version %d, and this ztfs knows %d; "+
			"use the ztfs that wrote it, or a later one", f.Path, header.Version, layoutVersion)
	}
	return disk.ReadJSON(f.join(manifestFile), &f.Manifest)
}
