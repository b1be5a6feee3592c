package quant

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ComfyUI marks a file that has scales with one tensor or, of late, describes each layer in a key or in a tensor.
const (
	comfyMarker      = "scaled_fp8"
	comfyMetadata    = "_quantization_metadata"
	comfyLayerMarker = "comfy_quant"
)

const comfyLayerKeys keys = `format convrot convrot_groupsize params orig_shape
	group_size per_row orig_dtype full_precision_matrix_mult`

// readComfyLayers returns the descriptions that the metadata has, by module.
func readComfyLayers(metadata model.Metadata) (map[string]any, error) {
	entry, found := metadata.Find(comfyMetadata)
	if !found {
		return nil, nil
	}
	all := settings{Metadata: parseObject(entry.Value)}
	if all.Metadata == nil {
		err := fmt.Errorf("the key %s is not JSON; download or copy the model again", comfyMetadata)
		return nil, mmapio.Mark(mmapio.ErrCorrupt, err)
	}
	if err := all.only("format_version layers"); err != nil {
		return nil, unsupported("the key %s: %w", comfyMetadata, err)
	}
	return all.Object("layers").Map(), nil
}

// comfyDescription returns what ComfyUI has recorded of the layer, if anything.
func (l *layer) comfyDescription() (description settings, found bool, err error) {
	// The key may name a module without a prefix such as "model.diffusion_model.".
	for module := parentOf(l.codes.Name); module != ""; _, module, _ = strings.Cut(module, ".") {
		switch value := l.comfyLayers[module].(type) {
		case model.Metadata:
			return settings{Metadata: value}, true, nil
		case string:
			return settings{Metadata: model.Metadata{{Key: "format", Value: value}}}, true, nil
		}
	}
	marker := l.take(l.sibling(comfyLayerMarker))
	if marker == nil {
		return settings{}, false, nil
	}
	description, err = readObject(marker)
	return description, true, err
}

// comfy reads the layers that ComfyUI describes. Its older scale_weight is plain [fp8].
func comfy(l *layer) (*model.Tensor, error) {
	t := l.codes
	if leafOf(t.Name) != "weight" || isWideFloat(t) {
		return nil, nil
	}
	own, found, err := l.comfyDescription()
	if !found || err != nil {
		return nil, err
	}
	own.Metadata = slices.Concat(own.Metadata, own.Object("params"))
	format := own.text("format")
	if format == "" && isNarrowFloat(t) {
		format = string(t.DType())
	}
	err = cmp.Or(oneOf("format", cmp.Or(format, "(none given)"),
		"float8_e4m3fn", "float8_e5m2", "int8_tensorwise", "nvfp4", "mxfp8"), own.only(comfyLayerKeys))
	if err != nil {
		return nil, unsupported("of ComfyUI's quantizations, %w", err)
	}
	scale := l.take(t.Name+"_scale", l.sibling("scale_weight"))
	if scale == nil {
		return nil, missing(t.Name + "_scale")
	}

	var weight *model.Tensor
	switch format {
	case "nvfp4", "mxfp8":
		weight, err = l.comfyMicroscaled(format, scale)
	case "int8_tensorwise":
		weight, err = l.scaleFloats(vector.Multiply, t, scale)
	default:
		weight, err = l.scaleFloats(vector.Multiply, bytesAs(convert.DType(format), t), scale)
	}
	if err == nil && own.Get("convrot") == true {
		err = unrotate(weight, cmp.Or(own.number("convrot_groupsize"), 256))
	}
	if err != nil {
		return nil, err
	}
	return weight, unpad(weight, own.shape("orig_shape"))
}

// comfyMicroscaled reads NVFP4, whose pairs have the high nibble first, and MXFP8.
func (l *layer) comfyMicroscaled(format string, scales *model.Tensor) (*model.Tensor, error) {
	pairs := e2m1
	pairs.Places = &highNibbleFirst
	codes, b, scaleType := l.codes, nvfp4Block, convert.Float8E4M3FN
	if format == "mxfp8" {
		codes, b, scaleType = bytesAs(convert.Float8E4M3FN, codes), mxBlock, convert.Float8E8M0FNU
	} else if codes.DType() != convert.Uint8 {
		return nil, misfit(codes, "NVFP4")
	}
	values, err := narrowFloats(codes, pairs)
	if err != nil {
		return nil, err
	}
	scales, err = l.unswizzle(bytesAs(scaleType, scales), values.Shape, b.width)
	if err != nil {
		return nil, err
	}
	if format == "nvfp4" {
		second, err := l.need(codes.Name + "_scale_2")
		if err != nil {
			return nil, err
		}
		if scales, err = combine(scales, vector.Multiply, second); err != nil {
			return nil, err
		}
	}
	return l.scaleFloats(vector.Multiply, values, scales, b)
}

// unrotate undoes ConvRot, which multiplied each group of columns by a matrix that is its own inverse.
func unrotate(weight *model.Tensor, group int64) error {
	isPowerOf4 := bits.OnesCount64(uint64(group)) == 1 && bits.TrailingZeros64(uint64(group))%2 == 0
	if !isPowerOf4 || group < 4 || group > compute.Batch || len(weight.Shape) != 2 || weight.Shape[1]%group != 0 {
		return misfit(weight, "a convrot_groupsize of %d", group)
	}
	rotated := weight.Parts[0]
	weight.Parts[0].Data = compute.Units(weight.Size(), 4*group, func(dst []byte, first int64) error {
		for batch := range slices.Chunk(dst, compute.ScratchBytes) {
			if err := mmapio.ReadFull(rotated.Data, batch, 4*group*first); err != nil {
				return err
			}
			vector.Hadamard(vector.Floats(batch), int(group))
			first += compute.Batch / group
		}
		return nil
	}, rotated)
	return nil
}

// unpad cuts a matrix to the shape that it had before it was padded to whole blocks, if that is known.
func unpad(weight *model.Tensor, shape []int64) error {
	if shape == nil || slices.Equal(shape, weight.Shape) {
		return nil
	}
	padded := weight.Shape
	areMatrices := len(shape) == 2 && len(padded) == 2
	if !areMatrices || min(shape[0], shape[1]) < 1 || shape[0] > padded[0] || shape[1] > padded[1] {
		return misfit(weight, "its orig_shape %s", convert.FormatShape(shape))
	}
	weight.Shape, weight.Parts[0].Data = shape, crop(weight.Data(), shape[0], 4*padded[1], 4*shape[1])
	return nil
}
