package torchsla

import (
	"fmt"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	partitionedFormat = "dsparse_tensor"
	partitionsKey     = "num_partitions"
	partitionPrefix   = "partition_"
	// maxPartitions is far more than any cluster has ranks.
	maxPartitions = 1 << 20
)

// Partitions returns the number of partitions that the metadata of a partitioned
// save announces, and 0 for other metadata.
func Partitions(m model.Metadata) int {
	n, _ := m.Get(partitionsKey).(int64)
	if m.Get(formatKey) != partitionedFormat || n < 0 || n > maxPartitions {
		return 0
	}
	return int(n)
}

// Prefix returns what the names of partition r's tensors, and of its file, start with.
func Prefix(r int) string { return fmt.Sprintf("%s%d.", partitionPrefix, r) }

// Partition returns partition r of a save of n partitions, under the names that
// its own file uses. It reports false if c is not a partitioned save.
func Partition(c *model.Container, r, n int) (*model.Container, bool, error) {
	saved, prefix := Partitions(c.Metadata), Prefix(r)
	var tensors []*model.Tensor
	partitioned := false
	for _, t := range c.Tensors {
		partitioned = partitioned || strings.HasPrefix(t.Name, partitionPrefix)
		if name, ok := strings.CutPrefix(t.Name, prefix); ok {
			tensors = append(tensors, t.WithName(name))
		}
	}
	switch {
	case saved == 0 || !partitioned:
		return nil, false, nil
	case n != saved || r < 0 || r >= n:
		return nil, true, fmt.Errorf("the matrix was saved in %d partitions; use .rank/R-of-%[1]d with R from 0 to %d", saved, saved-1)
	}
	return c.WithTensors(tensors), true, nil
}

func fromPartitions(c *model.Container) *model.Container {
	shape, _ := model.Naturals(c.Metadata.Get("shape"))
	if len(shape) != 2 || Partitions(c.Metadata) == 0 {
		return nil
	}
	tensors := plainByName(c)
	var partitions []*partition
	prefixes := map[string]bool{}
	for r := range Partitions(c.Metadata) {
		p, ok := findPartition(tensors, Prefix(r))
		if !ok || r > 0 && p.values.DType != partitions[0].values.DType {
			return nil
		}
		partitions, prefixes[Prefix(r)] = append(partitions, p), true
	}
	values := model.Part{DType: partitions[0].values.DType}
	var coords mmapio.Source
	values.Data, coords = gather(partitions)
	matrix := withMatrix(c, shape, values, coords, func(name string) bool {
		return prefixes[name[:strings.IndexByte(name, '.')+1]]
	})
	if matrix != nil {
		matrix.Metadata = c.Metadata.Without(formatKey, "version", "shape", "dtype", partitionsKey,
			"placement_axis", "partition_method", "partitions")
	}
	return matrix
}
