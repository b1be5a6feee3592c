package mmapio

import (
	"context"
	"errors"
	"io"
	"syscall"
)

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

// Lasting reports whether a failure is due to the data, so that trying again is of no use.
// That is so unless the system, a network or the caller is to blame: decoders do not mark their errors.
func Lasting(err error) bool {
	for _, passing := range []error{ErrTemporary, ErrChanged, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, passing) {
			return false
		}
	}
	return err != nil && !errors.As(err, new(syscall.Errno))
}

// Mark returns err with its text unchanged, so that [errors.Is] also finds kind in it. It keeps nil as nil.
func Mark(kind, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		// A decoder would take a dropped connection for the end of its data.
		err = errors.New(err.Error())
	}
	return marked{err, kind}
}

type marked struct{ cause, kind error }

func (m marked) Error() string   { return m.cause.Error() }
func (m marked) Unwrap() []error { return []error{m.cause, m.kind} }
