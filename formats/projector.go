package formats

import (
	"errors"
	"io/fs"
	"path"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
)

// findProjectors opens the projector that is named after a GGUF, or else all that lie beside it.
func (m *Opened) findProjectors(entry string) ([]model.File, error) {
	own := model.ProjectorOf(WholeName(path.Base(entry)))
	data, err := m.siblings.Open(own)
	if err == nil {
		return []model.File{{Name: own, Data: data}}, nil
	}
	// A server may deny what is not there.
	if !errors.Is(err, fs.ErrNotExist) && (m.LocalFiles != nil || m.siblings.finder.IsOutage(err)) {
		return nil, err
	}
	var files []model.File
	for _, name := range m.siblings.finder.Projectors(path.Dir(entry)) {
		data, err := m.siblings.Open(name)
		if err != nil {
			return nil, err
		}
		files = append(files, model.File{Name: name, Data: data})
	}
	return files, nil
}

// TakeProjector returns m without its projector, and that as a file to write beside the one called name.
// It returns m as it is unless that is a GGUF with exactly one projector.
func TakeProjector(m *model.Model, format *model.Format, name string) (*model.Model, []model.Output) {
	projectors := m.Projectors()
	if format != gguf.Format || len(projectors) != 1 {
		return m, nil
	}
	return m.WithoutFile(projectors[0].Name), []model.Output{{Name: model.ProjectorOf(name), Data: projectors[0].Data}}
}
