package mmapio

import "errors"

// The kinds of error. They choose the errno, the exit status, and whether to try
// again. The fourth kind is [errors.ErrUnsupported]: sound data that ztfs cannot read.
var (
	// ErrCorrupt is damage in the data itself, which reading again will not mend.
	ErrCorrupt = errors.New("the data is damaged")
	// ErrChanged reports that another program wrote to a file after it was opened.
	ErrChanged = errors.New("the file was changed by another program after ztfs opened it; open or mount it again")
	// ErrTemporary is a failure that may pass, such as a network that is away.
	ErrTemporary = errors.New("the failure may pass; try again")
)

// Mark returns err with its text unchanged, so that [errors.Is] also finds kind in it. It keeps nil as nil.
func Mark(kind, err error) error {
	if err == nil {
		return nil
	}
	return marked{err, kind}
}

type marked struct{ cause, kind error }

func (m marked) Error() string   { return m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.cause, m.kind} }
