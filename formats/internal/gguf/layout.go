package gguf

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

func layOut(c *model.Container, name string, options model.Options) ([]model.Output, error) {
	old := &part{}
	if options.Replaces != nil {
		if parts, _ := options.Replaces.Origin.Native.([]*part); len(parts) > 1 {
			return updateParts(parts, options.Replaces, c, options.Block)
		} else if len(parts) == 1 {
			old = parts[0]
		}
	}
	p := &part{name: name, stored: encodeMetadata(c.Metadata), tensors: c.Tensors}
	if groups := formatkit.Split(c.Tensors, options.MaxShardSize); len(groups) > 1 {
		return layOutParts(p, name, groups)
	}
	if parts, ok := c.Origin.Native.([]*part); ok {
		p.unpadded = parts[0].unpadded && len(c.Tensors) == 0
	}
	output, err := p.layOver(old, options.Block)
	return []model.Output{output}, err
}

// layOutParts splits whole as llama-gguf-split does: the first part has the metadata.
func layOutParts(whole *part, name string, groups [][]*model.Tensor) ([]model.Output, error) {
	if len(groups) > math.MaxUint16 {
		return nil, fmt.Errorf("GGUF allows %d parts, not %d; give a larger --max-shard-size", math.MaxUint16, len(groups))
	}
	stem := strings.TrimSuffix(name, path.Ext(name))
	outputs := make([]model.Output, len(groups))
	for i, tensors := range groups {
		p := &part{name: fmt.Sprintf("%s-%05d-of-%05d.gguf", stem, i+1, len(groups)), tensors: tensors}
		if i == 0 {
			p.stored = whole.stored
		}
		p.number(i, len(groups), len(whole.tensors))
		data, err := p.lay()
		if err != nil {
			return nil, formatkit.ShardError(p.name, err)
		}
		outputs[i] = model.Output{Name: p.name, Data: data}
	}
	return outputs, nil
}

// updateParts returns the parts that change when old becomes c. It keeps their number, which
// is in their names. Every part records the number of tensors, so a change to that rewrites them all.
func updateParts(parts []*part, old, c *model.Container, block int64) (outputs []model.Output, _ error) {
	// No reader but ours takes parts of mixed versions or byte orders.
	outdated := slices.ContainsFunc(parts, func(p *part) bool { return p.bigEndian || p.version == 1 })
	for i, tensors := range formatkit.Distribute(c.Tensors, len(parts), func(i int) []*model.Tensor { return parts[i].tensors }) {
		p := &part{name: parts[i].name, stored: parts[i].stored, tensors: tensors}
		changed := outdated || len(c.Tensors) != len(old.Tensors)
		if i == 0 && !c.Metadata.Equal(old.Metadata) {
			p.stored, changed = encodeMetadata(c.Metadata), true
		}
		if !changed && slices.EqualFunc(parts[i].tensors, tensors, formatkit.Untouched) {
			continue
		}
		p.number(i, len(parts), len(c.Tensors))
		output, err := p.layOver(parts[i], block)
		if err != nil {
			return nil, formatkit.ShardError(p.name, err)
		}
		outputs = append(outputs, output)
	}
	return outputs, nil
}

// number marks p as part number, from 0, of count parts that hold so many tensors in all.
func (p *part) number(number, count, tensors int) {
	p.stored = p.stored.With(model.Entry{Key: splitNumberKey, Value: int64(number), Type: "uint16"}).
		With(model.Entry{Key: splitCountKey, Value: int64(count), Type: "uint16"}).
		With(model.Entry{Key: splitTensorsKey, Value: int64(tensors), Type: "int32"})
}
