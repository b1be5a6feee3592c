// Package inorder does work on all cores and takes up its results in order.
package inorder

import "runtime"

// Queue runs a bounded number of jobs at a time. Its methods are for one
// goroutine, which also does the finishing. The zero value is ready for use.
type Queue struct {
	// Limit, if set, lowers the bound from twice the number of cores.
	Limit int

	pending []job
	err     error
}

type job struct {
	done   chan error
	finish func() error
}

// Go starts work, and calls finish once work and all earlier jobs have succeeded.
// Either may be nil. It returns the first error so far, after which no job starts.
func (q *Queue) Go(work, finish func() error) error {
	if n := len(q.pending); n >= 2*runtime.GOMAXPROCS(0) || n > 0 && n == q.Limit {
		q.finishOldest()
	}
	if q.err != nil {
		return q.err
	}
	done := make(chan error, 1)
	if work == nil {
		done <- nil
	} else {
		go func() { done <- work() }()
	}
	q.pending = append(q.pending, job{done, finish})
	return nil
}

// Wait ends all jobs and returns the first error. It must be called, even after one.
func (q *Queue) Wait() error {
	for len(q.pending) > 0 {
		q.finishOldest()
	}
	return q.err
}

func (q *Queue) finishOldest() {
	oldest := q.pending[0]
	q.pending = q.pending[1:]
	if err := <-oldest.done; q.err == nil {
		if q.err = err; err == nil && oldest.finish != nil {
			q.err = oldest.finish()
		}
	}
}
