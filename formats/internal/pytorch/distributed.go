package pytorch

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/pytorch/pickle"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

const (
	distributedName = "pytorch-dcp"
	// With use_collectives=False, each rank writes an index of its own.
	rankIndex, firstRankIndex = "__%d.metadata", "__0.metadata"
)

// DistributedFormat is the row in the table for a folder that torch.distributed.checkpoint saved.
var DistributedFormat = &model.Format{
	Name: distributedName,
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
	// entries describe the tensors and values, which come in the order of names.
	entries map[string]*savedEntry
	names   []string
	// taken is the bytes of each file that spans have taken.
	taken map[string]int64
}

// savedEntry is a TensorStorageMetadata or a BytesStorageMetadata, with the chunks of all ranks.
type savedEntry struct {
	description any
	chunks      []any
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
	d := &distributed{walker: newWalker(in.Cache), in: in, places: map[string]any{}, entries: map[string]*savedEntry{}, taken: map[string]int64{}}
	if err := d.addIndex(in.Name, in.Source); err != nil {
		return nil, err
	}
	for rank := 1; in.Name == firstRankIndex && d.err == nil; rank++ {
		name := fmt.Sprintf(rankIndex, rank)
		src, err := in.Folder.Open(name)
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err == nil {
			err = d.addIndex(name, src)
		}
		if err != nil {
			return nil, formatkit.ShardError(name, err)
		}
	}
	for i := 0; i < len(d.names) && d.err == nil; i++ {
		if name, e := d.names[i], d.entries[d.names[i]]; attribute(e.description, "chunks") == nil {
			d.addValue(name)
		} else {
			t, err := d.tensor(name, e)
			d.addTensor(name, t, err)
		}
	}
	return d.finish(distributedName)
}

// addIndex takes from an index whatever no earlier one has.
func (d *distributed) addIndex(file string, src mmapio.Source) error {
	main, err := pickle.Load(src, 0)
	if err != nil {
		return err
	}
	entries, places := attribute(main.Value, "state_dict_metadata"), attribute(main.Value, "storage_data")
	if entries == nil || places == nil {
		return errors.New("it does not say where the checkpoint's tensors are; save the checkpoint again")
	}
	d.allow(main.End)
	for pair := range slices.Chunk(pairsOf(entries), 2) {
		if name, _ := pair[0].(string); d.spend(entryCost + len(name)) {
			d.describe(name, pair[1])
		}
	}
	var repeated []string
	var size int64
	for pair := range slices.Chunk(pairsOf(places), 2) {
		name, _ := attribute(pair[0], "fqn").(string)
		if !d.spend(entryCost + len(name)) {
			break
		}
		if key := placeKey(name, attribute(pair[0], "offset")); d.places[key] == nil {
			d.places[key] = pair[1]
		} else {
			repeated, size = append(repeated, name), size+lengthOf(pair[1])
		}
	}
	if len(repeated) > 0 && file != d.in.Name {
		d.Origin.LeftOut = append(d.Origin.LeftOut, model.Omission{
			Name: printable.Some(repeated), File: file, Size: size,
			Reason: "an earlier rank saved the same part, which is shown; open this rank's index for its own",
		})
	}
	return nil
}

func (d *distributed) describe(name string, description any) {
	if d.entries[name] == nil {
		d.entries[name], d.names = &savedEntry{description: description}, append(d.names, name)
	}
	for _, chunk := range sequence(attribute(description, "chunks")) {
		if !d.spend(valueCost + len(name)) {
			return
		}
		if d.places[placeKey(name, attribute(chunk, "offsets"))] == nil {
			d.entries[name].chunks = append(d.entries[name].chunks, chunk)
		}
	}
}

// lengthOf returns the bytes that a _StorageInfo claims, bounded so that sums cannot overflow.
func lengthOf(place any) int64 {
	length, _ := attribute(place, "length").(int64)
	return min(max(length, 0), 1<<38)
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
			d.fail(formatkit.ShardError(file, err))
		}
		return span{}, formatkit.ShardError(file, err)
	}
	if offset+length > src.Size() {
		return span{}, formatkit.ShardError(file, formatkit.CutOff("a chunk", offset+length, src.Size()))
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
		d.Origin.LeftOut = append(d.Origin.LeftOut, model.Omission{Name: name, Size: lengthOf(d.places[placeKey(name, nil)]), Reason: err.Error()})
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
