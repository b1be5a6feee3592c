package mtx

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"ztfs/formats/model"
)

// The metadata keys that the format holds itself.
const (
	fieldKey    = "field"
	symmetryKey = "symmetry"
	commentsKey = "comments"
)

const (
	// carrierPrefix starts the comments that, joined, hold all other metadata as JSON.
	carrierPrefix = "ztfs.metadata "
	// carrierLength keeps those lines within the format's 1024 characters.
	carrierLength = 960
)

var capacity = model.Capacity{Hold: model.HoldJSON, Compare: func(a, b string) int {
	rank := func(key string) int { return slices.Index([]string{commentsKey, symmetryKey, fieldKey}, key) }
	return cmp.Or(rank(b)-rank(a), cmp.Compare(a, b))
}}

func (p *preamble) metadata() model.Metadata {
	var comments, carrier strings.Builder
	for line := range strings.Lines(string(p.comments)) {
		if piece, ok := strings.CutPrefix(line, carrierPrefix); ok {
			carrier.WriteString(strings.TrimSuffix(piece, "\n"))
		} else {
			comments.WriteString(line)
		}
	}
	carried, _ := model.ParseObject([]byte(carrier.String()))
	text := comments.String()
	if carried == nil {
		text = string(p.comments)
	}
	m := model.Metadata{{Key: fieldKey, Value: string(p.field)}, {Key: symmetryKey, Value: string(p.symmetry)}}
	if text != "" {
		m = append(m, model.Entry{Key: commentsKey, Value: strings.TrimSuffix(text, "\n")})
		carried = carried.Without(commentsKey)
	}
	return model.DecodeMetadata(append(m, carried.Without(fieldKey, symmetryKey)...))
}

// adopt takes the field and the symmetry from m, where it has them.
func (h *header) adopt(m model.Metadata) {
	if e, ok := m.Find(fieldKey); ok {
		h.field = field(strings.ToLower(fmt.Sprint(e.Value)))
	}
	if e, ok := m.Find(symmetryKey); ok {
		h.symmetry = symmetry(strings.ToLower(fmt.Sprint(e.Value)))
	}
}

// commentLines returns the lines that hold m, but for its field and symmetry.
func commentLines(m model.Metadata) (out []byte) {
	rest := model.EncodeMetadata(m, capacity).Without(fieldKey, symmetryKey)
	if comments, ok := rest.Get(commentsKey).(string); ok {
		lines := strings.Split(comments, "\n")
		if !slices.ContainsFunc(lines, needsCarrier) {
			out, rest = fmt.Appendf(out, "%%%s\n", strings.Join(lines, "\n%")), rest.Without(commentsKey)
		}
	}
	if len(rest) == 0 {
		return out
	}
	for text := model.AppendJSON(nil, rest); len(text) > 0; {
		n := min(len(text), carrierLength)
		for n < len(text) && !utf8.RuneStart(text[n]) {
			n--
		}
		out, text = fmt.Appendf(out, "%%%s%s\n", carrierPrefix, text[:n]), text[n:]
	}
	return out
}

// needsCarrier reports whether a line would not read back as the comment that it is.
func needsCarrier(line string) bool {
	return strings.Contains(line, "\r") || strings.HasPrefix(line, carrierPrefix) || len(line) >= blockSize-2
}
