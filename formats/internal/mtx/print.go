package mtx

import (
	"fmt"
	"math"
	"strconv"
)

// integerWidths has the most characters in an integer of so many bytes.
var integerWidths = map[int]int{1: 4, 2: 6, 4: 11, 8: 20}

// lineWidth returns the length of every line of an array. They are padded to
// it, so that the size of the file is known without reading the tensor.
func (m *matrix) lineWidth() int {
	width := floatWidth
	if m.natural.integral() {
		width = integerWidths[m.values.DType.Block().Bytes]
	}
	return (width + 1) * m.field.words()
}

// stores reports whether e has a line.
func (m *matrix) stores(e entry) bool {
	return e.row >= m.firstRow(e.col) || e.row == e.col && m.anyDiagonal
}

// print makes the text of a batch.
func (m *matrix) print(b *batch, _ int64) error {
	text, width := b.text[:0], m.lineWidth()
	for _, e := range b.entries {
		if !m.stores(e) {
			continue
		}
		if !m.fits(e.value) {
			return fmt.Errorf("the metadata says that its field is %s, but the element at [%d, %d] is %s; change or remove the key %q",
				m.field, e.row, e.col, m.appendValue(nil, e.value, m.natural), fieldKey)
		}
		if m.coordinate {
			text = strconv.AppendInt(append(strconv.AppendInt(text, e.row+1, 10), ' '), e.col+1, 10)
			if m.field != patternField {
				text = m.appendValue(append(text, ' '), e.value, m.field)
			}
		} else {
			var room [2 * (floatWidth + 1)]byte
			value := m.appendValue(room[:0], e.value, m.field)
			for range width - 1 - len(value) {
				text = append(text, ' ')
			}
			text = append(text, value...)
		}
		text = append(text, '\n')
	}
	b.text = text
	return nil
}

// alwaysFits reports whether the field holds every value of the tensor's dtype.
func (m *matrix) alwaysFits() bool {
	return m.field == m.natural || m.field == complexField || m.field == realField && m.natural.integral()
}

func (m *matrix) fits(v number) bool {
	switch {
	case m.alwaysFits():
		return true
	case v.im != 0:
		return false
	case m.field == realField:
		return true
	case m.field == patternField:
		return v.re == 1 || v.whole == 1
	case m.natural.integral():
		return v.whole >= 0 // One of the two is signed, and the other is not.
	case m.field == unsignedField:
		return v.re == math.Trunc(v.re) && v.re >= 0 && v.re < 1<<64
	}
	return v.re == math.Trunc(v.re) && v.re >= -1<<63 && v.re < 1<<63
}

func (m *matrix) appendValue(out []byte, v number, as field) []byte {
	switch {
	case m.natural == unsignedField:
		out = strconv.AppendUint(out, uint64(v.whole), 10)
	case m.natural == integerField:
		out = strconv.AppendInt(out, v.whole, 10)
	case as.integral():
		out = strconv.AppendFloat(out, v.re+0, 'f', 0, 64) // Adding 0 turns -0 into 0.
	default:
		out = appendFloat(out, v.re)
	}
	if as == complexField {
		out = appendFloat(append(out, ' '), v.im)
	}
	return out
}
