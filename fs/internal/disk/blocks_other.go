//go:build !linux

package disk

import (
	"errors"
	"os"
)

func insertRange(*os.File, int64) error   { return errors.ErrUnsupported }
func collapseRange(*os.File, Range) error { return errors.ErrUnsupported }
func mayShareBlocks(*os.File) bool        { return true }

// CheckInsert says why [File.Insert] would fail: only Linux has it.
func CheckInsert(string, int64) error { return errors.ErrUnsupported }
