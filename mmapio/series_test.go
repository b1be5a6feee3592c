package mmapio

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheNextStreamOfASeriesIsDecodedAheadAndOnlyOnce(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	c := NewCache(32<<20, t.TempDir())
	defer c.Close()
	var tallies [3]tally
	var sources []Source
	for i := range tallies {
		sources = append(sources, tallies[i].stream(c, Bytes(sample())), Zeros(5))
	}
	InSeries(sources)

	assertPiece(t, sources[0], 0)
	c.workers.Wait()
	require.Zero(t, tallies[1].opens.Load(), "a glance starts nothing")

	assertSample(t, sources[0], forwards)
	c.workers.Wait()
	require.EqualValues(t, 4<<20, tallies[1].decoded.Load())
	require.Zero(t, tallies[2].opens.Load())

	for i := range tallies[1:] {
		assertSample(t, sources[2*i+2], forwards)
		require.EqualValues(t, len(sample()), tallies[i+1].decoded.Load())
	}
}
