// Package errkind holds the kinds of error that package mmapio exports, for the packages below it.
package errkind

import (
	"errors"
	"io"
	"io/fs"
)

// See the variables of the same names in package mmapio.
var (
	ErrCorrupt   = errors.New("the data is damaged")
	ErrChanged   = errors.New("the file was changed by another program after ztfs opened it; open or mount it again")
	ErrTemporary = errors.New("the failure may pass; try again")
)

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

// UnlessMissing returns err, or nil if it only says that a file does not exist.
func UnlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
