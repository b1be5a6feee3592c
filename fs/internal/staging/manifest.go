package staging

import (
	"fmt"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs/internal/disk"
)

// layoutVersion is the version of the folder's layout. Every later ztfs must
// open every earlier version, and refuse a later one without touching it.
const layoutVersion = 1

// Manifest records what the staged changes apply to and how they are to be packed.
type Manifest struct {
	Version int `json:"version"`
	// Source is the container that was mounted, and is empty for a new one. If it is packed
	// in place it is relative to the folder's parent, so that the two can be moved together.
	Source  disk.Path `json:"source,omitempty"`
	InPlace bool      `json:"in_place,omitempty"`
	// Files are the source's, as they were when it was mounted.
	Files []disk.Fingerprint `json:"files,omitempty"`
	Settings
}

// Settings are the user's choices for a pack.
type Settings struct {
	Format      string            `json:"format,omitempty"`
	DType       convert.DType     `json:"dtype,omitempty"`
	Compression model.Compression `json:"compression,omitzero"`
	MaxError    float64           `json:"max_error,omitempty"`
	Force       bool              `json:"force,omitempty"`
}

func (f *Folder) readManifest() error {
	var header struct{ Version int }
	if err := disk.ReadJSON(f.join(manifestFile), &header); err != nil {
		return err
	}
	if header.Version != layoutVersion {
		return fmt.Errorf("%s has layout version %d, and this ztfs knows %d; use the ztfs that wrote it, or a later one",
			f.Path, header.Version, layoutVersion)
	}
	return disk.ReadJSON(f.join(manifestFile), &f.Manifest)
}
