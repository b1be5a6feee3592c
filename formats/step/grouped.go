package step

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

var le = binary.LittleEndian

// grouped is a tensor in ztensor's mx or quant_group layout. Element i is
// (data[i] - zeros[i/group]) * scales[i/group].
type grouped struct {
	tensor              *model.Tensor
	elements, group     int64
	data, scales, zeros numbers
	impliedZero         float64 // applies when zeros has no part
}

// layoutKeys are the attributes that describe the parts, and so mean nothing without them.
var layoutKeys = []string{"axis", "bits", "block_size", "group_size", "packing", "scale_form", "zero_point"}

// parseGrouped reports false for any other layout, and where the specification
// leaves the values open: groups along another axis than the last, and signed codes.
func parseGrouped(t *model.Tensor) (*grouped, bool) {
	last := len(t.Shape) - 1
	if t.Layout != model.MX && t.Layout != model.QuantGroup || last < 0 {
		return nil, false
	}
	if axis := t.Attributes.Get("axis"); axis != nil && axis != int64(last) {
		return nil, false
	}
	g := &grouped{tensor: t, data: numbers{part: t.Part("data")}, scales: numbers{part: t.Part("scales")}}
	if g.data.part == nil || g.scales.part == nil || g.scales.part.DType.Kind() != convert.KindFloat {
		return nil, false
	}
	parse := g.parseQuantGroup
	if t.Layout == model.MX {
		parse = g.parseMX
	}
	if !parse() || g.group <= 0 || t.Shape[last]%g.group != 0 {
		return nil, false
	}
	size, err := convert.Float32.Size(t.Shape)
	g.elements = size / 4
	groups := g.elements / g.group
	return g, err == nil && g.data.has(g.elements) && g.scales.has(groups) && (g.zeros.part == nil || g.zeros.has(groups))
}

func (g *grouped) parseMX() bool {
	g.group, _ = g.tensor.Attributes.Get("block_size").(int64)
	return len(g.tensor.Parts) == 2 && g.data.part.DType.Kind() == convert.KindFloat
}

func (g *grouped) parseQuantGroup() bool {
	attributes := g.tensor.Attributes
	packing, _ := attributes.Get("packing").(model.Metadata)
	zero, _ := attributes.Get("zero_point").(model.Metadata)
	order := packing.Get("order")
	g.data.bits, _ = attributes.Get("bits").(int64)
	g.data.highFirst = order == "msb_first"
	if g.group, _ = attributes.Get("group_size").(int64); attributes.Get("group_size") == int64(0) {
		g.group = g.tensor.Shape[len(g.tensor.Shape)-1]
	}
	if g.data.part.DType.Kind() != convert.KindUint || !slices.Contains([]int64{2, 4, 8}, g.data.bits) ||
		order != "lsb_first" && order != "msb_first" {
		return false
	}
	switch zero.Get("form") {
	case "none":
		return len(g.tensor.Parts) == 2
	case "implied":
		value, ok := zero.Get("value").(int64)
		g.impliedZero = float64(value)
		return ok && len(g.tensor.Parts) == 2
	case "tensor":
		return len(g.tensor.Parts) == 3 && g.parseZeros(zero.Get("packing"))
	}
	return false
}

func (g *grouped) parseZeros(packing any) bool {
	part := g.tensor.Part("zeros")
	if part == nil {
		return false
	}
	if packing == "same_as_data" {
		g.zeros = numbers{part, g.data.bits, g.data.highFirst}
		return part.DType.Block() == g.data.part.DType.Block()
	}
	g.zeros = numbers{part: part}
	return packing == "plain" && part.DType.Kind() != convert.KindComplex
}

// blocks returns, for each part, the run of the tensor's elements that fills whole bytes of it.
func (g *grouped) blocks() []block {
	blocks := make([]block, len(g.tensor.Parts))
	for i, part := range g.tensor.Parts {
		switch part.Role {
		case "data":
			blocks[i] = g.data.block()
			continue
		case "scales":
			blocks[i] = g.scales.block()
		default:
			blocks[i] = g.zeros.block()
		}
		blocks[i].elements *= g.group
	}
	return blocks
}

