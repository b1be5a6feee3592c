package spelling

import (
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// gpt-oss stores its experts as X_blocks, of 16 bytes that pair neighbouring values, and X_scales, of one exponent
// for each. ggml's MXFP4 has the exponent first, and then pairs value j with j+16. So neither way rounds.
// Both have the rows of GGUF, though transformers' dense form is transposed.

const (
	codeBytes, blockBytes     = 16, 17
	codesSuffix, scalesSuffix = "_blocks", "_scales"
	// blocksAtOnce bounds the memory of one read.
	blocksAtOnce = 1 << 12
)

// KeepMXFP4 returns dense, which is source dequantized, with the experts marked by the blocks that they came from.
// It reports whether those are all the weights that were dequantized.
func KeepMXFP4(source, dense *model.Model) (_ *model.Model, all bool) {
	stored := model.ByName(source.Tensors)
	tensors, all := slices.Clone(dense.Tensors), true
	for i, tensor := range tensors {
		codes, scales := stored[tensor.Name+codesSuffix], stored[tensor.Name+scalesSuffix]
		switch {
		case stored[tensor.Name] == tensor:
		case codes != nil && scales != nil && len(tensor.Shape) == 3 && codes.Size() == codeBytes*scales.Size():
			origin := dequantization{tensor.Data(), convert.MXFP4, joinBlocks(codes, scales), true}
			tensors[i] = withData(tensor, tensor.DType(), tensor.Shape, origin)
		default:
			all = false
		}
	}
	return dense.WithTensors(tensors), all
}

func joinBlocks(codes, scales *model.Tensor) mmapio.Source {
	fill := func(dst []byte, first int64) error {
		count := min(len(dst)/blockBytes, blocksAtOnce)
		buffer := make([]byte, count*blockBytes)
		for batch := range slices.Chunk(dst, max(count, 1)*blockBytes) {
			n := len(batch) / blockBytes
			pairs, exponents := buffer[:n*codeBytes], buffer[n*codeBytes:n*blockBytes]
			if err := mmapio.ReadFull(codes.Data(), pairs, first*codeBytes); err != nil {
				return err
			}
			if err := mmapio.ReadFull(scales.Data(), exponents, first); err != nil {
				return err
			}
			for i, exponent := range exponents {
				from, to := (*[codeBytes]byte)(pairs[i*codeBytes:]), (*[blockBytes]byte)(batch[i*blockBytes:])
				to[0] = exponent
				for j := range codeBytes / 2 {
					low, high := from[j], from[j+codeBytes/2]
					to[1+2*j], to[2+2*j] = low&0x0f|high<<4, low>>4|high&0xf0
				}
			}
			first += int64(n)
		}
		return nil
	}
	return compute.Units(scales.Size()*blockBytes, blockBytes, fill, codes.Parts[0], scales.Parts[0])
}

// fromBlocks returns size bytes for each of ggml's blocks, which take copies out of it.
func fromBlocks(blocks *model.Tensor, size int, take func(dst []byte, block *[blockBytes]byte)) mmapio.Source {
	fill := func(dst []byte, first int64) error {
		buffer := make([]byte, min(len(dst)/size, blocksAtOnce)*blockBytes)
		for batch := range slices.Chunk(dst, blocksAtOnce*size) {
			n := len(batch) / size
			if err := mmapio.ReadFull(blocks.Data(), buffer[:n*blockBytes], first*blockBytes); err != nil {
				return err
			}
			for i := range n {
				take(batch[i*size:], (*[blockBytes]byte)(buffer[i*blockBytes:]))
			}
			first += int64(n)
		}
		return nil
	}
	return compute.Units(blocks.Size()/blockBytes*int64(size), int64(size), fill, blocks.Parts...)
}

// splitBlocks returns the codes and the scales of a stack of experts.
func splitBlocks(blocks *model.Tensor, name string) []*model.Tensor {
	shape := slices.Clone(blocks.Shape)
	shape[len(shape)-1] /= 2 * codeBytes
	codes := fromBlocks(blocks, codeBytes, func(dst []byte, block *[blockBytes]byte) {
		for j := range codeBytes / 2 {
			even, odd := block[1+2*j], block[2+2*j]
			dst[j], dst[j+codeBytes/2] = even&0x0f|odd<<4, even>>4|odd&0xf0
		}
	})
	scales := fromBlocks(blocks, 1, func(dst []byte, block *[blockBytes]byte) { dst[0] = block[0] })
	return []*model.Tensor{
		model.NewTensor(name+codesSuffix, convert.Uint8, slices.Concat(shape, []int64{codeBytes}), codes),
		model.NewTensor(name+scalesSuffix, convert.Uint8, shape, scales),
	}
}

// hasMXFP4Experts holds if every stack of experts in the GGUF is MXFP4.
func hasMXFP4Experts(t *translation) bool {
	return !slices.ContainsFunc(t.model.Tensors, func(tensor *model.Tensor) bool {
		return strings.HasSuffix(tensor.Name, "_exps.weight") && tensor.DType() != convert.MXFP4
	})
}

// mxfp4Experts has the experts come back as codes and scales, if they all can.
var mxfp4Experts = setting{toConfig: func(t *translation) {
	t.keepsBlocks = hasMXFP4Experts(t)
	if t.keepsBlocks {
		spared := []any{"model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"}
		t.config.Set("quantization_config", model.Metadata{
			{Key: "quant_method", Value: "mxfp4"}, {Key: "modules_to_not_convert", Value: spared},
		})
	}
}}
