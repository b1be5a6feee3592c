package gguf

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

// A GGUF's data starts at the first multiple of the alignment after its header, and libggml
// allows no gap. So a header that must end at a given offset gets a key of spaces, which ztfs does not show.
const (
	paddingKey = "ztfs.padding"
	// leastPadding is the size of that key with an empty value: two lengths, a name and a type.
	leastPadding = 8 + len(paddingKey) + 4 + 8
)

func withoutPadding(m model.Metadata) model.Metadata {
	if spaces, isText := m.Get(paddingKey).(string); isText && strings.Trim(spaces, " ") == "" {
		return m.Without(paddingKey)
	}
	return m
}

// layOver lays out p as the file that takes the place of old. Unless block is 0,
// the data of its tensors stays where it is, or moves by whole blocks.
func (p *part) layOver(old *part, block int64) (out model.Output, err error) {
	out.Name = p.name
	if block > 0 && len(old.tensors)+len(p.tensors) > 0 {
		out.Shift, err = p.fitHeader(old, block)
	}
	if err == nil {
		out.Data, err = p.lay()
	}
	return out, err
}

// fitHeader adds the padding that p needs, and returns how far the data must move.
func (p *part) fitHeader(old *part, block int64) (shift int64, _ error) {
	alignment := old.alignment
	if old.src == nil {
		return 0, errors.New("it is several files joined end to end")
	} else if now, _ := alignmentOf(p.stored); now != alignment {
		return 0, fmt.Errorf("another %s moves every tensor", alignmentKey)
	}
	start, err := formatkit.DataStart(old.tensors, p.tensors, alignment)
	if err != nil {
		return 0, err
	}
	header := p.encodeKeys()
	for _, t := range p.tensors {
		header = appendTensor(header, t, 0)
	}
	size := int64(len(header))
	for ; size+padding(size, alignment) != start+shift; shift += block {
		if spaces := start + shift - size - int64(leastPadding); spaces >= 0 && (start+shift)%alignment == 0 {
			if _, taken := p.stored.Find(paddingKey); taken || spaces > model.MaxIndexBytes {
				return 0, fmt.Errorf("the header cannot be padded with a key %s of %d bytes", paddingKey, spaces)
			}
			p.stored = append(slices.Clip(p.stored), model.Entry{Key: paddingKey, Value: strings.Repeat(" ", int(spaces)), Type: "string"})
			break
		}
	}
	return shift, nil
}
