package safetensors

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats/internal/ranks"
	"ztfs/formats/model"
)

// The keys by which torch's HuggingFaceStorageWriter says where each rank's tensors belong.
const shardingKey, shardingVersionKey = "DCP_SHARDING_INFO", "DCP_VERSION"

// RanksFormat is the row for the files of all ranks together.
var RanksFormat = ranks.Format("safetensors-ranks", func(in model.Input) (ranks.File, error) {
	c, err := readFile(in)
	if err != nil {
		return ranks.File{}, err
	}
	file := ranks.File{Container: c, Shares: sharesOf(c)}
	c.Metadata = c.Metadata.Without(shardingKey, shardingVersionKey)
	return file, nil
})

// sharesOf returns none unless torch wrote the file.
func sharesOf(c *model.Container) map[*model.Tensor]ranks.Share {
	text := c.Metadata.Text(shardingKey)
	if text == "" {
		return nil
	}
	entries, _ := model.ParseObject([]byte(text)) // Each tensor then lacks its offsets.
	places := entries.Map()
	shares := map[*model.Tensor]ranks.Share{}
	for _, t := range c.Tensors {
		share := ranks.Share{Name: t.Name}
		place, _ := places[t.Name].(model.Metadata)
		offsets, _ := place.Get("saved_offsets").([]any)
		for _, offset := range offsets {
			if number, ok := offset.(int64); ok {
				share.Start = append(share.Start, number)
			}
		}
		if len(share.Start) != len(t.Shape) {
			share.Err = fmt.Errorf("%s does not say where it belongs; save the model again", shardingKey)
		}
		shares[t] = share
	}
	return shares
}

// isOneRank reports whether c is one rank's share. The first rank's offsets are all 0, so only its name tells.
func isOneRank(name string, c *model.Container) bool {
	for _, share := range sharesOf(c) {
		isOffset := slices.ContainsFunc(share.Start, func(n int64) bool { return n != 0 })
		if isOffset || strings.HasPrefix(path.Base(name), "shard-") {
			return true
		}
	}
	return false
}
