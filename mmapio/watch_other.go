//go:build !linux

package mmapio

type watch struct{}

// Watch does nothing: only on Linux does ztfs notice a writer that puts a file's time back.
func (*File) Watch() {}

func (*watch) sawWrite() bool { return false }
func (*watch) release()       {}
