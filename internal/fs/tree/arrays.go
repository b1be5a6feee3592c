package tree

import (
	"ztfs/internal/formats/model"
	"ztfs/internal/fs/flat"
	"ztfs/internal/fs/view"
)

// newArrays returns the .npy/ folder. A tensor that NumPy cannot load keeps its own files.
func newArrays(listing *flat.Listing) flat.Dir {
	var files []model.File
	for _, t := range listing.Container.Tensors {
		arrays, ok := arraysOf(t)
		if !ok {
			arrays = nil
			for _, name := range flat.FileNames(t) {
				data, _ := listing.Find(name)
				arrays = append(arrays, model.File{Name: name, Data: data})
			}
		}
		files = append(files, arrays...)
	}
	return flat.NewFiles(".", files)
}

func arraysOf(t *model.Tensor) (files []model.File, ok bool) {
	if data, ok := view.Npy(t, view.Whole); ok {
		return []model.File{{Name: flat.Stem(t.Name) + flat.ArraySuffix, Data: data}}, true
	}
	for i, part := range t.Parts {
		data, ok := view.Npy(t, i)
		if !ok || t.Plain() {
			return nil, false
		}
		files = append(files, model.File{Name: flat.PartStem(t, part.Role) + flat.ArraySuffix, Data: data})
	}
	return files, true
}
