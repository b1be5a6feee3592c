package inspect

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
)

// Group is the tensors of one shape whose names differ only in their numbers.
type Group struct {
	// Name has the numbers folded: blk.[0-31].attn_q.weight.
	Name   string   `json:"name"`
	Shape  []int64  `json:"shape"`
	DTypes []string `json:"dtypes"`
	Totals

	// Each name is texts[0], a number, texts[1], and so on.
	texts   []string
	numbers []map[int]bool
}

// fold returns the groups in the order of their first tensors.
func fold(tensors []*model.Tensor) []*Group {
	groups, byKey := []*Group{}, map[string]*Group{}
	for _, t := range tensors {
		texts, numbers := splitNumbers(t.Name)
		key := fmt.Sprintf("%q%d", texts, t.Shape)
		g := byKey[key]
		if g == nil {
			g = &Group{Shape: append([]int64{}, t.Shape...), texts: texts}
			for range numbers {
				g.numbers = append(g.numbers, map[int]bool{})
			}
			groups, byKey[key] = append(groups, g), g
		}
		for i, n := range numbers {
			g.numbers[i][n] = true
		}
		if dtype := TypeName(t); !slices.Contains(g.DTypes, dtype) {
			g.DTypes = append(g.DTypes, dtype)
		}
		g.add(t)
	}
	for _, g := range groups {
		g.Name = g.texts[0]
		for i, numbers := range g.numbers {
			g.Name += formatRanges(slices.Sorted(maps.Keys(numbers))) + g.texts[i+1]
		}
	}
	return groups
}

// TypeName returns a tensor's dtype, after its layout if it has one.
func TypeName(t *model.Tensor) string {
	if t.Plain() {
		return string(t.DType())
	}
	return t.Layout + ":" + string(t.DType())
}

// splitNumbers takes out the numbers that stand alone, as in h.11 or layer_3, but not in fc1.
func splitNumbers(name string) (texts []string, numbers []int) {
	textStart := 0
	for start := 0; start < len(name); {
		word := name[start:]
		if end := strings.IndexAny(word, "./_"); end >= 0 {
			word = word[:end]
		}
		if word != "" && strings.Trim(word, "0123456789") == "" {
			if n, _ := strconv.Atoi(word); strconv.Itoa(n) == word {
				texts, numbers, textStart = append(texts, name[textStart:start]), append(numbers, n), start+len(word)
			}
		}
		start += len(word) + 1
	}
	return append(texts, name[textStart:]), numbers
}

// formatRanges writes rising numbers as [0-3,8], and leaves out the middle of a long list.
func formatRanges(numbers []int) string {
	if len(numbers) == 1 {
		return strconv.Itoa(numbers[0])
	}
	var ranges []string
	for first, last := 0, 0; first < len(numbers); first = last + 1 {
		for last = first; last+1 < len(numbers) && numbers[last+1] == numbers[last]+1; {
			last++
		}
		text := strconv.Itoa(numbers[first])
		if last > first {
			text += "-" + strconv.Itoa(numbers[last])
		}
		ranges = append(ranges, text)
	}
	if len(ranges) > 4 {
		ranges = []string{ranges[0], ranges[1], "...", ranges[len(ranges)-1]}
	}
	return "[" + strings.Join(ranges, ",") + "]"
}

// Totals counts some tensors, their elements, and their decoded bytes.
type Totals struct {
	Tensors    int   `json:"tensors"`
	Parameters int64 `json:"parameters"`
	Bytes      int64 `json:"bytes"`
}

// add counts, of a sparse tensor, only the values that are stored.
func (totals *Totals) add(t *model.Tensor) {
	elements := t.Elements()
	if t.Sparse() {
		elements = storedValues(t).Elements()
	}
	totals.Tensors, totals.Parameters, totals.Bytes = totals.Tensors+1, totals.Parameters+elements, totals.Bytes+t.Size()
}

// BitsPerWeight returns 0 if there are no parameters.
func (totals Totals) BitsPerWeight() float64 {
	if totals.Parameters == 0 {
		return 0
	}
	return 8 * float64(totals.Bytes) / float64(totals.Parameters)
}
