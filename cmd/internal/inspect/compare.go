// Package inspect is the work of the commands that look inside a model, whatever its format.
package inspect

import (
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Differences lists what it takes to get from one container to another. Neither order
// nor encoding counts. No list is nil, so JSON shows an empty one as [].
type Differences struct {
	Added    []string `json:"added"`
	Removed  []string `json:"removed"`
	Changed  []Change `json:"changed"`
	Metadata Names    `json:"metadata"`
	Files    Names    `json:"files"`
	// Graph says that both have a graph around their tensors, and not the same.
	Graph   bool      `json:"graph_changed,omitempty"`
	LeftOut []Omitted `json:"left_out"`
	// Total is nil unless the values of some changed tensor could be compared.
	Total *Total `json:"total,omitempty"`
}

// Names are the metadata keys, or the files, that differ.
type Names struct {
	Added   []string `json:"added"`
	Removed []string `json:"removed"`
	Changed []string `json:"changed"`
}

// Change is a tensor that both containers have, with other bytes or another description.
type Change struct {
	Name string `json:"name"`
	A    Side   `json:"a"`
	B    Side   `json:"b"`
	// Attributes says whether those differ.
	Attributes bool `json:"attributes,omitempty"`
	// MaxError and MeanError are absolute, over the decoded values. They are nil
	// when the shapes differ or the values cannot be told. NaN equals NaN, and is
	// infinitely far from any number, so that no threshold lets a new one pass.
	MaxError  *Number `json:"max_error,omitempty"`
	MeanError *Number `json:"mean_error,omitempty"`
	// The rest is over the places where both tensors are finite. FiniteMaxError and
	// FiniteMeanError are nil unless a NaN or an infinity has made those above infinite.
	FiniteMaxError  *Number `json:"finite_max_error,omitempty"`
	FiniteMeanError *Number `json:"finite_mean_error,omitempty"`
	// RelativeError is |A-B| / |A| in the Euclidean norm. Cosine is nil if either is all zeros.
	RelativeError *Number `json:"relative_error,omitempty"`
	Cosine        *Number `json:"cosine,omitempty"`
}

// Side describes a tensor in one of the containers.
type Side struct {
	DType  convert.DType `json:"dtype"`
	Shape  []int64       `json:"shape"`
	Layout string        `json:"layout,omitempty"`
	NonFinite
}

// NonFinite counts the elements that are NaN, and those that are infinite.
type NonFinite struct {
	NaN int64 `json:"nan,omitempty"`
	Inf int64 `json:"inf,omitempty"`
}

// Same reports whether there is no difference, and nothing that could hide one.
func (r Differences) Same() bool {
	return len(r.Added)+len(r.Removed)+len(r.Changed)+r.Metadata.count()+r.Files.count() == 0 &&
		!r.Graph && !slices.ContainsFunc(r.LeftOut, Omitted.Counts)
}

func (n Names) count() int { return len(n.Added) + len(n.Removed) + len(n.Changed) }

// cacheBytes is for sorting the entries of sparse tensors.
const cacheBytes = 32 << 20

// Compare compares a with b, in bounded memory. progress, if not nil, is told
// how many bytes of a's tensors are done so far, up to the sum of their sizes.
func Compare(a, b *model.Model, progress func(bytes int64)) (Differences, error) {
	c := &comparer{progress: progress, cache: mmapio.NewCache(cacheBytes, "")}
	defer c.cache.Close()
	a, b = formats.Comparable(a), formats.Comparable(b)
	result := Differences{Changed: []Change{}}
	var unchanged []*model.Tensor
	tensors, err := match(a.Tensors, b.Tensors, tensorName, func(a, b *model.Tensor) (bool, error) {
		change, err := c.tensors(a, b)
		if change != nil {
			result.Changed = append(result.Changed, *change)
		} else {
			unchanged = append(unchanged, a)
		}
		return change == nil, err
	})
	if err != nil {
		return Differences{}, fmt.Errorf("tensor %w", err)
	}
	if result.Total, err = c.total(result.Changed, unchanged); err != nil {
		return Differences{}, err
	}
	result.Added, result.Removed = tensors.Added, tensors.Removed
	result.Metadata = keys(a.Metadata, b.Metadata)
	result.Files, err = match(a.Files, b.Files, fileName, func(a, b model.File) (bool, error) {
		return c.sameBytes(a.Data, b.Data, quiet)
	})
	if err != nil {
		return Differences{}, fmt.Errorf("file %w", err)
	}
	if result.Graph, err = c.programsDiffer(a.Origin, b.Origin); err != nil {
		return Differences{}, fmt.Errorf("graph: %w", err)
	}
	if result.LeftOut, err = c.omissions(a.Origin.LeftOut, b.Origin.LeftOut, result.Same()); err != nil {
		return Differences{}, err
	}
	c.done = 0
	for _, t := range a.Tensors {
		c.done += t.Size()
	}
	c.report(0)
	return result, nil
}

func tensorName(t *model.Tensor) string { return t.Name }
func fileName(f model.File) string      { return f.Name }

func keys(a, b model.Metadata) Names {
	names, _ := match(a, b, func(e model.Entry) string { return e.Key }, func(ofA, ofB model.Entry) (bool, error) {
		return formats.SameEntry(a, b, ofA, ofB), nil
	})
	return names
}

// match pairs the items of two lists by name.
func match[T any](as, bs []T, name func(T) string, same func(a, b T) (bool, error)) (Names, error) {
	names := Names{Added: []string{}, Removed: []string{}, Changed: []string{}}
	unmatched := make(map[string]T, len(bs))
	for _, b := range bs {
		unmatched[name(b)] = b
	}
	for _, a := range as {
		b, ok := unmatched[name(a)]
		if !ok {
			names.Removed = append(names.Removed, name(a))
			continue
		}
		delete(unmatched, name(a))
		if equal, err := same(a, b); err != nil {
			return names, fmt.Errorf("%q: %w", name(a), err)
		} else if !equal {
			names.Changed = append(names.Changed, name(a))
		}
	}
	for _, b := range bs {
		if _, ok := unmatched[name(b)]; ok {
			names.Added = append(names.Added, name(b))
		}
	}
	return names, nil
}
