package tsar

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// A place is where a tensor lies in a target file.
type place struct {
	tensor      *model.Tensor
	offset, end int64
}

// targetOf returns the target that the attributes of t name, which is "" if they name none.
func targetOf(t *model.Tensor) (file string, offset int64, err error) {
	named, at := t.Attributes.Get(targetKey), t.Attributes.Get(offsetKey)
	file, isText := named.(string)
	offset, isInteger := at.(int64)
	switch {
	case named == nil || !t.Plain():
		return "", 0, nil
	case !isText || !model.ValidFileName(file):
		return "", 0, fmt.Errorf("tensor %q: its %s is not a plain relative path; correct or remove that attribute", t.Name, targetKey)
	case at != nil && !isInteger || offset < 0 || offset > math.MaxInt64-t.Size():
		return "", 0, fmt.Errorf("tensor %q: its %s is not a possible offset; correct that attribute", t.Name, offsetKey)
	}
	return file, offset, nil
}

// targets returns the places in each target file, by offset.
func targets(tensors []*model.Tensor) map[string][]place {
	files := map[string][]place{}
	for _, t := range tensors {
		if file, offset, _ := targetOf(t); file != "" {
			files[file] = append(files[file], place{t, offset, offset + t.Size()})
		}
	}
	for _, places := range files {
		slices.SortStableFunc(places, func(a, b place) int { return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.end, b.end)) })
	}
	return files
}

// assembleTargets is the Exports of a container.
func assembleTargets(c *model.Container) (files []model.File) {
	places := targets(c.Tensors)
	for _, name := range slices.Sorted(maps.Keys(places)) {
		files = append(files, model.File{Name: name, Data: assemble(name, places[name])})
	}
	return files
}

// assemble joins tensors, with zeros in the gaps. The result is broken if two overlap.
func assemble(file string, places []place) mmapio.Source {
	var pieces []mmapio.Source
	var last place
	for _, p := range places {
		if p.offset < last.end {
			return mmapio.Broken(last.end, fmt.Errorf("tensors %q and %q overlap in the target file %q; change the %s of one, or remove its %s",
				last.tensor.Name, p.tensor.Name, file, offsetKey, targetKey))
		}
		pieces, last = append(pieces, mmapio.Zeros(p.offset-last.end), p.tensor.Data()), p
	}
	return mmapio.Join(pieces...)
}
