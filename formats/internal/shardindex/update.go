package shardindex

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"ztfs/formats/model"
)

// contents is what an index says of its shards.
type contents struct {
	shardOf         map[string]string
	bytes, elements int64
}

func contentsOf(shards []Shard) contents {
	c := contents{shardOf: map[string]string{}}
	for _, shard := range shards {
		for _, t := range shard.Tensors {
			c.shardOf[t.Name], c.bytes, c.elements = shard.Name, c.bytes+t.Size(), c.elements+t.Elements()
		}
	}
	return c
}

// Update returns the text of the index for the given shards, or nil if the present one will do.
func (x *Index) Update(shards []Shard) ([]byte, error) {
	if x.Name == "" {
		return nil, nil
	}
	before, after := contentsOf(x.Shards), contentsOf(shards)
	fields := x.fields
	if !maps.Equal(before.shardOf, after.shardOf) {
		// The index must go on showing that the model lacks these.
		for name, shard := range x.shardOf {
			if before.shardOf[name] == "" && after.shardOf[name] == "" {
				after.shardOf[name] = shard
			}
		}
		fields = fields.With(model.Entry{Key: weightMapKey, Value: weightMap(after.shardOf)})
	}
	if totals, ok := fields.Get("metadata").(model.Metadata); ok {
		// Writers differ in what they count, so the totals are moved rather than computed.
		totals = move(move(totals, "total_size", after.bytes-before.bytes), "total_parameters", after.elements-before.elements)
		fields = fields.With(model.Entry{Key: "metadata", Value: totals})
	}
	if fields.Equal(x.fields) {
		return nil, nil
	}
	return indent(fields)
}

// Encode returns the text of a new index.
func Encode(shards []Shard) ([]byte, error) {
	c := contentsOf(shards)
	totals := model.Metadata{{Key: "total_parameters", Value: c.elements}, {Key: "total_size", Value: c.bytes}}
	return indent(model.Metadata{{Key: "metadata", Value: totals}, {Key: weightMapKey, Value: weightMap(c.shardOf)}})
}

func indent(fields model.Metadata) ([]byte, error) {
	var text bytes.Buffer
	err := json.Indent(&text, append(model.AppendJSON(nil, fields), '\n'), "", "  ")
	return text.Bytes(), err
}

func weightMap(shardOf map[string]string) model.Metadata {
	weights := make(model.Metadata, 0, len(shardOf))
	for _, name := range slices.Sorted(maps.Keys(shardOf)) {
		weights = append(weights, model.Entry{Key: name, Value: shardOf[name]})
	}
	return weights
}

func move(totals model.Metadata, key string, by int64) model.Metadata {
	if total, ok := totals.Get(key).(int64); ok {
		return totals.With(model.Entry{Key: key, Value: max(total+by, 0)})
	}
	return totals
}
