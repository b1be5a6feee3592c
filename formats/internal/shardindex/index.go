// Package shardindex reads and edits the *.index.json by which Hugging Face
// spreads a safetensors or PyTorch model over several files.
package shardindex

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

const (
	weightMapKey = "weight_map"
	// maxBytes is ample for a million tensors.
	maxBytes = 256 << 20
)

var firstMapping = regexp.MustCompile(`^\s*:\s*\{\s*(?:"(?:[^"\\]|\\.)*"\s*:\s*"([^"]*)")?`)

// Detect reports whether src is an index, and gives the lower-case extension of its first shard.
func Detect(head []byte, src mmapio.Source) (extension string, ok bool) {
	if head = model.ToUTF8(head); !bytes.HasPrefix(bytes.TrimSpace(head), []byte("{")) || bytes.IndexByte(head, 0) >= 0 || IsOfHDF5(head) {
		return "", false
	}
	// Other fields, such as a quantizer's settings, may come before the map.
	text, err := mmapio.Head(src, 4<<20)
	_, rest, found := bytes.Cut(model.ToUTF8(text), []byte(`"`+weightMapKey+`"`))
	if err != nil || !found {
		return "", false
	}
	if match := firstMapping.FindSubmatch(rest); match != nil {
		extension = strings.ToLower(path.Ext(string(match[1])))
	}
	return extension, true
}

func isIndex(src mmapio.Source) bool {
	head, _ := mmapio.Head(src, model.HeadSize) // A failed read leaves zeros, and the next one reports it.
	_, ok := Detect(head, src)
	return ok
}

// Index is a sharded model as it was read.
type Index struct {
	// Name is the index's own file name. It is empty for a numbered set of shards that has none.
	Name string
	// Shards are in the order of their names.
	Shards []Shard

	fields  model.Metadata
	shardOf map[string]string
}

// Shard is one file of a model.
type Shard struct {
	Name string
	// Container lacks the tensors that the index takes from another shard.
	*model.Container
	// Shadowed names those.
	Shadowed []string
}

// parseFields returns all the fields of an index, and its map.
func parseFields(in model.Input) (fields, weights model.Metadata, err error) {
	if in.Source.Size() > maxBytes {
		return nil, nil, fmt.Errorf("its %d bytes exceed the limit of %d for an index of shards", in.Source.Size(), maxBytes)
	}
	text, err := formatkit.ReadJSONIndex(in.Source, `"`, 4) // Each entry of the map is two strings.
	if err != nil {
		return nil, nil, err
	}
	fields, err = model.ParseObject(text)
	if err != nil {
		return nil, nil, fmt.Errorf("the index of shards is damaged or cut off: %w", err)
	}
	weights, ok := fields.Get(weightMapKey).(model.Metadata)
	if !ok {
		return nil, nil, errors.New(`the index of shards has no object "weight_map"; download it again`)
	}
	return fields, weights, nil
}

func parse(in model.Input) (*Index, error) {
	fields, weights, err := parseFields(in)
	if err != nil {
		return nil, err
	}
	x := &Index{Name: in.Name, fields: fields, shardOf: map[string]string{}}
	for _, entry := range weights {
		name, _ := entry.Value.(string)
		if name == "" {
			return nil, fmt.Errorf("the index names no file for tensor %q; download it again", entry.Key)
		}
		x.shardOf[entry.Key] = path.Clean(name)
	}
	return x, nil
}

func (x *Index) shardNames() []string {
	distinct := map[string]bool{}
	for _, name := range x.shardOf {
		distinct[name] = true
	}
	// Shorter first, so that shard 2 comes before shard 10 even without leading zeros.
	return slices.SortedFunc(maps.Keys(distinct), func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
}

// Shards implements [model.Format.Shards].
func Shards(in model.Input) []string {
	if isIndex(in.Source) {
		if x, err := parse(in); err == nil {
			return x.shardNames()
		}
	}
	return nil
}

// Reader returns the [model.Format.Read] that takes an index as well as a single file. The
// container of an index has that as its Origin.Native, and the origin of the first shard otherwise.
func Reader(readFile func(model.Input) (*model.Container, error)) func(model.Input) (*model.Container, error) {
	return func(in model.Input) (*model.Container, error) {
		if in.Shards != nil {
			return new(Index).read(in, in.Shards, readFile)
		}
		if !isIndex(in.Source) {
			return readFile(in)
		}
		x, err := parse(in)
		if err != nil {
			return nil, err
		}
		if len(x.shardOf) == 0 {
			return nil, errors.New(`the "weight_map" of the index names no tensor; export the model again`)
		}
		return x.read(in, x.shardNames(), readFile)
	}
}

func (x *Index) read(in model.Input, names []string, readShard func(model.Input) (*model.Container, error)) (*model.Container, error) {
	x.Shards = make([]Shard, len(names))
	err := formatkit.ReadShards(in, names, func(i int, file model.Input) (int, error) {
		c, err := readShard(file)
		if err != nil {
			return 0, err
		}
		x.Shards[i] = Shard{Name: file.Name, Container: c}
		return len(c.Tensors), nil
	})
	if err != nil {
		return nil, err
	}
	c := x.join()
	c.Metadata, c.Origin.Format = Metadata(x.Shards), x.Shards[0].Origin.Format
	c.Origin.Native = x
	return c, nil
}

// join takes every tensor of every shard, as transformers does, whatever the index says of it.
// The index only decides between two of one name.
func (x *Index) join() *model.Container {
	present, atHome := map[string]bool{}, map[string]bool{}
	for _, shard := range x.Shards {
		for _, t := range shard.Tensors {
			present[t.Name], atHome[t.Name] = true, atHome[t.Name] || x.shardOf[t.Name] == shard.Name
		}
	}
	c := &model.Container{}
	for i := range x.Shards {
		shard := &x.Shards[i]
		shard.Tensors = slices.DeleteFunc(shard.Tensors, func(t *model.Tensor) bool {
			if !atHome[t.Name] || x.shardOf[t.Name] == shard.Name {
				return false
			}
			shard.Shadowed = append(shard.Shadowed, t.Name)
			shard.Origin.LeftOut = append(shard.Origin.LeftOut, model.Omission{
				Name: t.Name, Size: t.Size(), Data: t.Data(), Copy: true, Reason: "the index takes a tensor of this name from another shard",
			})
			return true
		})
		for _, omission := range shard.Origin.LeftOut {
			omission.File = shard.Name
			c.Origin.LeftOut = append(c.Origin.LeftOut, omission)
		}
		c.Tensors, c.Origin.Notices = append(c.Tensors, shard.Tensors...), append(c.Origin.Notices, shard.Origin.Notices...)
		if c.Origin.Incomplete == nil {
			c.Origin.Incomplete = shard.Origin.Incomplete
		}
	}
	absent := slices.DeleteFunc(slices.Sorted(maps.Keys(x.shardOf)), func(name string) bool { return present[name] })
	if len(absent) > 0 {
		c.Origin.Incomplete = append(c.Origin.Incomplete, fmt.Sprintf("the index lists tensors that no shard "+
			"holds: %s; take the index and all shards from one revision", printable.Some(absent)))
	}
	return c
}

// Metadata returns that of a model with the given shards: each key as the first shard that has it says.
func Metadata(shards []Shard) (all model.Metadata) {
	seen := map[string]bool{}
	for _, shard := range shards {
		for _, entry := range shard.Metadata {
			if !seen[entry.Key] {
				seen[entry.Key], all = true, append(all, entry)
			}
		}
	}
	return all
}
