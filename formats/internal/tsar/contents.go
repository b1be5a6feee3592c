package tsar

import (
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// contents is what an archive will hold. Each tensor has a blob that lacks only its stages and chunks.
type contents struct {
	tensors []*model.Tensor
	blobs   []*blob
	files   []model.File
	// dropped are the names that a program knows, and that no longer have a blob.
	dropped []*link
}

func arrange(c *model.Container) (*contents, error) {
	all := &contents{tensors: c.Tensors, files: slices.Clone(c.Files)}
	opaque := map[*model.Tensor]bool{}
	if c.Origin.Outline != nil {
		outline, err := c.Origin.Outline(c)
		if err != nil {
			return nil, err
		}
		all, opaque = unfold(outline)
	}
	for _, t := range all.tensors {
		all.blobs = append(all.blobs, newBlob(t, opaque[t]))
	}
	return all, all.name()
}

func newBlob(t *model.Tensor, opaque bool) *blob {
	b := &blob{name: t.Name, dims: t.Shape}
	if name, ok := t.Attributes.Get(blobKey).(string); ok {
		b.name = name
	}
	b.target, b.offset, _ = targetOf(t)
	b.dataType, _ = dataTypeOf(t.DType())
	if stored := storedAs(t); stored != nil {
		b.dataType = stored.dataType
	} else if opaque {
		b.dataType = opaqueType
	}
	return b
}

// storedAs returns the blob that holds the bytes of t, or nil.
func storedAs(t *model.Tensor) *storedBlob {
	if stored := t.Parts[0].Stored; stored != nil {
		if b, ok := stored.Native.(*storedBlob); ok && b.dtype() == t.DType() {
			return b
		}
	}
	return nil
}

// name names the blobs, and rewrites the name maps that this changes.
func (all *contents) name() error {
	nameMaps, err := readNameMaps(all.files, maxNameMapBytes)
	if err != nil {
		return err
	}
	names := make([]string, len(all.tensors))
	for i, t := range all.tensors {
		names[i] = t.Name
	}
	all.dropped = nameMaps.nameBlobs(all.blobs, names)
	changed := map[string]mmapio.Source{}
	for _, m := range nameMaps {
		if content := m.content(); !content.Equal(m.document) {
			changed[nameMapFile(m.program)] = mmapio.Bytes(model.AppendJSON(nil, content))
		}
	}
	for i, file := range all.files {
		if data := changed[file.Name]; data != nil {
			all.files[i].Data = data
		}
	}
	return nil
}

func check(c *model.Container, _ model.Options, report *model.Report) {
	all, err := arrange(c)
	if err != nil {
		report.Problemf("%v", err)
		return
	}
	for i, t := range all.tensors {
		checkTensor(t, all.blobs[i], report)
	}
	places := targets(all.tensors)
	for _, file := range all.files {
		if strings.HasPrefix(file.Name+"/", reservedFolder) || !utf8.ValidString(file.Name) || len(file.Name) > math.MaxUint16 {
			report.Problemf("file %q: tsar needs a name in UTF-8, outside %s; rename it", file.Name, reservedFolder)
		}
		if places[file.Name] != nil {
			report.Problemf("file %q is also the target file of tensor %q; rename or remove it", file.Name, places[file.Name][0].tensor.Name)
		}
	}
	for _, file := range slices.Sorted(maps.Keys(places)) {
		if err := mmapio.Err(assemble(file, places[file])); err != nil {
			report.Problemf("%v", err)
		}
	}
	all.checkPrograms(c, report)
}

func checkTensor(t *model.Tensor, b *blob, report *model.Report) {
	_, held := dataTypeOf(t.DType())
	switch kind := t.DType().Kind(); {
	case !t.Plain():
		report.Problemf("tensor %q: %v", t.Name, formatkit.LayoutError(formatName, t))
	case !held && (kind == convert.KindFloat || kind == convert.KindQuantized):
		report.Problemf("tensor %q: tsar has no %s; convert it with --dtype float32, or write a .zt", t.Name, t.DType())
	case !held && storedAs(t) == nil:
		report.Problemf("tensor %q: tsar has no %s; describe its bytes as uint8, or write a .zt", t.Name, t.DType())
	}
	if !utf8.ValidString(t.Name) || !utf8.ValidString(b.target) {
		report.Problemf("tensor %q: tsar needs names in UTF-8; rename it", t.Name)
	}
	if _, _, err := targetOf(t); err != nil {
		report.Problemf("%v", err)
	}
}

// checkPrograms finds the edits after which a program no longer finds what it expects in a target file.
func (all *contents) checkPrograms(c *model.Container, report *model.Report) {
	const remedy = "; keep them as they were, or write the weights in another format"
	var gone, changed []string
	for _, l := range all.dropped {
		gone = append(gone, l.key)
	}
	if len(gone) > 0 {
		report.Lossf(model.LeftOut, "the graph %q would no longer load, since it expects tensors that are gone "+
			"or have lost their attributes: %s"+remedy, all.dropped[0].program, printable.Some(gone))
	}
	old, ok := c.Origin.Native.(*storedArchive)
	if !ok {
		return
	}
	before := make(map[string]*blob, len(old.blobs))
	for _, b := range old.blobs {
		before[b.name] = b
	}
	for i, b := range all.blobs {
		was := before[b.name]
		if was != nil && b.target != "" && (was.dtype() != b.dtype() || !slices.Equal(was.dims, b.dims)) {
			changed = append(changed, all.tensors[i].Name)
		}
	}
	if len(changed) > 0 {
		report.Lossf(model.LeftOut, "the archive's graph would no longer load, since it expects the former type "+
			"and shape of %s"+remedy, printable.Some(changed))
	}
}
