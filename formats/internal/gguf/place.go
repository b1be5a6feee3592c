package gguf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// firstReusedID is the lowest type id that forks of llama.cpp have given to types of their own.
const firstReusedID = 34

func storedOf(t *model.Tensor) *model.Stored { return t.Parts[0].Stored }

// filled returns the tensors that have bytes, in the order of the file.
func (p *part) filled() []*model.Tensor {
	filled := slices.DeleteFunc(slices.Clone(p.tensors), func(t *model.Tensor) bool { return storedOf(t).Size == 0 })
	slices.SortStableFunc(filled, func(a, b *model.Tensor) int { return cmp.Compare(storedOf(a).Offset, storedOf(b).Offset) })
	return filled
}

// padded rounds a place in the file up to the part's alignment.
func (p *part) padded(offset int64) int64 { return offset + padding(offset-p.base, p.alignment) }

// end returns where the part's last tensor ends, or else its header, before padding.
func (p *part) end() int64 {
	end := p.headerEnd
	for _, t := range p.tensors {
		if stored := storedOf(t); stored.Size > 0 {
			end = max(end, stored.Offset+stored.Size)
		}
	}
	return end
}

// findForkTypes makes unknown the types whose tensors do not have the size that ggml's type of
// that id would: decoding them would give noise. It returns a notice for each.
func findForkTypes(parts []*part) (notices []string) {
	misfits := map[uint32]bool{}
	for _, p := range parts {
		filled := p.filled()
		for i := 1; i < len(filled); i++ {
			t, next := filled[i-1], storedOf(filled[i]).Offset
			end := storedOf(t).Offset + storedOf(t).Size
			if t.DType().Kind() == convert.KindUnknown || end <= next && next <= p.padded(end) {
				continue
			}
			id, _ := idOf(t.DType())
			if id < firstReusedID {
				return nil // The file is loosely packed or damaged, so its offsets tell nothing.
			}
			misfits[id] = true
		}
	}
	for _, id := range slices.Sorted(maps.Keys(misfits)) {
		unknown := convert.Unknown(strconv.Itoa(int(id)))
		for _, p := range parts {
			for _, t := range p.tensors {
				if t.DType() == dtypes[id] {
					t.Parts[0].DType, storedOf(t).Size = unknown, min(storedOf(t).Size, 1)
				}
			}
		}
		notices = append(notices, fmt.Sprintf("its tensors of type %d do not have the size of ggml's %s, so they are of a fork's own type "+
			"and show as %s; only that fork of llama.cpp can decode them", id, dtypes[id], unknown))
	}
	return notices
}

// place gives the tensors their data, and returns the bytes that belong to none. Sizes
// are not stored, so a tensor of an unknown type gets all bytes up to the next.
func (p *part) place() (leftOut []model.Omission, _ error) {
	filled, limit := p.filled(), p.src.Size()
	for i, t := range slices.Backward(filled) {
		stored := storedOf(t)
		switch end := stored.Offset + stored.Size; {
		case end > p.src.Size():
			return nil, cutOff(t, end, p.src.Size())
		case end > limit:
			return nil, fmt.Errorf("tensor %q overlaps %q at offset %d; export the model again", filled[i+1].Name, t.Name, limit)
		case t.DType().Kind() == convert.KindUnknown:
			stored.Size = limit - stored.Offset
		}
		limit = stored.Offset
		if t.Parts[0].Data = mmapio.Slice(p.src, stored.Offset, stored.Size); p.bigEndian {
			t.Parts[0].Data, stored.Encoding = formatkit.FromBigEndian(t.DType(), t.Data()), "big-endian"
		}
	}
	return slices.Concat(p.gaps(filled), p.trailing()), nil
}

func cutOff(t *model.Tensor, need, have int64) error {
	err := formatkit.CutOff(fmt.Sprintf("tensor %q", t.Name), need, have)
	if id, _ := idOf(t.DType()); id >= firstReusedID && t.DType().Kind() != convert.KindUnknown {
		return fmt.Errorf("%w (if it is whole, its type %d is not ggml's %s, but that of a fork of llama.cpp)", err, id, t.DType())
	}
	return err
}

func (p *part) gaps(filled []*model.Tensor) []model.Omission {
	var gaps []mmapio.Source
	end := p.headerEnd
	for _, t := range filled {
		stored := storedOf(t)
		if start := p.padded(end); start < stored.Offset {
			gaps = append(gaps, mmapio.Slice(p.src, start, stored.Offset-start))
		}
		end = stored.Offset + stored.Size
	}
	if gaps == nil {
		return nil
	}
	data := mmapio.Join(gaps...)
	return []model.Omission{{Name: "bytes between tensors", Size: data.Size(), Reason: "they belong to no tensor", File: p.name, Data: data}}
}

func (p *part) trailing() []model.Omission {
	end, reason := p.end(), "they follow the last tensor"
	if next, joined := p.next(); joined {
		end, reason = next, fmt.Sprintf("they are another GGUF file, joined end to end with this one; `tail -c +%d` gives it", next+1)
	} else if p.padded(end) <= p.src.Size() {
		end = p.padded(end)
	}
	return formatkit.Trailing(p.name, p.src, end, reason)
}

// next returns where another GGUF file follows the part, as after cat.
func (p *part) next() (offset int64, found bool) {
	offset = p.padded(p.end())
	if len(p.tensors) == 0 && p.startsFile(p.headerEnd) {
		return p.headerEnd, true // A part without tensors need not be padded.
	}
	return offset, p.startsFile(offset)
}

func (p *part) startsFile(offset int64) bool {
	var head [len(magic)]byte
	return offset+int64(len(head)) <= p.src.Size() && mmapio.ReadFull(p.src, head[:], offset) == nil && string(head[:]) == magic
}
