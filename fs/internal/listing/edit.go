package listing

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// tensorEdit gathers the files that share a stem, of which at least one changed.
type tensorEdit struct {
	listing *Listing
	stem    string
	old     *model.Tensor // what the listing has under this stem, if anything

	data        map[string]Change // every data file that exists, changed or not
	dataChanged bool              // a data file is new, edited or renamed
	sidecar     *Change           // nil if untouched
	array       mmapio.Source     // NAME.npy
}

func newTensorEdit(l *Listing, stem string) *tensorEdit {
	e := &tensorEdit{listing: l, stem: stem, old: l.tensor(stem), data: map[string]Change{}}
	if e.old != nil {
		for i, name := range FileNames(e.old)[:len(e.old.Parts)] {
			e.data[name] = Change{Path: name, Data: e.old.Parts[i].Data, Origin: name, Intact: true}
		}
	}
	return e
}

func (e *tensorEdit) record(change Change) {
	switch _, suffix := splitName(change.Path); {
	case suffix == sidecarSuffix:
		e.sidecar = &change
	case suffix == ArraySuffix:
		e.array = change.Data
	case change.Data == nil:
		delete(e.data, change.Path)
	default:
		e.data[change.Path], e.dataChanged = change, true
	}
}

func (e *tensorEdit) hasNewSidecar() bool { return e.sidecar != nil && e.sidecar.Data != nil }

func (e *tensorEdit) dataFiles() []string { return slices.Sorted(maps.Keys(e.data)) }

// origin returns the listing's tensor that the data files came from, if any.
func (e *tensorEdit) origin() *model.Tensor {
	for _, name := range e.dataFiles() {
		if t, _ := e.listing.partAt(e.data[name].Origin); t != nil {
			return t
		}
	}
	return nil
}

// tensor returns the tensor that the files make, or nil if it was removed.
func (e *tensorEdit) tensor(result *Edit) (*model.Tensor, error) {
	switch {
	case e.array != nil:
		return e.fromArray(result)
	case len(e.data) == 0 && e.hasNewSidecar():
		return nil, fmt.Errorf("%s has no data; add %s%s, or remove it; if it is no sidecar, move it into %s/", e.sidecar.Path, e.stem, dataSuffix, FilesDir)
	case len(e.data) == 0:
		return nil, nil
	}
	description, err := e.description()
	if err != nil {
		return nil, err
	}
	t := &description.Tensor
	if t.Name, err = e.name(description); err != nil {
		return nil, err
	}
	if err := e.attachData(description); err != nil {
		return nil, err
	}
	if e.sidecar == nil && e.old != nil && t.Plain() && e.origin() != e.old {
		result.Addf("%s%s was replaced without its sidecar, so it is taken to be %s of shape %s",
			e.stem, dataSuffix, t.DType(), convert.FormatShape(t.Shape))
	}
	return t, nil
}

// description is the sidecar beside the data, or else the one that it had before it was renamed.
func (e *tensorEdit) description() (*sidecar, error) {
	switch origin := e.origin(); {
	case e.hasNewSidecar():
		s, err := parseSidecar(e.sidecar.Data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", e.sidecar.Path, err)
		}
		return s, nil
	case e.sidecar == nil && e.old != nil:
		return sidecarOf(e.old), nil
	case origin != nil:
		return sidecarOf(origin), nil
	}
	return nil, fmt.Errorf("%s has no sidecar; write %s%s, as in %s", e.dataFiles()[0], e.stem, sidecarSuffix, sidecarExample)
}

// name goes by the file's name. The description supplies only what was cut.
func (e *tensorEdit) name(description *sidecar) (string, error) {
	describesStem := description.hasName && Stem(description.Name) == e.stem
	switch {
	case describesStem:
		return description.Name, nil
	case description.hasName && e.old != nil && !e.dataChanged:
		return "", fmt.Errorf(`%s%s: editing "name" does not rename a tensor; undo that, and mv its files to %s%s and %[3]s%[2]s`,
			e.stem, sidecarSuffix, Stem(description.Name), dataSuffix)
	case e.old != nil:
		return e.old.Name, nil
	case strings.Contains(e.stem, cutMark):
		return "", fmt.Errorf(`%s is a name that was cut short; give the whole one as "name" in its sidecar, or mv the files to a name without %s`,
			e.stem, cutMark)
	}
	return unescape(e.stem), nil
}

// attachData gives each part its file. A part whose bytes and meaning are
// unchanged stays the container's own, so that a pack copies it as stored.
func (e *tensorEdit) attachData(s *sidecar) error {
	unused := maps.Clone(e.data)
	for i := range s.Parts {
		part := &s.Parts[i]
		name := partStem(e.stem, s.Plain(), part.Role) + dataSuffix
		file, exists := unused[name]
		if !exists {
			return fmt.Errorf("%s is missing, though %s is there; add it, or remove or describe the rest", name, e.dataFiles()[0])
		}
		delete(unused, name)
		if want, given := s.sizes[part.Role]; given && want != file.Data.Size() {
			return fmt.Errorf(`%s has %d bytes, but its sidecar's "nbytes" is %d; correct one of them`, name, file.Data.Size(), want)
		}
		part.Data = file.Data
		if t, old := e.listing.partAt(file.Origin); file.Intact && old != nil &&
			old.DType == part.DType && t.Layout == s.Layout && slices.Equal(t.Shape, s.Shape) {
			part.Data, part.Stored = old.Data, old.Stored
		}
	}
	for name := range unused {
		return fmt.Errorf("%s is no part that %s%s describes; remove it, or write an @ in a tensor's name as %%40", name, e.stem, sidecarSuffix)
	}
	if err := s.Validate(); err != nil {
		return fmt.Errorf("%s: %w; correct the data, or %s%s", e.dataFiles()[0], err, e.stem, sidecarSuffix)
	}
	return nil
}

// fallback stands in for a tensor whose files make no sense yet, as when only one of the two has been copied.
func (e *tensorEdit) fallback(cause error) *model.Tensor {
	if e.old == nil || !e.dataChanged && e.array == nil {
		return e.old
	}
	t := *e.old
	t.Parts = nil
	for _, part := range e.old.Parts {
		t.Parts = append(t.Parts, model.Part{Role: part.Role, DType: part.DType, Data: mmapio.Broken(part.Data.Size(), cause)})
	}
	return &t
}
