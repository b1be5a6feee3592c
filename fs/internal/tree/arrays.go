package tree

import (
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
)

// newArrays returns the .npy/ folder. A tensor that NumPy cannot load keeps its own files.
func newArrays(s *stage) listing.Dir {
	var files []model.File
	for _, t := range s.chain.TrueValues().Tensors {
		arrays, ok := arraysOf(t)
		if !ok {
			arrays = nil
			for _, name := range listing.FileNames(t) {
				data, _ := s.files.Find(name)
				arrays = append(arrays, model.File{Name: name, Data: data})
			}
		}
		files = append(files, arrays...)
	}
	return listing.NewFiles(".", files)
}

func arraysOf(t *model.Tensor) (files []model.File, ok bool) {
	if data, ok := step.Npy(t, step.Whole); ok {
		return []model.File{{Name: listing.Stem(t.Name) + listing.ArraySuffix, Data: data}}, true
	}
	for i, part := range t.Parts {
		data, ok := step.Npy(t, i)
		if !ok || t.Plain() {
			return nil, false
		}
		files = append(files, model.File{Name: listing.PartStem(t, part.Role) + listing.ArraySuffix, Data: data})
	}
	return files, true
}
