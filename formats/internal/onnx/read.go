package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// program is an opened model.
type program struct {
	model.Input
	root *branch
	// tensors are the initializers, outermost first, then the constants, and then those that are not shown.
	tensors   []*tensorProto
	dataFiles map[string]mmapio.Source
}

func read(in model.Input) (*model.Container, error) {
	w := &walker{wireReader: &wireReader{src: in.Source}}
	root, err := w.walkModel()
	if err != nil {
		return nil, err
	}
	p := &program{Input: in, root: root, tensors: w.tensors, dataFiles: map[string]mmapio.Source{}}
	c := &model.Container{Origin: model.Origin{
		Format: formatName, LeftOut: w.leftOut, Outline: p.outline, Program: p.withoutTensors,
	}}
	if c.Metadata, err = readMetadata(w.wireReader, root.span); err != nil {
		return nil, err
	}
	slices.SortStableFunc(p.tensors, func(a, b *tensorProto) int { return cmp.Compare(a.rank(), b.rank()) })
	names := newNamer(p.tensors)
	for _, proto := range p.tensors {
		if proto.dataType == stringType {
			c.Origin.LeftOut = append(c.Origin.LeftOut, omission(proto, w.slice(proto.span), "it holds strings"))
			continue
		}
		part, err := p.part(proto)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", proto.graphName(), err)
		}
		proto.tensor = &model.Tensor{Name: names.unique(proto.graphName()), Shape: proto.dims, Parts: []model.Part{part}}
		if proto.shown() {
			c.Tensors = append(c.Tensors, proto.tensor)
		} else if proto.sparse {
			c.Origin.LeftOut = append(c.Origin.LeftOut, omission(proto, part.Data, "it is part of a sparse tensor"))
		}
	}
	c.Origin.LeftOut = append(c.Origin.LeftOut, p.trailingData()...)
	return c, nil
}

func omission(proto *tensorProto, data mmapio.Source, reason string) model.Omission {
	return model.Omission{Name: cmp.Or(proto.graphName(), "a tensor without a name"), Size: data.Size(), Reason: reason, Data: data}
}

// trailingData returns what follows the last tensor of each data file. Saving a model twice appends to it.
func (p *program) trailingData() (leftOut []model.Omission) {
	ends := map[string]int64{}
	for _, proto := range p.tensors {
		if proto.external && proto.tensor != nil {
			stored := proto.tensor.Parts[0].Stored
			ends[stored.File] = max(ends[stored.File], stored.Offset+stored.Size)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(ends)) {
		leftOut = append(leftOut, formatkit.Trailing(name, p.dataFiles[name], ends[name], fmt.Sprintf("they follow the last tensor in %q", name))...)
	}
	return leftOut
}

func (p *tensorProto) rank() int {
	switch {
	case p.initializer:
		return p.depth
	case p.shown():
		return model.MaxNesting + 1 + p.depth
	}
	return 2*model.MaxNesting + 2
}

// readMetadata returns the model's metadata_props. Of a repeated key, the last value counts.
func readMetadata(r *wireReader, message span) (metadata model.Metadata, err error) {
	positions := map[string]int{}
	err = r.each(message, func(f field) error {
		if f.number != modelMetadata {
			return nil
		}
		key, value, err := r.entry(f.span)
		if _, seen := positions[key]; !seen {
			positions[key], metadata = len(metadata), append(metadata, model.Entry{Key: key})
		}
		metadata[positions[key]].Value = value
		return err
	})
	return metadata, err
}

func (p *program) part(proto *tensorProto) (model.Part, error) {
	size, err := proto.byteSize()
	if err != nil {
		return model.Part{}, err
	}
	if !proto.external {
		return proto.inlinePart(p.Input, size)
	}
	file, err := p.dataFile(proto.location)
	if err != nil {
		return model.Part{}, err
	}
	return proto.externalPart(file, size)
}

func (p *program) dataFile(name string) (mmapio.Source, error) {
	if file := p.dataFiles[name]; file != nil {
		return file, nil
	}
	if !model.ValidFileName(name) {
		return nil, fmt.Errorf("its external data %q is not a path within the model's folder; export the model again", name)
	}
	file, err := p.Folder.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("its external data %q is missing; put that file beside the model", name)
	}
	p.dataFiles[name] = file
	return file, err
}

// namer tells apart the tensors of one name that subgraphs may have: w, w#2, w#3.
type namer struct {
	taken map[string]bool
	uses  map[string]int
}

func newNamer(tensors []*tensorProto) namer {
	n := namer{map[string]bool{}, map[string]int{}}
	for _, proto := range tensors {
		n.taken[proto.graphName()] = true
	}
	return n
}

func (n namer) unique(name string) string {
	if n.uses[name]++; n.uses[name] == 1 {
		return name
	}
	for ; ; n.uses[name]++ {
		if numbered := fmt.Sprintf("%s#%d", name, n.uses[name]); !n.taken[numbered] {
			return numbered
		}
	}
}
