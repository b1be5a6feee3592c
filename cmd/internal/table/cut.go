package table

import (
	"regexp"
	"strings"

	"github.com/rivo/uniseg"
)

var (
	// numberedPrefix reaches to the last number of a name, or range of numbers, that stands between dots.
	numberedPrefix = regexp.MustCompile(`^.*\.(\d+|\[[-\d,.]+\])\.`)
	longWord       = regexp.MustCompile(`[A-Za-z][A-Za-z_]+\.`)
)

// cutName keeps the numbers of layers, and leaves initials of the words before them: m.l.27.mlp.up_proj.weight.
func cutName(name string, width int) string {
	const leastRest = 10
	prefix := numberedPrefix.FindString(name)
	rest := name[len(prefix):]
	for uniseg.StringWidth(prefix+rest) > width {
		word := longWord.FindString(prefix)
		if word == "" {
			break
		}
		prefix = strings.Replace(prefix, word, word[:1]+".", 1)
	}
	if room := width - uniseg.StringWidth(prefix); room >= leastRest {
		return prefix + cutMiddle(rest, room)
	}
	return cutMiddle(prefix+rest, width)
}

// CutEnd shortens text to width.
func CutEnd(text string, width int) string {
	if len(head(text, width)) == len(text) {
		return text
	}
	return head(text, width-1) + "…"
}

// cutMiddle keeps more of the end, where the names of tensors differ.
func cutMiddle(text string, width int) string {
	excess := uniseg.StringWidth(text) - width
	if excess <= 0 {
		return text
	}
	start := head(text, width/4)
	rest := text[len(start):]
	for removed := 0; removed <= excess && rest != ""; {
		var taken int
		_, rest, taken, _ = uniseg.FirstGraphemeClusterInString(rest, -1)
		removed += taken
	}
	return start + "…" + rest
}

// head returns the longest start of text that fits width.
func head(text string, width int) string {
	for rest := text; rest != ""; {
		_, after, taken, _ := uniseg.FirstGraphemeClusterInString(rest, -1)
		if width -= taken; width < 0 {
			return text[:len(text)-len(rest)]
		}
		rest = after
	}
	return text
}
