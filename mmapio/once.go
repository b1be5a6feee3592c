package mmapio

import (
	"sync"
	"sync/atomic"
)

// Once is [sync.OnceValues] for work that reads a source. It keeps a result or a
// failure that is [Lasting]; after any other, the next call tries again.
func Once[T any](load func() (T, error)) func() (T, error) {
	var current atomic.Pointer[func() (T, error)]
	attempt := func() *func() (T, error) {
		shared := sync.OnceValues(load)
		return &shared
	}
	current.Store(attempt())
	return func() (T, error) {
		shared := current.Load()
		value, err := (*shared)()
		if err != nil && !Lasting(err) {
			current.CompareAndSwap(shared, attempt())
		}
		return value, err
	}
}
