package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
)

// layOver lays out c as the file that takes the place of one with the tensors old.
// Unless block is 0, their data stays where it is, or moves by whole blocks.
func layOver(name string, c *model.Container, old []*model.Tensor, block int64) (out model.Output, err error) {
	out.Name = name
	header, err := encodeHeader(c)
	if err == nil && block > 0 && len(old) > 0 {
		header, out.Shift, err = fitHeader(header, old, c.Tensors, block)
	}
	if err == nil {
		out.Data, err = joinFile(header, c)
	}
	return out, err
}

// fitHeader pads the header with spaces, which the format allows at its end.
func fitHeader(header []byte, old, edited []*model.Tensor, block int64) (_ []byte, shift int64, _ error) {
	start, err := formatkit.DataStart(old, edited, 1)
	if err != nil {
		return nil, 0, err
	}
	header = bytes.TrimRight(header, " ")
	shift = (max(int64(len(header))-start, 0) + block - 1) / block * block
	length := start + shift - lengthSize
	if length > maxHeader {
		return nil, 0, fmt.Errorf("the padded header would have %d bytes, and safetensors allows %d", length, maxHeader)
	}
	binary.LittleEndian.PutUint64(header, uint64(length))
	return append(header, bytes.Repeat([]byte{' '}, int(start+shift)-len(header))...), shift, nil
}
