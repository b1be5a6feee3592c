package fs

import (
	iofs "io/fs"
	"path"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/tree"
	"ztfs/fs/internal/unpacked"
	"ztfs/mmapio"
)

// Container returns what the volume's root showed before any change.
func (v *Volume) Container() *model.Model { return v.tree.Base.Model }

// ReadFile returns any file that a mount would show, views included, or says what to ask for instead.
func (v *Volume) ReadFile(name string) (mmapio.Source, error) { return v.tree.File(name) }

// FS returns the files that a mount would show.
func (v *Volume) FS() iofs.FS { return tree.FS{Tree: v.tree} }

// Sidecar returns the fields of a tensor's NAME.json.
func Sidecar(t *model.Tensor) model.Metadata { return listing.Describe(t) }

// WriteTree makes the request write the volume's tree as plain files, into the folder that is its output.
func (r *Request) WriteTree() { r.tree = true }

// AddFolder makes the request also pack the files in dir, which are laid out as [Request.WriteTree] does.
func (r *Request) AddFolder(dir, dest string) error {
	changes, err := unpacked.Read(dir, dest)
	r.changes = append(r.changes, changes...)
	return err
}

// AddEdits makes the request also pack the metadata and the files in which edited differs from old.
func (r *Request) AddEdits(old, edited *model.Model) {
	if !edited.Metadata.Equal(old.Metadata) {
		data, _ := listing.New(edited.WithTensors(nil)).Find(listing.MetadataFile)
		r.changes = append(r.changes, listing.Change{Path: listing.MetadataFile, Data: data})
	}
	for _, file := range edited.Files {
		if file.Data != old.File(file.Name) {
			r.changes = append(r.changes, listing.Change{Path: path.Join(listing.FilesDir, file.Name), Data: file.Data})
		}
	}
	for _, file := range old.Files {
		if edited.File(file.Name) == nil {
			r.changes = append(r.changes, listing.Change{Path: path.Join(listing.FilesDir, file.Name)})
		}
	}
}
