package pack

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
	"ztfs/fs/internal/listing"
	"ztfs/internal/printable"
)

// Report says what a pack does.
type Report struct {
	// File is the container, the file that stands for a sharded one, or a new folder.
	File string `json:"file"`
	// Written lists the files that are written or removed. It is empty if nothing changed.
	Written []string `json:"written"`
	// Files and Bytes count what was written.
	Files int   `json:"-"`
	Bytes int64 `json:"bytes"`

	Added    []string `json:"added"`
	Replaced []string `json:"replaced"`
	Removed  []string `json:"removed"`
	Tensors  int      `json:"tensors"`

	KeysChanged []string `json:"metadata_changed"`
	KeysRemoved []string `json:"metadata_removed"`

	Warnings []string `json:"warnings"`
	// Summary, if set, is all that [Report.String] says after the file's name.
	Summary string `json:"-"`
	// Finished says that all this pack did was to finish an interrupted one.
	Finished bool `json:"-"`
}

// Problems is everything that prevents a pack, each naming its remedy.
type Problems []string

func (p Problems) Error() string {
	lines := p.grouped()
	if len(lines) == 1 {
		return lines[0]
	}
	return "the changes cannot be packed:\n  " + strings.Join(lines, "\n  ")
}

// tensorProblem matches how a format's check says that it cannot hold a tensor.
var tensorProblem = regexp.MustCompile(`(?s)^tensor ("(?:[^"\\]|\\.)*"): (.*)$`)

// grouped gives the tensors that have the same problem one line.
func (p Problems) grouped() (lines []string) {
	tensors, places := map[string][]string{}, map[string]int{}
	for _, problem := range p {
		match := tensorProblem.FindStringSubmatch(problem)
		if match == nil {
			lines = append(lines, problem)
			continue
		}
		name, _ := strconv.Unquote(match[1])
		cause := match[2]
		if tensors[cause] == nil {
			places[cause], lines = len(lines), append(lines, problem)
		}
		tensors[cause] = append(tensors[cause], name)
	}
	for cause, names := range tensors {
		if len(names) > 1 {
			lines[places[cause]] = fmt.Sprintf("%d tensors (%s): %s", len(names), printable.Some(names), cause)
		}
	}
	return lines
}

func (r *Report) compare(old, edited *model.Model) {
	r.Tensors = len(edited.Tensors)
	r.Added, r.Replaced, r.Removed = difference(old.Tensors, edited.Tensors,
		func(t *model.Tensor) string { return t.Name }, func(a, b *model.Tensor) bool { return a == b })
	var added []string
	added, r.KeysChanged, r.KeysRemoved = difference(old.Metadata, edited.Metadata,
		func(e model.Entry) string { return e.Key }, model.Entry.Equal)
	r.KeysChanged = append(r.KeysChanged, added...)
}

// keepUnchanged puts back each tensor that was overwritten with its own bytes, so that it needs no rewriting.
func keepUnchanged(old, edited *model.Model) *model.Model {
	if old == edited {
		return edited
	}
	byName := model.ByName(old.Tensors)
	tensors := slices.Clone(edited.Tensors)
	for i, t := range tensors {
		if before := byName[t.Name]; before != nil && before != t && listing.SameValues(before, t) {
			tensors[i] = before
		}
	}
	return edited.WithTensors(tensors)
}

func difference[T any](old, edited []T, key func(T) string, same func(a, b T) bool) (added, changed, removed []string) {
	added, changed, removed = []string{}, []string{}, []string{}
	if len(old) > 0 && len(old) == len(edited) && &old[0] == &edited[0] {
		return added, changed, removed
	}
	unseen := make(map[string]T, len(old))
	for _, item := range old {
		unseen[key(item)] = item
	}
	for _, item := range edited {
		if before, existed := unseen[key(item)]; !existed {
			added = append(added, key(item))
		} else if !same(before, item) {
			changed = append(changed, key(item))
		}
		delete(unseen, key(item))
	}
	for _, item := range old {
		if _, gone := unseen[key(item)]; gone {
			removed = append(removed, key(item))
		}
	}
	return added, changed, removed
}

// String is the report for people, in lines without a final line break.
func (r *Report) String() string {
	if r.Summary != "" {
		return r.File + ": " + r.Summary
	}
	if r.Finished {
		return r.File + ": finished the interrupted pack"
	}
	if len(r.Written) == 0 {
		return fmt.Sprintf("%s: nothing changed, so it was not rewritten", r.File)
	}
	text := fmt.Sprintf("%s: tensors: %d added, %d replaced, %d removed, %d in all; %s written",
		r.File, len(r.Added), len(r.Replaced), len(r.Removed), r.Tensors, printable.Size(r.Bytes))
	for _, list := range []struct {
		label string
		names []string
	}{
		{"added", r.Added}, {"replaced", r.Replaced}, {"removed", r.Removed},
		{"metadata changed", r.KeysChanged}, {"metadata removed", r.KeysRemoved},
	} {
		if len(list.names) > 0 {
			text += fmt.Sprintf("\n  %s: %s", list.label, printable.Some(list.names))
		}
	}
	if !slices.Equal(r.Written, []string{r.File}) {
		text += "\n  files changed: " + printable.Some(r.Written)
	}
	return text
}
