package safetensors

import (
	"fmt"
	"path"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/shardindex"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

func layOut(c *model.Container, name string, options model.Options) ([]model.Output, error) {
	var old []*model.Tensor
	if options.Replaces != nil {
		if index, sharded := options.Replaces.Origin.Native.(*shardindex.Index); sharded {
			return updateShards(index, options.Replaces, c, options.Block)
		}
		old = options.Replaces.Tensors
	}
	c = torchsla.Lower(c)
	if groups := formatkit.Split(c.Tensors, options.MaxShardSize); len(groups) > 1 {
		return layOutShards(c, name, groups)
	}
	output, err := layOver(name, c, old, options.Block)
	return []model.Output{output}, err
}

// layOutShards names the files as transformers does. The first shard has the metadata.
func layOutShards(c *model.Container, name string, groups [][]*model.Tensor) ([]model.Output, error) {
	stem := strings.TrimSuffix(name, path.Ext(name))
	outputs := make([]model.Output, 1, 1+len(groups))
	shards := make([]shardindex.Shard, len(groups))
	for i, tensors := range groups {
		shard := &model.Container{Tensors: tensors, Metadata: c.Metadata, Origin: model.Origin{Format: c.Origin.Format}}
		if entry, found := c.Metadata.Find(frameworkKey); i > 0 {
			if shard.Metadata = nil; found {
				shard.Metadata = model.Metadata{entry}
			}
		}
		shards[i] = shardindex.Shard{Name: fmt.Sprintf("%s-%05d-of-%05d%s", stem, i+1, len(groups), extension), Container: shard}
		output, err := layOver(shards[i].Name, shard, nil, 0)
		if err != nil {
			return nil, formatkit.ShardError(shards[i].Name, err)
		}
		outputs = append(outputs, output)
	}
	text, err := shardindex.Encode(shards)
	outputs[0] = model.Output{Name: stem + extension + ".index.json", Data: mmapio.Bytes(text)}
	return outputs, err
}
