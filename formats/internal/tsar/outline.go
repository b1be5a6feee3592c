package tsar

import (
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// unfold lays out a program and its tensors as tsar's own packer does. Tensors of
// types that tsar lacks become opaque bytes, since the program knows what they are.
func unfold(outline *model.Outline) (all *contents, opaque map[*model.Tensor]bool) {
	all, opaque = &contents{}, map[*model.Tensor]bool{}
	names := &nameMap{program: outline.Program}
	for _, placed := range outline.Placed {
		t := *placed.Tensor
		if _, held := dataTypeOf(t.DType()); !held {
			t = *model.NewTensor(t.Name, convert.Uint8, []int64{t.Size()}, t.Data())
			opaque[&t] = true
		}
		b := &blob{name: fmt.Sprintf("%s[%d]", outline.Program, placed.Number), target: outline.DataFile, offset: placed.Offset}
		t.Attributes = attributesOf(b, t.Name)
		all.tensors = append(all.tensors, &t)
		names.links = append(names.links, &link{key: t.Name, blob: b.name})
	}
	all.tensors = append(all.tensors, outline.Unused...)
	file := model.File{Name: nameMapFile(outline.Program), Data: mmapio.Bytes(model.AppendJSON(nil, names.content()))}
	others := slices.DeleteFunc(slices.Clone(outline.Files), func(f model.File) bool { return f.Name == file.Name })
	all.files = append([]model.File{file}, others...)
	return all, opaque
}
