package pack

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// checkUnshown guards the parts of the source that ztfs does not show, in the files that the pack replaces.
func (p *Plan) checkUnshown() {
	source := p.job.Source
	if source == nil || len(source.Origin.LeftOut) == 0 || len(source.LocalFiles) == 0 {
		return
	}
	files := map[string]string{}
	for _, o := range source.Origin.LeftOut {
		files[o.File] = paths.Real(filepath.Join(filepath.Dir(source.Path), o.File))
	}
	for _, out := range p.outputs {
		if slices.ContainsFunc(p.outputs, func(kept output) bool { return kept.copyOf == out.path }) {
			continue
		}
		var lost []string
		target := out.target()
		for _, o := range source.Origin.LeftOut {
			if o.File != "" && files[o.File] == target && !repeatsTensor(o, source.Model) {
				lost = append(lost, fmt.Sprintf("%s (%s)", printable.Name(o.Name), printable.Size(o.Size)))
			}
		}
		const most = 5
		if len(lost) > most {
			lost = append(lost[:most], fmt.Sprintf("and %d more", len(lost)-most))
		}
		switch names := strings.Join(lost, ", "); {
		case lost == nil:
		case p.job.Allowed.Has(model.LeftOut):
			p.findings.Addf("%s loses what ztfs does not show of it: %s", out.path, names)
		default:
			p.refuse(model.LeftOut, "%s would lose what ztfs does not show of it: %s; write another file",
				out.path, names)
		}
	}
}

// repeatsTensor reports whether o is a second copy of a tensor of c, with the same bytes.
func repeatsTensor(o model.Omission, c *model.Model) bool {
	i := slices.IndexFunc(c.Tensors, func(t *model.Tensor) bool { return o.Copy && t.Name == o.Name })
	if i < 0 {
		return false
	}
	same, _ := mmapio.Equal(o.Data, c.Tensors[i].Data()) // What cannot be read may differ.
	return same
}
