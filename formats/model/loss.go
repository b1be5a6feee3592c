package model

import (
	"fmt"
	"slices"
	"strings"
)

// Loss is a kind of harm to a result. ztfs refuses each, unless the user accepts it by name.
type Loss string

// The losses. Staging folders store these names.
const (
	Overflow      Loss = "overflow"       // finite values too large for the new type
	Mismatch      Loss = "mismatch"       // a model that no longer fits its settings
	Empty         Loss = "empty"          // a model with no tensors
	Incomplete    Loss = "incomplete"     // a staged file that may lack writes, or a source that lacks tensors
	LeftOut       Loss = "left-out"       // parts of the replaced file that ztfs cannot write again
	ChangedSource Loss = "changed-source" // changes to a source that has changed since
	Unversioned   Loss = "unversioned"    // a server that cannot tell when a file changes
)

// AllLosses returns every loss.
func AllLosses() []Loss {
	return []Loss{Overflow, Mismatch, Empty, Incomplete, LeftOut, ChangedSource, Unversioned}
}

// Allowed is the set of losses that the user accepts.
type Allowed []Loss

// ParseAllowed reads a list of names with commas between them.
func ParseAllowed(list string) (Allowed, error) {
	var allowed Allowed
	for name := range strings.SplitSeq(list, ",") {
		loss := Loss(strings.TrimSpace(name))
		if !slices.Contains(AllLosses(), loss) {
			return nil, fmt.Errorf("ztfs knows no loss %q; use one of %s", loss, Allowed(AllLosses()))
		}
		allowed = allowed.With(loss)
	}
	return allowed, nil
}

// Has reports whether the user accepts loss.
func (a Allowed) Has(loss Loss) bool { return slices.Contains(a, loss) }

// With returns the union of a and losses.
func (a Allowed) With(losses ...Loss) Allowed {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, losses))))
}

// String returns the list that [ParseAllowed] reads.
func (a Allowed) String() string {
	names := make([]string, len(a))
	for i, loss := range a {
		names[i] = string(loss)
	}
	return strings.Join(names, ",")
}

// Check returns nil if the user accepts loss, and otherwise a [*LossError] with the given text.
// The text names the cause and any remedy that loses nothing.
func (a Allowed) Check(loss Loss, format string, args ...any) error {
	if a.Has(loss) {
		return nil
	}
	return &LossError{Loss: loss, Cause: fmt.Errorf(format, args...)}
}

// LossError is the refusal of a loss that the user has not accepted.
type LossError struct {
	Loss  Loss
	Cause error
}

func (e *LossError) Error() string {
	return fmt.Sprintf("%v; to accept that, give --allow %s", e.Cause, e.Loss)
}

func (e *LossError) Unwrap() error { return e.Cause }

// CheckComplete refuses to write from a source that is only a part of its model, since the result would not show that.
func (a Allowed) CheckComplete(origin Origin) error {
	if len(origin.Incomplete) == 0 {
		return nil
	}
	return a.Check(Incomplete, "the source is incomplete: %s", strings.Join(origin.Incomplete, "; "))
}