// dequantize returns the values as a plain float32 tensor.
func (g *grouped) dequantize() *model.Tensor {
	t := g.tensor
	plain := model.NewTensor(t.Name, convert.Float32, t.Shape, compute.Units(4*g.elements, 4, g.fill, t.Parts...))
	plain.Attributes = t.Attributes.Without(layoutKeys...)
	return plain
}

const (
	groupedBatch = 8 << 10
	// blockSlack is the room for the rest of the blocks in which a batch starts and ends.
	blockSlack = 2 * 256
)

type groupedScratch struct {
	raw                 [8 * (groupedBatch + blockSlack)]byte
	data, scales, zeros [groupedBatch + blockSlack]float64
}

var groupedScratches = sync.Pool{New: func() any { return new(groupedScratch) }}

func (g *grouped) fill(dst []byte, first int64) error {
	s := groupedScratches.Get().(*groupedScratch)
	defer groupedScratches.Put(s)
	for len(dst) > 0 {
		n := min(int64(len(dst)/4), groupedBatch)
		if err := g.fillBatch(dst, first, first+n, s); err != nil {
			return err
		}
		dst, first = dst[4*n:], first+n
	}
	return nil
}

func (g *grouped) fillBatch(dst []byte, first, end int64, s *groupedScratch) error {
	firstGroup, endGroup := first/g.group, (end-1)/g.group+1
	data, err := g.data.load(s.data[:], s.raw[:], first, end)
	if err != nil {
		return err
	}
	scales, err := g.scales.load(s.scales[:], s.raw[:], firstGroup, endGroup)
	if err != nil {
		return err
	}
	var zeros []float64
	if g.zeros.part != nil {
		if zeros, err = g.zeros.load(s.zeros[:], s.raw[:], firstGroup, endGroup); err != nil {
			return err
		}
	}
	for i, scale := range scales {
		zero := g.impliedZero
		if zeros != nil {
			zero = zeros[i]
		}
		n := min(g.group-first%g.group, end-first)
		for j, value := range data[:n] {
			le.PutUint32(dst[4*j:], math.Float32bits(float32(value-zero)*float32(scale)))
		}
		dst, data, first = dst[4*n:], data[n:], first+n
	}
	return nil
}

// numbers is a part whose elements are numbers, or words of packed codes.
type numbers struct {
	part      *model.Part
	bits      int64 // of a code; 0 if the part is not packed
	highFirst bool  // the first code is in the high bits of its word
}

func (n numbers) block() block {
	b := blockOf(n.part.DType)
	if n.bits > 0 {
		b.elements = 8 * b.bytes / n.bits
	}
	return b
}

// has reports whether the part is exactly count numbers that can be decoded.
func (n numbers) has(count int64) bool {
	if !convert.Widen(n.part.DType, nil, nil) {
		return false
	}
	b, size := n.block(), n.part.Data.Size()
	return size%b.bytes == 0 && size/b.bytes == (count+b.elements-1)/b.elements
}

// load decodes the numbers from first to end, and returns them as a part of dst.
func (n numbers) load(dst []float64, raw []byte, first, end int64) ([]float64, error) {
	b := n.block()
	raw = raw[:((end-1)/b.elements+1-first/b.elements)*b.bytes]
	if err := mmapio.ReadFull(n.part.Data, raw, first/b.elements*b.bytes); err != nil {
		return nil, err
	}
	if n.bits == 0 {
		convert.Widen(n.part.DType, dst, raw)
	} else {
		n.unpack(dst, raw)
	}
	return dst[first%b.elements:][:end-first], nil
}

// unpack works byte by byte, which it can since no code crosses one. It reorders words in place.
func (n numbers) unpack(dst []float64, words []byte) {
	shift, step := int64(0), n.bits
	if n.highFirst {
		convert.SwapBytes(n.part.DType, words)
		shift, step = 8-n.bits, -n.bits
	}
	perByte, mask := int(8/n.bits), uint(1)<<n.bits-1
	for code := range perByte {
		for i, packed := range words {
			dst[i*perByte+code] = float64(int(uint(packed) >> (shift & 7) & mask))
		}
		shift += step
	}
}
