package fs

import (
	"maps"
	"slices"
	"time"

	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/tree"
	"ztfs/internal/paths"
	"ztfs/mmapio"
)

// FileViews returns the folders that show a model as other files. Each ends a chain of views.
func FileViews() []string { return tree.FileViews() }

// applySteps returns what the volume's root shows.
func (v *Volume) applySteps() (step.Chain, error) {
	c := &model.Model{}
	if v.Model != nil {
		c = v.Model.Model
	}
	v.notices = &model.Notices{Tell: func(notice string) { v.options.Log.Print("warning: ", notice) }}
	return step.Start(c, step.Env{Cache: v.cache, Notices: v.notices, Allowed: v.options.Allowed, Open: v.openOther}).Apply(v.options.Steps)
}

// other is a model that a step has opened, and the name that the user gave it.
type other struct {
	*formats.Opened
	source string
	found  location
}

// openOther opens a model that a step needs. Only flags name one, so no tree is being served yet,
// or the steps are being taken again and find it open.
func (v *Volume) openOther(source string) (*model.Model, error) {
	if i := slices.IndexFunc(v.others, func(o other) bool { return o.source == source }); i >= 0 {
		return v.others[i].Model, nil
	}
	found, err := v.locate(source)
	if err != nil {
		return nil, err
	}
	m, err := v.openRecovered(found)
	if err != nil {
		return nil, err
	}
	v.others = append(v.others, other{m, source, found})
	v.tellOf(m)
	return m.Model, v.options.Allowed.CheckComplete(m.Origin)
}

// absoluteSteps returns the volume's steps in a form that means the same in any working directory.
func (v *Volume) absoluteSteps() step.Flags {
	address := func(source string) string {
		for _, other := range v.others {
			if other.source == source && mmapio.IsRemote(source) {
				return other.found.pinned()
			}
		}
		if path, err := paths.Absolute(source); err == nil && !mmapio.IsRemote(source) {
			return path
		}
		return mmapio.Redact(source)
	}
	absolute := maps.Clone(v.options.Steps)
	for name, arguments := range v.options.Steps {
		if rewrite := step.ByFlag(name).Absolute; rewrite != nil {
			absolute[name] = nil
			for _, argument := range arguments {
				absolute[name] = append(absolute[name], rewrite(argument, address))
			}
		}
	}
	return absolute
}

// localFiles returns the local containers that the root is made from.
func (v *Volume) localFiles() (files []*mmapio.File) {
	if v.Model != nil {
		files = append(files, v.Model.LocalFiles...)
	}
	for _, m := range v.others {
		files = append(files, m.LocalFiles...)
	}
	return files
}

// newestTime returns the latest time of the local files, so that it moves whenever a shard or an adapter does.
func (v *Volume) newestTime() (newest time.Time) {
	for _, file := range v.localFiles() {
		if modTime := file.Info().ModTime(); modTime.After(newest) {
			newest = modTime
		}
	}
	return newest
}
