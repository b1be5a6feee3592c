package locate

import (
	"slices"

	"ztfs/formats/model"
)

func (c Candidate) isProjector() bool { return model.IsProjector(c.base()) }

// withoutProjectors drops the projectors of a folder that has another model, since they are parts of that.
func withoutProjectors(found []Candidate) []Candidate {
	if others := without(found, Candidate.isProjector); len(others) > 0 {
		return others
	}
	return found
}

// Projectors returns the names of the projectors at the top of dir.
func (f *Finder) Projectors(dir string) []string {
	return slices.DeleteFunc(f.fileNames(dir), func(name string) bool { return !model.IsProjector(name) })
}
