package step

import (
	"fmt"
	"strconv"
	"strings"

	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
)

var rankStep = &Step{
	View: ".rank", Argument: "R-of-N", Example: "0-of-2", Help: "rank R's share of each tensor",
	TensorWise: func(m model.Metadata) bool { return torchsla.Partitions(m) == 0 }, cuts: true,
	parse: func(arguments []string) (function, error) {
		share, err := ParseShare(arguments[0])
		return func(c *model.Model, _ Env) (*model.Model, error) { return takeShare(c, share) }, err
	},
}

// Share is the part that one of several ranks or workers takes.
type Share struct{ rank, ranks int64 }

// ParseShare reads "R-of-N", where R counts from 0.
func ParseShare(text string) (Share, error) {
	first, second, _ := strings.Cut(text, "-of-")
	rank, rankErr := strconv.ParseUint(first, 10, 31)
	ranks, ranksErr := strconv.ParseUint(second, 10, 31)
	switch {
	case rankErr != nil || ranksErr != nil || ranks == 0:
		return Share{}, fmt.Errorf("%q is not a rank's share: write R-of-N, such as 0-of-4", text)
	case rank >= ranks:
		return Share{}, fmt.Errorf("there is no share %q: ranks count from 0, so the last is %d-of-%d", text, ranks-1, ranks)
	}
	return Share{int64(rank), int64(ranks)}, nil
}

// takeShare shows one partition of a partitioned save, or else the share of each tensor that
// numpy.array_split gives along the first axis. A tensor that cannot be split is whole for every rank.
func takeShare(c *model.Model, share Share) (*model.Model, error) {
	partition, isPartitioned, err := torchsla.Partition(&c.Container, int(share.rank), int(share.ranks))
	if err != nil {
		return nil, err
	}
	if isPartitioned {
		return c.WithContainer(partition), nil
	}
	return mapTensors(c, share.split), nil
}

func (s Share) split(t *model.Tensor) *model.Tensor {
	// All ranks must agree on whether t splits. The first and the last have the two sizes that occur.
	if len(t.Shape) == 0 || (Share{0, s.ranks}).slice(t) == nil || (Share{s.ranks - 1, s.ranks}).slice(t) == nil {
		return t
	}
	return s.slice(t)
}

func (s Share) slice(t *model.Tensor) *model.Tensor {
	start, stop := s.Bounds(t.Shape[0])
	return Spec{[]term{{start: start, stop: stop, step: 1, hasStart: true, hasStop: true}}}.slice(t)
}

// Bounds returns which of count things are the share's, as numpy.array_split deals them.
func (s Share) Bounds(count int64) (start, end int64) {
	bound := func(rank int64) int64 { return rank*(count/s.ranks) + min(rank, count%s.ranks) }
	return bound(s.rank), bound(s.rank + 1)
}
