package pytorch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/internal/tiles"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const distributedName = "pytorch-dcp"

// DistributedFormat is the row in the table for a folder that torch.distributed.checkpoint saved.
var DistributedFormat = &model.Format{
	Name:     distributedName,
	Entries:  []string{".metadata"},
	Fallback: true,
	Detect: func(head []byte, _ mmapio.Source) bool {
		head = head[:min(len(head), 80)] // The class of the saved value comes first.
		return isPickle(head) && bytes.Contains(head, []byte("torch.distributed.")) && bytes.Contains(head, []byte("checkpoint.metadata"))
	},
	Read: readDistributed,
}

// span is where one chunk or value lies, as a whole torch.save archive.
type span struct {
	model.Input
	offset int64
}

// distributed reads the .metadata of a checkpoint.
type distributed struct {
	*walker
	in model.Input
	// places holds each _StorageInfo by name and offsets.
	places map[string]any
	// taken is the bytes of each file that spans have taken.
	taken map[string]int64
}

func placeKey(name string, offsets any) string {
	numbers, _ := integers(offsets)
	return fmt.Sprint(numbers, name)
}

func pairsOf(value any) []any {
	_, pairs := contents(value)
	return pairs
}

func readDistributed(in model.Input) (*model.Container, error) {
	main, err := pickle.Load(in.Source, 0)
	if err != nil {
		return nil, err
	}
	entries, places := attribute(main.Value, "state_dict_metadata"), attribute(main.Value, "storage_data")
	if entries == nil || places == nil {
		return nil, errors.New("it does not say where the checkpoint's tensors are; save the checkpoint again")
	}
	d := &distributed{newWalker(in.Cache), in, map[string]any{}, map[string]int64{}}
	d.allow(main.End)
	for pair := range slices.Chunk(pairsOf(places), 2) {
		if name, _ := attribute(pair[0], "fqn").(string); d.spend(entryCost + len(name)) {
			d.places[placeKey(name, attribute(pair[0], "offset"))] = pair[1]
		}
	}
	for pair := range slices.Chunk(pairsOf(entries), 2) {
		name, _ := pair[0].(string)
		if !d.spend(len(name)) {
			break
		}
		if attribute(pair[1], "chunks") == nil {
			d.addValue(name)
		} else {
			t, err := d.tensor(name, pair[1])
			d.addTensor(name, t, err)
		}
	}
	return d.finish(distributedName)
}

// span fails for what is missing or damaged. Any other failure ends the whole reading.
func (d *distributed) span(name string, offsets any) (span, error) {
	place := d.places[placeKey(name, offsets)]
	file, _ := attribute(place, "relative_path").(string)
	offset, hasOffset := attribute(place, "offset").(int64)
	length, hasLength := attribute(place, "length").(int64)
	if file == "" || !hasOffset || !hasLength || min(offset, length) < 0 || max(offset, length) > maxElements {
		return span{}, errors.New(".metadata does not say where it is; save the checkpoint again")
	}
	if len(sequence(attribute(place, "transform_descriptors"))) > 0 {
		return span{}, mmapio.Mark(errors.ErrUnsupported, errors.New("it was saved through a stream extension; save the checkpoint without one"))
	}
	src, err := d.in.Folder.Open(file)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			d.fail(model.ShardError(file, err))
		}
		return span{}, model.ShardError(file, err)
	}
	if offset+length > src.Size() {
		return span{}, model.ShardError(file, model.CutOff("a chunk", offset+length, src.Size()))
	}
	// Otherwise a small checkpoint could have the same bytes parsed without end.
	if d.taken[file] += length; d.taken[file] > src.Size() {
		d.fail(fmt.Errorf("the chunks in %q overlap; save the checkpoint again", file))
	}
	return span{model.Input{Name: file, Source: mmapio.Slice(src, offset, length), Cache: d.in.Cache}, offset}, nil
}

