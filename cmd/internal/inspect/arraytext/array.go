// Package arraytext writes a tensor's values as NumPy 2 prints an array.
package arraytext

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	// NumPy's defaults: of an array with more than threshold elements, it shows edge of them at each end of an axis.
	threshold, edge = 1000, 3
	// DefaultWidth is NumPy's width of a line.
	DefaultWidth = 75
	// maxShown bounds the elements that are held to find a width that suits them all.
	maxShown = 1 << 20
)

// Format returns the text of a plain tensor whose elements are whole bytes. It reads only those that it shows, which is every one if all is set.
func Format(t *model.Tensor, width int, all bool) (string, error) {
	elements := t.Elements()
	if elements == 0 {
		return "[]", nil
	}
	a := &array{tensor: t, summarized: !all && elements > threshold}
	shown := int64(1)
	for _, length := range t.Shape {
		shown *= a.shown(length)
	}
	if shown > maxShown {
		return "", fmt.Errorf("%d values are more than the %d that can be shown; take fewer with SPEC", shown, maxShown)
	}
	raw, err := a.read(nil, 0, t.Shape)
	if err != nil {
		return "", err
	}
	if len(t.Shape) == 0 {
		return scalarWord(t.DType(), raw), nil
	}
	a.words = words(t.DType(), raw)
	a.write(0, width)
	return a.text.String(), nil
}

type array struct {
	tensor     *model.Tensor
	summarized bool
	words      []string // of the elements that are yet to be written
	text       strings.Builder
}

// shown returns how many places of an axis are shown.
func (a *array) shown(length int64) int64 {
	if a.summarized {
		return min(length, 2*edge)
	}
	return length
}

// read appends the shown elements of the subarray of the given shape that starts at the element numbered first.
func (a *array) read(raw []byte, first int64, shape []int64) (_ []byte, err error) {
	if !slices.ContainsFunc(shape, func(length int64) bool { return a.shown(length) < length }) {
		count, _ := convert.Elements(shape)
		size := int64(a.tensor.DType().Block().Bytes)
		run, err := mmapio.ReadAll(mmapio.Slice(a.tensor.Data(), first*size, count*size))
		return append(raw, run...), err
	}
	stride, _ := convert.Elements(shape[1:])
	for i := int64(0); i < shape[0] && err == nil; i++ {
		if i == edge {
			i += shape[0] - a.shown(shape[0])
		}
		raw, err = a.read(raw, first+i*stride, shape[1:])
	}
	return raw, err
}

// write adds the next subarray that starts at axis. Each axis takes a column on either side for its brackets.
func (a *array) write(axis, width int) {
	shape := a.tensor.Shape
	indent, shown := strings.Repeat(" ", axis+1), int(a.shown(shape[axis]))
	cut := int64(shown) < shape[axis]
	a.text.WriteByte('[')
	if inner := len(shape) - axis - 1; inner > 0 {
		separator := strings.Repeat("\n", inner) + indent
		for i := range shown {
			if i > 0 {
				a.text.WriteString(separator)
			}
			if cut && i == edge {
				a.text.WriteString("..." + separator)
			}
			a.write(axis+1, width-1)
		}
	} else {
		row := slices.Clone(a.words[:shown])
		if a.words = a.words[shown:]; cut {
			row = slices.Insert(row, edge, "...")
		}
		a.writeRow(row, indent, width-1)
	}
	a.text.WriteByte(']')
}

func (a *array) writeRow(row []string, indent string, width int) {
	line := row[0]
	for _, word := range row[1:] {
		if len(indent)+len(line)+1+len(word) > width {
			a.text.WriteString(strings.TrimRight(line, " ") + "\n" + indent)
			line = word
		} else {
			line += " " + word
		}
	}
	a.text.WriteString(line)
}
