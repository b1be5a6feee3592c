package disk

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"os"
)

// Path is a path, stored with %XX because JSON cannot hold bytes that are not UTF-8.
type Path string

// MarshalText escapes the path.
func (e Path) MarshalText() ([]byte, error) {
	return []byte((&url.URL{Path: string(e)}).EscapedPath()), nil
}

// UnmarshalText undoes MarshalText.
func (e *Path) UnmarshalText(text []byte) error {
	path, err := url.PathUnescape(string(text))
	*e = Path(path)
	return err
}

// Fingerprint tells whether a file has changed. It leaves out the inode, which
// need not survive a reboot or a copy. That of a missing file is zero.
type Fingerprint struct {
	Size    int64 `json:"size"`
	ModTime int64 `json:"mtime_ns"`
	// Version takes the place of ModTime for a remote file.
	Version string `json:"version,omitempty"`
}

// FingerprintOf returns the fingerprint of the file that info describes, or of none if it is nil.
func FingerprintOf(info fs.FileInfo) Fingerprint {
	if info == nil {
		return Fingerprint{}
	} else if info.IsDir() { // Its size and time say nothing of its files, and a copy keeps neither.
		return Fingerprint{Size: -1}
	}
	return Fingerprint{Size: info.Size(), ModTime: info.ModTime().UnixNano()}
}

// FingerprintAt returns the fingerprint of the file at path.
func FingerprintAt(path string) Fingerprint {
	info, _ := os.Stat(path)
	return FingerprintOf(info)
}

// ReadJSON reads a file that [Disk.WriteJSON] wrote.
func ReadJSON(path string, value any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s is damaged (%w); save what you need from the folder, then remove it", path, err)
	}
	return nil
}

// WriteJSON is [Disk.ReplaceFile] for a value.
func (d Disk) WriteJSON(path string, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return d.ReplaceFile(path, append(text, '\n'))
}
