package onnx

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// largeTensor is the size from which a tensor goes to the data file. Runtimes need
// the small ones, such as shapes, while they load the graph.
const largeTensor = 16 << 10

// outline rewrites the model around the tensors of c, without reading their data.
func (p *program) outline(c *model.Container) (*model.Outline, error) {
	name := path.Base(p.Name)
	outline := &model.Outline{Program: name, DataFile: strings.TrimSuffix(name, path.Ext(name)) + ".data"}
	if outline.DataFile == name {
		outline.DataFile += ".data"
	}
	tensors, err := p.match(c, outline)
	if err != nil {
		return nil, err
	}
	r := &rewriter{wireReader: &wireReader{src: p.Source}, replacements: map[*tensorProto]mmapio.Source{}}
	var offset int64
	for number, proto := range p.bySize() {
		switch t := tensors[proto]; {
		case t == nil || mmapio.Err(t.Data()) != nil && t == proto.tensor:
		case t.Size() >= largeTensor && (proto.name != "" || proto.external):
			outline.Placed = append(outline.Placed, model.Placement{Tensor: t, Offset: offset, Number: number})
			err = r.replace(proto, t.Shape, externalData(outline.DataFile, offset, t.Size()))
			offset += t.Size()
		case proto.external || t != proto.tensor:
			err = r.replace(proto, t.Shape, lengthDelimited(tensorRaw, t.Data()))
		}
		if err != nil {
			return nil, err
		}
	}
	outline.Files = slices.DeleteFunc(slices.Clone(c.Files), func(f model.File) bool { return f.Name == name || p.dataFiles[f.Name] != nil })
	outline.Files = append(outline.Files, model.File{Name: name, Data: r.rewrite(p.root)})
	return outline, nil
}

// withoutTensors returns what the model computes: its graphs and functions, with each shown tensor emptied.
func (p *program) withoutTensors() mmapio.Source {
	r := &rewriter{wireReader: &wireReader{src: p.Source}, replacements: map[*tensorProto]mmapio.Source{}}
	for _, proto := range p.tensors {
		if proto.shown() {
			r.replacements[proto] = mmapio.Zeros(0)
		}
	}
	whole := &wireReader{src: r.rewrite(p.root)}
	var pieces []mmapio.Source
	err := whole.each(span{0, whole.src.Size()}, func(f field) error {
		if f.number == modelOpsets || schema[modelMessage][f.number] != 0 {
			pieces = append(pieces, whole.slice(span{f.tag, f.end}))
		}
		return nil
	})
	if err != nil {
		return mmapio.Broken(whole.src.Size(), err)
	}
	return mmapio.Join(pieces...)
}

// match finds each tensor of the graph in c, and lists the other tensors of c as unused.
func (p *program) match(c *model.Container, outline *model.Outline) (map[*tensorProto]*model.Tensor, error) {
	left := model.ByName(c.Tensors)
	matched := make(map[*tensorProto]*model.Tensor, len(p.tensors))
	for _, proto := range p.tensors {
		if matched[proto] = proto.tensor; proto.tensor == nil {
			continue
		}
		switch t := left[proto.tensor.Name]; {
		case t == nil && !proto.shown():
		case !proto.shown():
			return nil, fmt.Errorf("tensor %q has the name of a constant in the graph of %q; rename it", t.Name, p.Name)
		case t == nil:
			return nil, fmt.Errorf("tensor %q is gone, but the graph of %q needs it; put it back, or write a format that holds no graph",
				proto.tensor.Name, p.Name)
		case !t.Plain() || t.DType() != proto.dtype():
			return nil, fmt.Errorf("tensor %q is %s, but the graph of %q needs %s; keep its dtype, or write a format that holds no graph",
				t.Name, t.DType(), p.Name, proto.dtype())
		default:
			matched[proto] = t
			delete(left, t.Name)
		}
	}
	outline.Unused = slices.DeleteFunc(slices.Clone(c.Tensors), func(t *model.Tensor) bool { return left[t.Name] == nil })
	return matched, nil
}

// bySize is the order in which tsar's own packer numbers and places tensors. It does not count lists of numbers.
func (p *program) bySize() []*tensorProto {
	elements := func(proto *tensorProto) int64 {
		if proto.attributeField != 0 {
			return math.MaxInt64
		}
		count, _ := convert.Elements(proto.dims)
		return count
	}
	return slices.SortedStableFunc(slices.Values(p.tensors), func(a, b *tensorProto) int { return cmp.Compare(elements(a), elements(b)) })
}

// rewriter makes a model out of ranges of the old one and replacements for some of its tensors.
type rewriter struct {
	*wireReader
	replacements map[*tensorProto]mmapio.Source
}

// replace gives a tensor another shape and other data, and keeps its other fields.
func (r *rewriter) replace(proto *tensorProto, shape []int64, data mmapio.Source) error {
	var dims []byte
	for _, dim := range shape {
		dims = appendVarint(dims, tensorDims, uint64(dim))
	}
	if proto.attributeField != 0 {
		// Only a tensor can have any shape, so the attribute becomes a Constant's "value".
		tensor := mmapio.Join(mmapio.Bytes(appendVarint(dims, tensorType, proto.dataType)), data)
		head := appendVarint(appendText(nil, attributeName, "value"), attributeType, tensorAttribute)
		r.replacements[proto] = mmapio.Join(mmapio.Bytes(head), lengthDelimited(attributeTensor, tensor))
		return nil
	}
	pieces := []mmapio.Source{mmapio.Bytes(dims)}
	err := r.each(proto.span, func(f field) error {
		switch f.number {
		case tensorDims, tensorRaw, tensorExternal, tensorLocation, floatList, int32List, int64List, doubleList, uint64List:
		default:
			pieces = append(pieces, r.slice(span{f.tag, f.end}))
		}
		return nil
	})
	r.replacements[proto] = mmapio.Join(append(pieces, data)...)
	return err
}

// rewrite returns the content of a message, or nil if a message below the root is as it was.
func (r *rewriter) rewrite(b *branch) mmapio.Source {
	if b.tensor != nil {
		return r.replacements[b.tensor]
	}
	var pieces []mmapio.Source
	at := b.start
	for _, child := range b.children {
		if content := r.rewrite(child); content != nil {
			pieces, at = append(pieces, r.slice(span{at, child.tag}), lengthDelimited(child.number, content)), child.end
		}
	}
	if isRoot := b.number == 0; pieces == nil && !isRoot {
		return nil
	}
	return mmapio.Join(append(pieces, r.slice(span{at, b.end}))...)
}

func externalData(file string, offset, length int64) mmapio.Source {
	var fields []byte
	for _, entry := range [][2]string{{"location", file}, {"offset", strconv.FormatInt(offset, 10)}, {"length", strconv.FormatInt(length, 10)}} {
		fields = appendText(fields, tensorExternal, string(appendText(appendText(nil, entryKey, entry[0]), entryValue, entry[1])))
	}
	return mmapio.Bytes(appendVarint(fields, tensorLocation, locatedExternally))
}

func lengthDelimited(number protowire.Number, content mmapio.Source) mmapio.Source {
	header := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), uint64(content.Size()))
	return mmapio.Join(mmapio.Bytes(header), content)
}

func appendText(out []byte, number protowire.Number, text string) []byte {
	return protowire.AppendString(protowire.AppendTag(out, number, protowire.BytesType), text)
}

func appendVarint(out []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(out, number, protowire.VarintType), value)
}
