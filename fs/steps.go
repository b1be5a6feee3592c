package fs

import (
	"maps"
	"slices"
	"time"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/tree"
)

// FileViews returns the folders that show a model as other files. Each ends a chain of views.
func FileViews() []string { return tree.FileViews() }

// applySteps returns what the volume's root shows.
func (v *Volume) applySteps() (step.Chain, error) {
	c := &model.Container{}
	if v.Model != nil {
		c = v.Model.Container
	}
	v.notices = &model.Notices{Tell: func(notice string) { v.options.Log.Print("warning: ", notice) }}
	return step.Start(c, step.Env{Cache: v.cache, Notices: v.notices, Open: v.openOther}).Apply(v.options.Steps)
}

// openOther opens a model that a step needs. Only flags name one, so no tree is being served yet,
// or the steps are being taken again and find it open.
func (v *Volume) openOther(source string) (*model.Container, error) {
	if other := v.others[source]; other != nil {
		return other.Container, nil
	}
	found, err := v.locate(source)
	if err != nil {
		return nil, err
	}
	other, err := v.openRecovered(found)
	if err != nil {
		return nil, err
	}
	if v.others == nil {
		v.others = map[string]*formats.Model{}
	}
	v.others[source] = other
	return other.Container, nil
}

// newestTime returns the latest time of the local files that the root is made from, so that it moves whenever a shard or an adapter does.
func (v *Volume) newestTime() (newest time.Time) {
	for _, m := range append(slices.Collect(maps.Values(v.others)), v.Model) {
		for _, file := range m.Opened {
			if modTime := file.Info().ModTime(); modTime.After(newest) {
				newest = modTime
			}
		}
	}
	return newest
}
