package safetensors

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

func readFile(in model.Input) (*model.Container, error) {
	text, err := readHeader(in.Source)
	if err != nil {
		return nil, err
	}
	entries, metadata, err := parseHeader(text)
	if err != nil {
		return nil, err
	}
	// Empty tensors share their offsets, and then the header's order decides.
	slices.SortFunc(entries, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.begin, b.begin), cmp.Compare(a.end, b.end), a.position-b.position)
	})
	start := lengthSize + int64(len(text))
	if err := checkCoverage(entries, start, in); err != nil {
		return nil, err
	}
	c := &model.Container{
		Tensors:  make([]*model.Tensor, len(entries)),
		Metadata: model.DecodeMetadata(metadata),
		Origin:   model.Origin{Format: formatName, Native: nativeOf(metadata)},
	}
	for i, e := range entries {
		dtype, known := dtypes[e.dtype]
		if !known {
			dtype = convert.Unknown(e.dtype)
		}
		stored := &model.Stored{File: in.Name, Offset: start + e.begin, Size: e.end - e.begin, Encoding: model.Raw}
		c.Tensors[i] = model.NewTensor(e.name, dtype, e.shape, mmapio.Slice(in.Source, stored.Offset, stored.Size))
		c.Tensors[i].Parts[0].Stored = stored
	}
	if isOneRank(in.Name, c) {
		c.Origin.Incomplete = []string{"this file has only one rank's share of its tensors; " +
			"name the folder that has the files of all ranks"}
	}
	return c, nil
}

func readHeader(src mmapio.Source) ([]byte, error) {
	var prefix [lengthSize]byte
	if src.Size() < lengthSize {
		return nil, formatkit.CutOff("the length of its header", lengthSize, src.Size())
	}
	if err := mmapio.ReadFull(src, prefix[:], 0); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(prefix[:])
	if length > maxHeader {
		return nil, fmt.Errorf("its header length of %d bytes exceeds the format's limit of %d, in a file of %d; download or export it again",
			length, maxHeader, src.Size())
	}
	if need := lengthSize + int64(length); need > src.Size() {
		return nil, formatkit.CutOff("its header", need, src.Size())
	}
	return mmapio.ReadAll(mmapio.Slice(src, lengthSize, int64(length)))
}

// checkCoverage checks that the sorted entries fill the file from start on, as the format demands.
func checkCoverage(entries []*entry, start int64, in model.Input) error {
	var last entry
	for _, e := range entries {
		switch {
		case e.begin < last.end:
			return fmt.Errorf("tensor %q overlaps %q at data offset %d; export the model again", e.name, last.name, e.begin)
		case e.begin > last.end:
			return fmt.Errorf("a gap of %d bytes before tensor %q belongs to no tensor; export the model again", e.begin-last.end, e.name)
		}
		last = *e
	}
	switch need, size := start+last.end, in.Source.Size(); {
	case need > size:
		return formatkit.CutOff("its tensor data", need, size)
	case need < size:
		return formatkit.TrailingError{File: in.Name, End: need, Size: size}
	}
	return nil
}
