// Package pytorch reads what torch.save writes, in any layout, alone or sharded, as well as
// distributed checkpoints and plain pickles of arrays. It runs nothing: see package pickle.
package pytorch

import (
	"errors"
	"strings"

	"ztfs/formats/internal/shardindex"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const formatName = "pytorch"

// Format is the row of this format in the table.
var Format = &model.Format{
	Name:       formatName,
	Extensions: []string{".pt", ".pth", ".bin", ".ckpt", ".pth.tar"},
	Detect:     detect,
	Read:       shardindex.Reader(readFile),
	Shards:     shardindex.Shards,
}

func detect(head []byte, src mmapio.Source) bool {
	_, isIndex := shardindex.Detect(head, src)
	return isIndex || isZipCheckpoint(head, src) || isLegacy(head) || isTar(head)
}

func readFile(in model.Input) (*model.Container, error) {
	if strings.HasSuffix(in.Name, ".distcp") {
		return nil, errors.New("it is one rank's part of a distributed checkpoint; open its folder, which must have the hidden file .metadata")
	}
	checkpoints, err := load(in)
	if err != nil {
		return nil, err
	}
	return newWalker(in.Cache, checkpoints...).finish(formatName)
}

// load reads any layout of torch.save.
func load(in model.Input) ([]*checkpoint, error) {
	head, err := mmapio.Head(in.Source, model.HeadSize)
	var c *checkpoint
	switch {
	case err != nil:
	case zipfile.Detect(head):
		return loadZip(in)
	case isLegacy(head):
		c, err = loadLegacy(in)
	case isTar(head):
		c, err = loadTar(in)
	default:
		err = errors.New("it is no PyTorch checkpoint; download it again")
	}
	return []*checkpoint{c}, err
}
