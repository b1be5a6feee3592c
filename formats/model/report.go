package model

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"ztfs/internal/printable"
)

// Report is all that the user is told of a piece of work: notices of a right result, and what would make it wrong.
type Report struct {
	Notices
	Problems []string
	// Losses are problems, unless the user accepts them.
	Losses []*LossError
}

// Problemf records something that prevents the work. It names the remedy.
func (r *Report) Problemf(format string, args ...any) {
	r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
}

// Lossf records a loss that the work would cause. It names any remedy that loses nothing.
func (r *Report) Lossf(loss Loss, format string, args ...any) {
	r.Losses = append(r.Losses, &LossError{Loss: loss, Cause: fmt.Errorf(format, args...)})
}

// Notices gathers what the user should know of a result that is not wrong. Some
// arise only as data is read, so it is safe for concurrent use. A nil one drops them.
type Notices struct {
	// Tell, if set, is given each notice when it first arises.
	Tell func(notice string)

	mu      sync.Mutex
	order   []string
	tensors map[string]map[string]bool // by the text of the notice
}

// Addf records a notice about the model as a whole.
func (n *Notices) Addf(format string, args ...any) { n.add(fmt.Sprintf(format, args...), nil) }

// AddAbout records a notice about tensors. text has one %s, for the names of all that share it.
func (n *Notices) AddAbout(text string, tensors ...string) {
	if len(tensors) > 0 {
		n.add(text, tensors)
	}
}

func (n *Notices) add(text string, tensors []string) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	known, repeated := n.tensors[text]
	if !repeated {
		if n.tensors == nil {
			n.tensors = map[string]map[string]bool{}
		}
		known = map[string]bool{}
		n.order, n.tensors[text] = append(n.order, text), known
	}
	fresh := slices.DeleteFunc(slices.Clone(tensors), func(name string) bool { return known[name] })
	for _, name := range fresh {
		known[name] = true
	}
	if n.Tell != nil && (!repeated || len(fresh) > 0) {
		n.Tell(fillIn(text, fresh))
	}
}

// All returns the notices so far, each once.
func (n *Notices) All() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	all := make([]string, len(n.order))
	for i, text := range n.order {
		all[i] = fillIn(text, slices.Sorted(maps.Keys(n.tensors[text])))
	}
	return all
}

func fillIn(text string, tensors []string) string {
	if len(tensors) == 0 {
		return text
	}
	return fmt.Sprintf(text, printable.Some(tensors))
}
