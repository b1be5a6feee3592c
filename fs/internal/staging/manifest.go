package staging

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"

	"ztfs/convert"
	"ztfs/formats/model"
)

// layoutVersion is the version of the folder's layout. Every later ztfs must
// open every earlier version, and refuse a later one without touching it.
const layoutVersion = 1

// Manifest records what the staged changes apply to and how they are to be packed.
type Manifest struct {
	Version int `json:"version"`
	// Source is the container that was mounted, and is empty for a new one. If it is packed
	// in place it is relative to the folder's parent, so that the two can be moved together.
	Source  Path `json:"source,omitempty"`
	InPlace bool `json:"in_place,omitempty"`
	// Files are the source's, as they were when it was mounted.
	Files []Fingerprint `json:"files,omitempty"`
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

// Fingerprint tells whether a file has changed. It leaves out the inode, which
// need not survive a reboot or a copy. That of a missing file is zero.
type Fingerprint struct {
	Size    int64 `json:"size"`
	ModTime int64 `json:"mtime_ns"`
}

// FingerprintOf returns the fingerprint of the file that info describes, or of none if it is nil.
func FingerprintOf(info fs.FileInfo) Fingerprint {
	if info == nil {
		return Fingerprint{}
	}
	return Fingerprint{info.Size(), info.ModTime().UnixNano()}
}

// FingerprintAt returns the fingerprint of the file at path.
func FingerprintAt(path string) Fingerprint {
	info, _ := os.Stat(path)
	return FingerprintOf(info)
}

func (f *Folder) readManifest() error {
	var header struct{ Version int }
	if err := f.readJSON(manifestFile, &header); err != nil {
		return err
	}
	if header.Version != layoutVersion {
		return fmt.Errorf("%s has layout version %d, and this ztfs knows %d; use the ztfs that wrote it, or a later one",
			f.Path, header.Version, layoutVersion)
	}
	return f.readJSON(manifestFile, &f.Manifest)
}

func (f *Folder) readJSON(name string, value any) error {
	text, err := os.ReadFile(f.join(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s is damaged (%w); save what you need from the folder, then remove it", f.join(name), err)
	}
	return nil
}

func (f *Folder) writeJSON(name string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return f.disk.ReplaceFile(f.join(name), append(text, '\n'))
}
