package inspect

import (
	"cmp"
	"fmt"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Omitted is a part of one source that ztfs does not show, and how it compares with the other source.
type Omitted struct {
	// Source is "a" or "b".
	Source string `json:"source"`
	model.Omission
	Outcome Outcome `json:"outcome"`
}

// Outcome is the result of comparing a part that is not shown.
type Outcome string

// The outcomes.
const (
	Same    Outcome = "same"
	Changed Outcome = "changed"
	// Alone says that the other source has no such part.
	Alone       Outcome = "alone"
	NotCompared Outcome = "not_compared"
)

// Counts reports whether the part keeps the sources from being called equal. A copy of the
// weights that only one of them has does not, since writing a folder leaves those behind.
func (o Omitted) Counts() bool { return o.Outcome != Same && (o.Outcome != Alone || !o.Copy) }

// omissions pairs the parts by name, in order. They may be large and remote, so they are read only if read is set.
func (c *comparer) omissions(as, bs []model.Omission, read bool) ([]Omitted, error) {
	all := make([]Omitted, 0, len(as)+len(bs))
	for _, a := range as {
		all = append(all, Omitted{"a", a, Alone})
	}
	unmatched := map[string][]int{}
	for _, b := range bs {
		unmatched[b.Name], all = append(unmatched[b.Name], len(all)), append(all, Omitted{"b", b, Alone})
	}
	wholes := map[[2]string]bool{}
	for i, a := range as {
		if len(unmatched[a.Name]) == 0 {
			continue
		}
		b := &all[unmatched[a.Name][0]]
		unmatched[a.Name] = unmatched[a.Name][1:]
		var err error
		if b.Outcome = NotCompared; read {
			b.Outcome, err = c.omission(a, b.Omission, wholes)
		}
		if err != nil && !mmapio.Lasting(err) {
			return nil, fmt.Errorf("%q: %w", a.Name, err)
		}
		all[i].Outcome = b.Outcome
	}
	return all, nil
}

// omission takes parts without bytes of their own, such as pickled objects, for the same only in identical files.
func (c *comparer) omission(a, b model.Omission, wholes map[[2]string]bool) (_ Outcome, err error) {
	if a.Data != nil && b.Data != nil {
		switch same, err := c.sameBytes(a.Data, b.Data, quiet); {
		case cmp.Or(err, mmapio.Err(a.Data), mmapio.Err(b.Data)) == nil && same:
			return Same, nil
		case err == nil && !same:
			return Changed, nil
		case err != nil && !mmapio.Lasting(err):
			return NotCompared, err
		}
	}
	files := [2]string{a.File, b.File}
	if _, known := wholes[files]; !known && a.Whole != nil && b.Whole != nil {
		wholes[files], err = c.sameBytes(a.Whole, b.Whole, quiet)
	}
	if wholes[files] {
		return Same, nil
	}
	return NotCompared, err
}

// programsDiffer compares the graphs of two models, if both have one.
func (c *comparer) programsDiffer(a, b model.Origin) (bool, error) {
	if a.Program == nil || b.Program == nil {
		return false, nil
	}
	same, err := c.sameBytes(a.Program(), b.Program(), quiet)
	return !same, err
}
