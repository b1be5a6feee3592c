//go:build !linux

package mmapio

import "os"

func copyRange(*os.File, int64, Extent) int64 { return 0 }

func startWriteback(*os.File, int64, int64) {}

func onlyCopies(*os.File) bool { return true }

func allocate(*os.File, int64, int64) {}

func locksAreCheap(int) bool { return false }

func setLoanLock(int, int16) error { return nil }

func hasLoanLock(int) bool { return false }

func isCold(int, int64, int64) bool { return false }
func dropCached(int, int64, int64)  {}
