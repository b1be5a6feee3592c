package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// part is one file as it was read. A container's Origin.Native lists its parts.
type part struct {
	name      string
	version   uint32
	bigEndian bool
	// stored is the metadata as the file has it, with notes and split keys.
	stored  model.Metadata
	tensors []*model.Tensor
	// unpadded marks a file without tensors that ends with its header.
	unpadded bool

	// src is the file up to the end of the part, which starts at base. That is 0 unless parts were joined with cat.
	src                        mmapio.Source
	base, headerEnd, alignment int64
}

func read(in model.Input) (*model.Container, error) {
	first, err := readPart(in.Name, in.Source, 0)
	if err != nil {
		return nil, err
	}
	parts, err := readOtherParts(first, in.Folder)
	if err != nil {
		return nil, err
	}
	c := &model.Container{Metadata: first.metadata(), Origin: model.Origin{Format: formatName, Native: parts}}
	c.Origin.Notices = findForkTypes(parts)
	for _, p := range parts {
		leftOut, err := p.place()
		if err != nil && p.name != in.Name {
			return nil, formatkit.ShardError(p.name, err)
		} else if err != nil {
			return nil, err
		}
		c.Tensors, c.Origin.LeftOut = append(c.Tensors, p.tensors...), append(c.Origin.LeftOut, leftOut...)
		c.Origin.Rewrite = cmp.Or(c.Origin.Rewrite, p.notice())
	}
	if parts[len(parts)-1].base > 0 {
		c.Origin.Native, c.Origin.Rewrite = nil, "the parts that were joined with cat are rewritten as one plain file"
		c.Origin.Notices = append(c.Origin.Notices, fmt.Sprintf("it is the %d parts of a split model joined end to end, as by cat, which llama.cpp "+
			"does not load; `ztfs convert` to another .gguf merges them", len(parts)))
	}
	return c, nil
}

func (p *part) metadata() model.Metadata { return model.DecodeMetadata(p.stored.Without(splitKeys...)) }

func (p *part) notice() string {
	switch {
	case p.bigEndian:
		return fmt.Sprintf("big-endian GGUF version %d is rewritten as little-endian version %d", p.version, currentVersion)
	case p.version != currentVersion:
		return fmt.Sprintf("GGUF version %d is rewritten as version %d", p.version, currentVersion)
	}
	return ""
}

// readPart reads the header at base. The tensors have no data until [part.place].
func readPart(name string, src mmapio.Source, base int64) (_ *part, err error) {
	d, p := &decoder{src: mmapio.Slice(src, base, src.Size()-base)}, &part{name: name, src: src, base: base}
	if err := p.readVersion(d); err != nil {
		return nil, err
	}
	tensors, keys := d.count(), d.count()
	if tensors > model.MaxTensors {
		return nil, fmt.Errorf("its count of %d tensors exceeds the limit of %d; download or export it again", tensors, model.MaxTensors)
	}
	if err := p.readMetadata(d, keys); err != nil {
		return nil, err
	}
	p.stored = withoutPadding(p.stored)
	if p.alignment, err = alignmentOf(p.stored); err != nil {
		return nil, err
	}
	for ; tensors > 0; tensors-- {
		if err := p.readTensor(d); err != nil {
			return nil, err
		}
	}
	p.headerEnd = base + d.offset
	start := p.padded(p.headerEnd)
	for _, t := range p.tensors {
		storedOf(t).Offset += start
	}
	p.unpadded = len(p.tensors) == 0 && src.Size() < start
	return p, nil
}

func (p *part) readVersion(d *decoder) error {
	if d.take(uint64(len(magic))) != magic && d.err == nil {
		return errors.New("it is no GGUF file; download it again")
	}
	p.version = uint32(d.uint(4))
	if p.bigEndian = p.version != 0 && p.version&0xffff == 0; p.bigEndian {
		p.version = bits.ReverseBytes32(p.version)
	}
	if p.version < 1 || p.version > currentVersion {
		d.failf("GGUF version %d is unknown: ztfs reads versions 1 to %d; the file is damaged or needs a newer ztfs", p.version, currentVersion)
	}
	if d.bigEndian, d.countSize = p.bigEndian, 8; p.version == 1 {
		d.countSize = 4
	}
	return d.err
}

func (p *part) readMetadata(d *decoder, count uint64) error {
	if !d.spend(count, d.countSize+5, keyMemory, "a metadata count") {
		return d.err
	}
	seen := map[string]bool{}
	for ; count > 0; count-- {
		entry := model.Entry{Key: d.string()}
		if d.err != nil {
			return d.err
		}
		if entry.Value, entry.Type = d.value(d.valueType(), 0); d.err != nil {
			return fmt.Errorf("metadata key %.200q: %w", entry.Key, d.err)
		}
		if seen[entry.Key] {
			return fmt.Errorf("metadata key %.200q appears twice; export the model again", entry.Key)
		}
		seen[entry.Key], p.stored = true, append(p.stored, entry)
	}
	return nil
}

// readTensor adds a tensor without data, whose offset counts from the start of the data.
func (p *part) readTensor(d *decoder) error {
	name, rank := d.string(), d.uint(4)
	if rank > model.MaxRank {
		return fmt.Errorf("tensor %.200q: rank %d exceeds the limit of %d", name, rank, model.MaxRank)
	}
	shape := make([]int64, rank)
	for i := range slices.Backward(shape) {
		shape[i] = int64(min(d.count(), math.MaxInt64))
	}
	dtype, offset := dtypeOf(d.uint(4)), d.uint(8)
	if d.err != nil {
		return d.err
	}
	// A run of zeros reads as millions of tensors of one name. Other repeats are found later.
	if last := len(p.tensors) - 1; last >= 0 && p.tensors[last].Name == name {
		return fmt.Errorf("tensor %.200q appears twice; download or export the file again", name)
	}
	size, err := leastSize(dtype, shape)
	if err == nil && max(offset, uint64(size)) >= 1<<61 {
		err = fmt.Errorf("its size of %d bytes at offset %d is too large", size, offset)
	}
	if err != nil {
		return fmt.Errorf("tensor %.200q: %w; download or export the file again", name, err)
	}
	t := model.NewTensor(name, dtype, shape, mmapio.Zeros(0))
	t.Parts[0].Stored = &model.Stored{File: p.name, Offset: int64(offset), Size: size, Encoding: model.Raw}
	p.tensors = append(p.tensors, t)
	return nil
}

// leastSize is exact for a known type. All that another tells is whether it is empty.
func leastSize(dtype convert.DType, shape []int64) (int64, error) {
	if dtype.Kind() != convert.KindUnknown {
		return dtype.Size(shape)
	}
	elements, err := convert.Elements(shape)
	return min(elements, 1), err
}
