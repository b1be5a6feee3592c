package pytorch

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const (
	nemoName                = "nemo"
	nemoConfig, nemoWeights = "model_config.yaml", "model_weights.ckpt"
	// maxNemoMembers bounds the search through a tar archive, which has no index.
	maxNemoMembers = 1000
)

// NemoFormat is the row in the table for NVIDIA NeMo's archive: a tar of a checkpoint, a config and a tokenizer.
var NemoFormat = &model.Format{
	Name:       nemoName,
	Extensions: []string{".nemo"},
	Detect: func(head []byte, src mmapio.Source) bool {
		if !bytes.HasPrefix(head[min(len(head), 257):], []byte("ustar")) {
			return false
		}
		members, _ := nemoMembers(src) // Reading reports it.
		return slices.ContainsFunc(members, func(m nemoMember) bool {
			return m.Name == nemoConfig || m.Name == nemoWeights
		})
	},
	Read: readNemo,
}

type nemoMember struct {
	model.File
	offset int64
}

// nemoMembers returns the files that it found before any error.
func nemoMembers(src mmapio.Source) (members []nemoMember, err error) {
	stream := mmapio.NewReader(src)
	archive := tar.NewReader(stream)
	for range maxNemoMembers {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		}
		if err != nil {
			return members, fmt.Errorf("its tar archive cannot be read: %w; download or copy it again", err)
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		offset, _ := stream.Seek(0, io.SeekCurrent)
		file := model.File{Name: path.Clean(header.Name), Data: mmapio.Slice(src, offset, header.Size)}
		members = append(members, nemoMember{file, offset})
		if header.Size > src.Size()-offset {
			return members, formatkit.CutOff(file.Name, offset+header.Size, src.Size())
		}
	}
	return members, fmt.Errorf("its members exceed the limit of %d; unpack it with tar", maxNemoMembers)
}

func readNemo(in model.Input) (*model.Container, error) {
	members, err := nemoMembers(in.Source)
	if err != nil {
		return nil, err
	}
	last := map[string]nemoMember{} // As tar unpacks them.
	for _, member := range members {
		last[member.Name] = member
	}
	weights, found := last[nemoWeights]
	if !found {
		return nil, fmt.Errorf("the archive has no %s; "+
			"unpack it with tar, and name the folder of its weights", nemoWeights)
	}
	in.Source = weights.Data
	c, err := readFile(in)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", nemoWeights, err)
	}
	c.Origin.Format = nemoName
	for _, t := range c.Tensors {
		for _, part := range t.Parts {
			if part.Stored != nil {
				part.Stored.Offset += weights.offset
			}
		}
	}
	for _, member := range members {
		switch {
		case member.offset == weights.offset:
		case last[member.Name].offset == member.offset && model.ValidFileName(member.Name):
			c.Files = append(c.Files, member.File)
		default:
			c.Origin.LeftOut = append(c.Origin.LeftOut, model.Omission{
				Name: member.Name, Size: member.Data.Size(), Data: member.Data,
				Reason: "its name is used twice, or is no plain path",
			})
		}
	}
	return c, nil
}
