// Package partitioned reads the folder of a partitioned torch-sla save:
// metadata.json, which is the entry file, and partition_N.safetensors.
package partitioned

import (
	"bytes"
	"errors"
	"fmt"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	entryFile  = "metadata.json"
	formatName = "torch-sla"
	// maxEntryBytes is ample: the file has some 200 bytes for each partition.
	maxEntryBytes = 64 << 20
)

// Format is the row of this format in the table.
var Format = &model.Format{Name: formatName, Detect: detect, Read: read, Shards: shards}

func detect(head []byte, _ mmapio.Source) bool {
	text := bytes.TrimSpace(model.ToUTF8(head))
	return bytes.HasPrefix(text, []byte("{")) && !bytes.Contains(text, []byte{0}) &&
		bytes.Contains(text, []byte(`"dsparse_tensor"`)) && !bytes.Contains(text, []byte(`"weight_map"`))
}

func read(in model.Input) (*model.Container, error) {
	metadata, err := readMetadata(in.Source)
	if err != nil {
		return nil, err
	}
	count := torchsla.Partitions(metadata)
	if count == 0 {
		return nil, errors.New(`a partitioned save needs "format": "dsparse_tensor" and a positive "num_partitions"; save the matrix again`)
	}
	c := &model.Container{Metadata: metadata, Origin: model.Origin{Format: formatName}}
	partitions := make([]*model.Container, count)
	err = formatkit.ReadShards(in, fileNames(count), func(r int, file model.Input) (_ int, err error) {
		if partitions[r], err = safetensors.Format.Read(file); err != nil {
			return 0, err
		}
		return len(partitions[r].Tensors), nil
	})
	if err != nil {
		return nil, err
	}
	for r, partition := range partitions {
		for _, t := range partition.Tensors {
			c.Tensors = append(c.Tensors, t.WithName(torchsla.Prefix(r)+t.Name))
		}
	}
	return c, nil
}

func fileNames(count int) (names []string) {
	for r := range count {
		names = append(names, torchsla.Prefix(r)+"safetensors")
	}
	return names
}

func shards(in model.Input) []string {
	metadata, _ := readMetadata(in.Source) // Read reports what is wrong with it.
	return fileNames(torchsla.Partitions(metadata))
}

func readMetadata(src mmapio.Source) (model.Metadata, error) {
	if src.Size() > maxEntryBytes {
		return nil, fmt.Errorf("its %d bytes exceed the limit of %d for a partitioned save's %s", src.Size(), maxEntryBytes, entryFile)
	}
	text, err := mmapio.ReadAll(src)
	if err != nil {
		return nil, err
	}
	return model.ParseObject(text)
}
