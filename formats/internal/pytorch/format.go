// Package pytorch reads what torch.save writes, in the zip and the legacy layout,
// alone or sharded. It runs nothing: see package pickle.
package pytorch

import (
	"bytes"
	"errors"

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
	// A trainer's folder has training_args.bin and optimizer.pt beside the weights.
	Entries: []string{"*.bin.index.json", "*.bin.index.*.json", "pytorch_model.bin", "diffusion_pytorch_model.bin", "adapter_model.bin"},
	Detect:  detect,
	Read:    shardindex.Reader(readFile),
	Shards:  shardindex.Shards,
}

func detect(head []byte, src mmapio.Source) bool {
	_, isIndex := shardindex.Detect(head, src)
	return isIndex || isZipCheckpoint(head, src) || isLegacy(head) || isTar(head)
}

// isTar recognizes the layout of PyTorch 0.1 by the names of its members.
func isTar(head []byte) bool {
	return bytes.HasPrefix(head[min(len(head), 257):], []byte("ustar")) && bytes.Contains(head, []byte("sys_info\x00"))
}

func readFile(in model.Input) (*model.Container, error) {
	head, err := mmapio.Head(in.Source, model.HeadSize)
	switch {
	case err != nil:
		return nil, err
	case zipfile.Detect(head):
		return readZip(in)
	case isLegacy(head):
		return readLegacy(in)
	case isTar(head):
		return nil, errors.New("it is a checkpoint in the tar layout of PyTorch 0.1; load it with torch.load and save it again")
	}
	return nil, errors.New("it is no PyTorch checkpoint; download it again")
}
