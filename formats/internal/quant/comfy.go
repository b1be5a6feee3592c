package quant

import (
	"errors"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ComfyUI marks a file that has scales with one tensor or, of late, with a key or a tensor in each layer.
const (
	comfyMarker      = "scaled_fp8"
	comfyMetadata    = "_quantization_metadata"
	comfyLayerMarker = "comfy_quant"
)

// refuseComfyKernels names what ComfyUI lays out for its own kernels, with rotated weights or
// swizzled scales. Such a file has no config, so the usual advice to supply one would mislead.
func refuseComfyKernels(l *layer) (*model.Tensor, error) {
	if !l.hasComfyMetadata && l.tensors[l.sibling(comfyLayerMarker)] == nil {
		return nil, nil
	}
	if scale := l.tensors[l.codes.Name+"_scale"]; holdsCodes(l.codes) || scale != nil && wordBits(scale) == 8 {
		return nil, mmapio.Mark(errors.ErrUnsupported, errors.New(
			"of ComfyUI's quantizations ztfs knows only plain FP8, not NVFP4, MXFP8 or integers; use the model's FP8 or unquantized file"))
	}
	return nil, nil
}
