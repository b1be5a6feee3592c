package mmapio

import (
	"context"
	"errors"
	"syscall"

	"ztfs/mmapio/internal/errkind"
)

// The kinds of error. They choose the errno, the exit status, and whether to try
// again. The fourth kind is [errors.ErrUnsupported]: sound data that ztfs cannot read.
var (
	// ErrCorrupt is damage in the data itself, which reading again will not mend.
	ErrCorrupt = errkind.ErrCorrupt
	// ErrChanged reports that another program wrote to a file after it was opened.
	ErrChanged = errkind.ErrChanged
	// ErrTemporary is a failure that may pass, such as a network that is away.
	ErrTemporary = errkind.ErrTemporary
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
func Mark(kind, err error) error { return errkind.Mark(kind, err) }
