// Package partitioned reads the folder of a partitioned torch-sla save:
// metadata.json, which is the entry file, and partition_N.safetensors.
package partitioned

import (
	"bytes"
	"errors"
	"fmt"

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
var Format = &model.Format{Name: formatName, Entries: []string{entryFile}, Detect: detect, Read: read, Shards: shards}

func detect(head []byte, _ mmapio.Source) bool {
	text := bytes.TrimLeft(head, "\ufeff \t\r\n")
	return bytes.HasPrefix(text, []byte("{")) && !bytes.Contains(head, []byte{0}) &&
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
	for r := range count {
		partition, err := readPartition(in, fileName(r))
		if err != nil {
			return nil, model.ShardError(fileName(r), err)
		}
		for _, t := range partition.Tensors {
			renamed := *t
			renamed.Name = torchsla.Prefix(r) + t.Name
			c.Tensors = append(c.Tensors, &renamed)
		}
	}
	return c, nil
}

func fileName(r int) string { return torchsla.Prefix(r) + "safetensors" }

func shards(in model.Input) (names []string) {
	metadata, _ := readMetadata(in.Source) // Read reports what is wrong with it.
	for r := range torchsla.Partitions(metadata) {
		names = append(names, fileName(r))
	}
	return names
}

func readMetadata(src mmapio.Source) (model.Metadata, error) {
	if src.Size() > maxEntryBytes {
		return nil, fmt.Errorf("its %d bytes exceed the limit of %d for a partitioned save's %s", src.Size(), maxEntryBytes, entryFile)
	}
	text, err := mmapio.ReadAll(src)
	if err != nil {
		return nil, err
	}
	value, err := model.ParseJSON(text)
	metadata, _ := value.(model.Metadata)
	return metadata, err
}

func readPartition(in model.Input, name string) (c *model.Container, err error) {
	in.Name = name
	if in.Source, err = in.Folder.Open(name); err != nil {
		return nil, err
	}
	return safetensors.Format.Read(in)
}
