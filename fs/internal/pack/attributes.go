package pack

import (
	"slices"

	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// attributesFile keeps, by tensor, the attributes that the user wrote and the format cannot carry.
const attributesFile = "attributes.json"

// keepAttributes deals with the attributes of c that the format cannot carry. Those that the user
// wrote are set aside. The others are still in the source, so they are only named.
func (p *Plan) keepAttributes(c *model.Model) {
	var left []string
	for _, t := range c.Tensors {
		if len(p.uncarried(t.Attributes)) > 0 {
			left = append(left, t.Name)
		}
	}
	if len(left) == 0 {
		return
	}
	p.findings.Addf("%s cannot carry the attributes of these tensors: %s", p.format.Name, printable.Some(left))

	before := map[string]model.Metadata{}
	for _, t := range p.job.Base.Model.Tensors {
		before[t.Name] = t.Attributes
	}
	var written model.Metadata
	for _, t := range c.Tensors {
		if lost := p.uncarried(t.Attributes); len(lost) > 0 && !t.Attributes.Equal(before[t.Name]) {
			written = append(written, model.Entry{Key: t.Name, Value: lost})
		}
	}
	if len(written) > 0 {
		text := append(model.AppendJSON(nil, written), '\n')
		p.edit.Aside = append(p.edit.Aside, model.File{Name: attributesFile, Data: mmapio.Bytes(text)})
	}
}

func (p *Plan) uncarried(attributes model.Metadata) model.Metadata {
	return slices.DeleteFunc(slices.Clone(attributes), func(e model.Entry) bool {
		return p.format.HoldsAttribute != nil && p.format.HoldsAttribute(e.Key)
	})
}
