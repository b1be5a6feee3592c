package inorder

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestJobsFinishInOrderWhenTheyEndOutOfOrder(t *testing.T) {
	var q Queue
	var order []int
	for i := 0; i < 100; i += 2 {
		second := make(chan struct{})
		require.NoError(t, q.Go(func() error { <-second; return nil }, func() error { order = append(order, i); return nil }))
		require.NoError(t, q.Go(func() error { close(second); return nil }, func() error { order = append(order, i+1); return nil }))
	}
	require.NoError(t, q.Wait())
	require.Len(t, order, 100)
	require.IsIncreasing(t, order)
}

func TestTheFirstErrorStopsTheQueue(t *testing.T) {
	var q Queue
	var ended atomic.Int64
	first, started := errors.New("first"), int64(0)
	require.NoError(t, q.Go(nil, func() error { return first }))
	for q.Go(func() error { ended.Add(1); return errors.New("later") }, func() error { panic("finished after an error") }) == nil {
		started++
	}
	require.Same(t, first, q.Wait())
	require.Equal(t, started, ended.Load())
}
