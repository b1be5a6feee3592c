package formatkit

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"ztfs/formats/model"

	"golang.org/x/sync/errgroup"
)

// shardsAtOnce hides the latency of a server, and bounds the headers that are in memory together.
const shardsAtOnce = 8

// ReadShards calls read for the named siblings of in, several at a time. read returns the number
// of tensors that it found. The error is that of the first name that failed, which it mentions.
func ReadShards(in model.Input, names []string, read func(i int, shard model.Input) (tensors int, err error)) error {
	in.Folder.Expect(names)
	var (
		group  errgroup.Group
		total  atomic.Int64
		failed atomic.Bool
	)
	group.SetLimit(shardsAtOnce)
	errs := make([]error, len(names))
	for i := 0; i < len(names) && !failed.Load() && total.Load() <= model.MaxTensors; i++ {
		group.Go(func() (err error) {
			shard, tensors := in, 0
			shard.Name = names[i]
			if shard.Source, err = in.Folder.Open(shard.Name); err == nil {
				tensors, err = read(i, shard)
			}
			if total.Add(int64(tensors)); err != nil {
				errs[i] = ShardError(shard.Name, err)
				failed.Store(true)
			}
			return err
		})
	}
	if group.Wait() != nil {
		return cmp.Or(errs...)
	}
	if total.Load() > model.MaxTensors {
		return fmt.Errorf("its shards exceed the limit of %d tensors", model.MaxTensors)
	}
	return nil
}
