package ztensor

import (
	"cmp"
	"fmt"
	"unicode/utf8"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// wastefulPadding is how much padding, if it also exceeds the data, earns a warning.
const wastefulPadding = 256 << 20

// plan decides how each part of a container is stored.
type plan struct {
	generation  generation
	recode      bool              // the user chose a compression, which goes for stored parts too
	compression model.Compression // of the parts that are not copied
}

func (g generation) plan(c *model.Container, options model.Options) plan {
	p := plan{g, options.Compression.Codec != "", options.Compression}
	if !p.recode && c.Origin.Format == string(g) {
		p.compression = c.Origin.Compression
	}
	return p
}

// copyable returns the record of a part that is to be copied as it is stored, or nil.
func (p plan) copyable(part model.Part) *blob {
	b := blobOf(part)
	if b == nil || b.generation != p.generation || b.bigEndian {
		return nil
	}
	if p.recode && (p.compresses() || b.encoding != "") {
		return nil
	}
	return b
}

func (p plan) compresses() bool { return p.compression.Codec == zstdCodec }

// newCompressor returns nil if nothing is to be compressed.
func (p plan) newCompressor() (*compressor, error) {
	if !p.compresses() {
		return nil, nil
	}
	return p.generation.newCompressor(p.compression.Level)
}

func (g generation) fileAttributes(c *model.Container) item {
	original, _ := c.Origin.Native.(storedAttributes)
	return g.encodeAttributes(c.Metadata, original)
}

func (g generation) check(c *model.Container, options model.Options, report *model.Report) {
	p := g.plan(c, options)
	if level := p.compression.Level; p.compresses() && (level < 0 || level > maxLevel) {
		report.Problemf("zstd has no level %d; choose one from 1 to %d", level, maxLevel)
	}
	// An unknown type's id means something only in the format that it came from.
	native := c.Origin.Format == "" || layoutIDs[generation(c.Origin.Format)] != nil
	var data, padding int64
	for _, t := range c.Tensors {
		if err := p.checkObject(g.object(t), native); err != nil {
			report.Problemf("tensor %q: %v", t.Name, err)
		}
		for _, part := range t.Parts {
			g.warnOfPart(t, part, report)
			data, padding = data+part.Data.Size(), padding+-part.Data.Size()&(canonicalAlignment-1)
		}
	}
	if g == generation2 && !p.compresses() && padding > max(data, wastefulPadding) {
		report.Addf("a canonical .zt starts each tensor at a multiple of 64 KiB, which adds up to %d MiB here; --compress zstd or --format zt1 packs small tensors closer", padding>>20)
	}
}

func (p plan) checkObject(object *model.Tensor, native bool) error {
	g := p.generation
	nameErr := g.checkName("tensor", object.Name)
	if !utf8.ValidString(object.Layout) {
		nameErr = fmt.Errorf("the layout %q is not UTF-8", object.Layout)
	}
	for _, part := range object.Parts {
		nameErr = cmp.Or(nameErr, g.checkName("part", part.Role))
		if _, ok := g.elementType(part.DType); !ok || !native && part.DType.Kind() == convert.KindUnknown {
			return fmt.Errorf("ztensor has no type for %s; convert the tensor or remove it", part.DType)
		}
		if err := mmapio.Err(part.Data); err != nil && p.copyable(part) == nil {
			return err
		}
	}
	if nameErr != nil {
		return fmt.Errorf("%w; rename it", nameErr)
	}
	if err := g.checkLayout(object); err != nil {
		return fmt.Errorf("%w; correct its sidecar or its data", err)
	}
	return nil
}

func (g generation) warnOfPart(t *model.Tensor, part model.Part, report *model.Report) {
	switch unsigned, signed := unsignedIndex[part.DType]; {
	case g == generation2 && isIndex(t, part) && signed:
		report.Addf("tensor %q: its %s part is stored as %s, since ztensor has no signed indices", t.Name, part.Role, unsigned)
	case g == generation1 && isIndex(t, part) && part.DType.Block().Bytes != 8:
		report.Addf("tensor %q: its %s part is %s, but ztensor 1.2 expects 64-bit indices; --format zt has no such limit", t.Name, part.Role, part.DType)
	case g == generation1 && part.DType == convert.Float4E2M1FN:
		report.Addf("tensor %q: ztensor 1.2 does not know %s; --format zt does", t.Name, part.DType)
	}
}
