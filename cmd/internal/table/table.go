// Package table lays out rows of text in columns that fit a terminal.
package table

import (
	"bufio"
	"io"
	"slices"
	"strings"

	"github.com/rivo/uniseg"

	"ztfs/internal/printable"
)

// Style is the parameter of an ANSI colour sequence.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Red    Style = "31"
	Yellow Style = "33"
)

// Screen is where text goes. Nothing that is written through it can act on a terminal.
type Screen struct {
	Out io.Writer
	// Width is 0 if lines may have any length.
	Width  int
	Colour bool
}

// Column describes a column of a [Table].
type Column struct {
	Title string
	Right bool
	// Least, if set, lets the cells be cut to this width. They are cut as names, or with CutEnd at their end.
	Least  int
	CutEnd bool
	// Spare, if set, lets the column go when cutting is not enough, the highest first.
	Spare int
}

// Table is rows under the titles of their columns, if those have any.
type Table struct {
	Columns []Column
	rows    []row
}

type row struct {
	style Style
	cells []string
}

// Add appends a row that has a cell for each column.
func (t *Table) Add(style Style, cells ...string) {
	for i, cell := range cells {
		cells[i] = inert(cell)
	}
	t.rows = append(t.rows, row{style, cells})
}

// inert escapes whatever would move the cursor.
func inert(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var escaped strings.Builder
	_, _ = io.WriteString(printable.Writer(&escaped), text)
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(escaped.String())
}

const (
	gap = "  "
	// widestColumn keeps one very long cell from padding all others to match.
	widestColumn = 200
)

// widths returns 0 for a column that is left out, as an empty one is.
func (t *Table) widths(room int) []int {
	widths := make([]int, len(t.Columns))
	for i, column := range t.Columns {
		for _, r := range t.rows {
			if width := uniseg.StringWidth(r.cells[i]); width > 0 {
				widths[i] = max(widths[i], min(width, widestColumn), len(column.Title))
			}
		}
	}
	if room == 0 {
		return widths
	}
	for {
		excess, spare := -room-len(gap), -1
		for i, column := range t.Columns {
			if widths[i] > 0 {
				excess += widths[i] + len(gap)
				if column.Spare > 0 && (spare < 0 || column.Spare > t.Columns[spare].Spare) {
					spare = i
				}
			}
		}
		cut := slices.Clone(widths)
		for i, column := range slices.Backward(t.Columns) {
			if column.Least > 0 {
				taken := max(min(excess, cut[i]-column.Least), 0)
				cut[i], excess = cut[i]-taken, excess-taken
			}
		}
		if excess <= 0 || spare < 0 {
			return cut
		}
		widths[spare] = 0
	}
}

// Print writes t.
func (s Screen) Print(t *Table) error {
	widths, rows := t.widths(s.Width), t.rows
	if t.Columns[0].Title != "" && len(rows) > 0 {
		titles := row{style: Bold}
		for _, column := range t.Columns {
			titles.cells = append(titles.cells, column.Title)
		}
		rows = append([]row{titles}, rows...)
	}
	out := bufio.NewWriter(s.Out)
	for _, r := range rows {
		var cells []string
		for i, cell := range r.cells {
			if widths[i] > 0 {
				cells = append(cells, s.place(cell, t.Columns[i], widths[i]))
			}
		}
		line := strings.TrimRight(strings.Join(cells, gap), " ")
		if s.Width > 0 {
			line = CutEnd(line, s.Width)
		}
		_, _ = out.WriteString(s.paint(r.style, line) + "\n") // Flush reports an error.
	}
	return out.Flush()
}

func (s Screen) place(cell string, column Column, width int) string {
	switch {
	case s.Width == 0:
	case column.CutEnd:
		cell = CutEnd(cell, width)
	default:
		cell = cutName(cell, width)
	}
	padding := strings.Repeat(" ", max(width-uniseg.StringWidth(cell), 0))
	if column.Right {
		return padding + cell
	}
	return cell + padding
}

// Line writes text whole. A terminal wraps it if it must.
func (s Screen) Line(style Style, text string) error {
	_, err := io.WriteString(s.Out, s.paint(style, inert(text))+"\n")
	return err
}

func (s Screen) paint(style Style, text string) string {
	if !s.Colour || style == Plain {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}