// addValue shows what is no tensor itself, though it may hold some.
func (d *distributed) addValue(name string) {
	s, err := d.span(name, nil)
	var checkpoints []*checkpoint
	if err == nil {
		if checkpoints, err = load(s.Input); err != nil && !mmapio.Lasting(err) {
			d.fail(err)
		}
	}
	if err != nil {
		d.LeftOut = append(d.LeftOut, model.Omission{Name: name, Reason: err.Error()})
		return
	}
	for _, c := range checkpoints {
		c.prefix, c.file = name, ""
		for _, r := range c.records {
			r.stored.Offset += s.offset
		}
		d.add(c)
	}
}

// rankChunk is a box of a tensor, whose archive is parsed when it is first read.
type rankChunk struct {
	tiles.Box
	part func() (model.Part, error)
}

func (d *distributed) tensor(name string, entry any) (*model.Tensor, error) {
	properties, _ := attribute(entry, "properties").(*pickle.Object)
	dtype := attribute(properties, "dtype")
	if dtype == nil && properties != nil {
		dtype = at(sequence(properties.State), 0)
	}
	e := elementNamed(lastName(dtype))
	shape, hasShape := integers(attribute(entry, "size"))
	size, err := convert.Elements(append(slices.Clone(shape), e.size))
	if !hasShape || err != nil || size > maxElements {
		return nil, errors.New("its shape is damaged or too large")
	}
	stored := &model.Stored{Encoding: "chunked"}
	t := unpaired(model.NewTensor(name, e.dtype, shape, nil))
	chunks, err := d.chunks(name, sequence(attribute(entry, "chunks")), e, shape, stored)
	if t.Parts[0].Stored = stored; err != nil {
		t.Parts[0].Data = mmapio.Broken(size, err)
		return t, nil
	}
	stored.Verify = func() error { return verifyChunks(chunks) }
	t.Parts[0].Data = tiles.Assemble(append(slices.Clone(shape), e.size), func(wanted tiles.Box, visit func(tiles.Tile) error) error {
		return coverWith(chunks, wanted, visit)
	})
	return t, nil
}

var errUncovered = mmapio.Mark(mmapio.ErrCorrupt, errors.New("its chunks do not cover it exactly once; use the .metadata that all ranks saved together"))

func (d *distributed) chunks(name string, entries []any, e element, shape []int64, stored *model.Stored) (chunks []rankChunk, err error) {
	if e.size == 0 {
		return nil, fmt.Errorf("the size of a %s element is not known; convert the tensor in PyTorch", e.dtype)
	}
	whole := tiles.Box{Start: make([]int64, len(shape)+1), End: append(slices.Clone(shape), e.size)}
	missing := whole.Shared(whole)
	for _, entry := range entries {
		start, _ := integers(attribute(entry, "offsets"))
		sizes, _ := integers(attribute(entry, "sizes"))
		if !d.spend(tensorCost+len(name)) || len(start) != len(shape) || len(sizes) != len(shape) {
			return nil, errUncovered
		}
		if slices.Contains(sizes, 0) { // More ranks than rows.
			continue
		}
		box := tiles.Box{Start: append(start, 0), End: slices.Clone(whole.End)}
		for i, length := range sizes {
			if box.End[i] = start[i] + length; length > shape[i]-start[i] {
				return nil, errUncovered
			}
		}
		s, err := d.span(name, attribute(entry, "offsets"))
		if err != nil {
			return nil, err
		}
		if stored.Size += s.Source.Size(); len(chunks) == 0 {
			stored.File, stored.Offset = s.Name, s.offset
		}
		want := unpaired(model.NewTensor(name, e.dtype, sizes, nil))
		chunks = append(chunks, rankChunk{box, mmapio.Once(func() (model.Part, error) { return s.part(want) })})
		if missing -= box.Shared(whole); missing < 0 {
			break
		}
	}
	if missing != 0 {
		return nil, errUncovered
	}
	return chunks, nil
}
