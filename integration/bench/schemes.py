"""For each scheme of quantization: a layer of random codes, its settings, and its own library's way back."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

Tensors = dict[str, torch.Tensor]
GROUP = 128


@dataclass(frozen=True)
class Layer:
    library: str
    settings: dict[str, Any]
    tensors: Tensors
    # It returns the type and the order in memory that suit the library, which spares it work that ztfs does.
    dequantize: Callable[[Tensors], torch.Tensor]
    name: str = "weight"
    # What the file's metadata says of the weight.
    description: str = ""


def _words(*shape: int) -> torch.Tensor:
    return torch.randint(-(1 << 31), 1 << 31, shape, dtype=torch.int32)


def _scales(*shape: int) -> torch.Tensor:
    return torch.rand(shape) / 100 + 0.01


def fp8(grid: Callable[[int, int], tuple[int, ...]], outputs: int, inputs: int) -> Layer:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    def dequantize(t: Tensors) -> torch.Tensor:
        op = Fp8Dequantize(None)  # type: ignore[no-untyped-call, unused-ignore]
        return op._dequantize_one(t["weight"], t["weight_scale_inv"], torch.float32)

    weight = torch.randn(outputs, inputs).to(torch.float8_e4m3fn)
    tensors = {"weight": weight, "weight_scale_inv": _scales(*grid(outputs, inputs))}
    return Layer("transformers", {"quant_method": "fp8"}, tensors, dequantize)


def gptq(shuffled: bool, outputs: int, inputs: int) -> Layer:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module

    def dequantize(t: Tensors) -> torch.Tensor:
        layer.load_state_dict({**t, "qzeros": t["qzeros"].clone()}, assign=True)
        convert_gptq_v1_to_v2_format_module(layer, 4, torch.int32)
        return torch.as_tensor(layer.dequantize_weight()).T

    layer = TorchLinear(4, GROUP, False, shuffled, inputs, outputs).eval()
    tensors = {
        "qweight": _words(inputs // 8, outputs),
        "qzeros": _words(inputs // GROUP, outputs // 8),
        "scales": _scales(inputs // GROUP, outputs).half(),
        "g_idx": (torch.randperm if shuffled else torch.arange)(inputs, dtype=torch.int32) // GROUP,
    }
    return Layer("gptqmodel", {"quant_method": "gptq", "bits": 4, "group_size": GROUP}, tensors, dequantize)


def awq(outputs: int, inputs: int) -> Layer:
    from awq.utils.packing_utils import dequantize_gemm

    tensors = {
        "qweight": _words(inputs, outputs // 8),
        "qzeros": _words(inputs // GROUP, outputs // 8),
        "scales": _scales(inputs // GROUP, outputs).half(),
    }
    settings = {"quant_method": "awq", "bits": 4, "group_size": GROUP}
    return Layer("autoawq", settings, tensors, lambda t: dequantize_gemm(**t, bits=4, group_size=GROUP).T)


def _compressed(preset: str, format_name: str, tensors: Tensors) -> Layer:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme(preset, ["Linear"])
    compressor = BaseCompressor.get_value_from_registry(format_name)
    groups = {"all": scheme.model_dump(mode="json")}
    settings = {"quant_method": "compressed-tensors", "format": format_name, "config_groups": groups}
    return Layer(
        "compressed-tensors", settings, tensors, lambda t: compressor.decompress(t, scheme)["weight"]
    )


def compressed_int4(outputs: int, inputs: int) -> Layer:
    tensors = {
        "weight_packed": _words(outputs, inputs // 8),
        "weight_zero_point": _words(outputs // 8, inputs // GROUP),
        "weight_scale": _scales(outputs, inputs // GROUP).bfloat16(),
        "weight_shape": torch.tensor([outputs, inputs]),
    }
    return _compressed("W4A16_ASYM", "pack-quantized", tensors)


def nvfp4(outputs: int, inputs: int) -> Layer:
    tensors = {
        "weight_packed": _words(outputs, inputs // 8).view(torch.uint8),
        "weight_scale": (1e4 * _scales(outputs, inputs // 16)).to(torch.float8_e4m3fn),
        "weight_global_scale": torch.tensor([1e4]),
    }
    return _compressed("NVFP4A16", "nvfp4-pack-quantized", tensors)


def bitsandbytes_4bit(kind: str, double: bool, outputs: int, inputs: int) -> Layer:
    from bitsandbytes import functional

    def dequantize(t: Tensors) -> torch.Tensor:
        state = functional.QuantState.from_dict(
            {k: v for k, v in t.items() if k != "weight"}, t["weight"].device
        )
        return functional.dequantize_4bit(t["weight"], state)

    # Quantizing is slow on a CPU, so one small layer is repeated.
    repeats = max(outputs // 64, 1)
    small = torch.randn(outputs // repeats, inputs)
    codes, state = functional.quantize_4bit(small, compress_statistics=double, quant_type=kind)
    state.shape, state.absmax = torch.Size([outputs, inputs]), state.absmax.repeat(repeats)
    if double:
        state.state2.absmax = state.state2.absmax.repeat(repeats)
    helpers = {f"weight.{key}": tensor for key, tensor in state.as_dict(packed=True).items()}
    tensors = {"weight": codes.repeat(repeats, 1), **helpers}
    return Layer("bitsandbytes", {"quant_method": "bitsandbytes"}, tensors, dequantize)


def bitsandbytes_int8(outputs: int, inputs: int) -> Layer:
    from bitsandbytes.functional import int8_vectorwise_dequant

    tensors = {"weight": _words(outputs, inputs // 4).view(torch.int8), "SCB": _scales(outputs)}
    settings = {"quant_method": "bitsandbytes"}
    return Layer("bitsandbytes", settings, tensors, lambda t: int8_vectorwise_dequant(t["weight"], t["SCB"]))


def mlx(bits: int, outputs: int, inputs: int) -> Layer:
    import mlx.core as mx

    def dequantize(t: Tensors) -> torch.Tensor:
        codes, scales, biases = (mx.array(t[key].numpy()) for key in ("weight", "scales", "biases"))
        return torch.from_numpy(np.asarray(mx.dequantize(codes, scales, biases, group_size=64, bits=bits)))

    scales = _scales(outputs, inputs // 64)
    tensors = {
        "weight": _words(outputs, inputs * bits // 32).view(torch.uint32),
        "scales": scales,
        "biases": -scales * (1 << (bits - 1)),
    }
    return Layer("mlx", {"bits": bits, "group_size": 64}, tensors, dequantize)


def gpt_oss(outputs: int, inputs: int) -> Layer:
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def dequantize(t: Tensors) -> torch.Tensor:
        return convert_moe_packed_tensors(t["experts_blocks"], t["experts_scales"])

    grid = (2, outputs // 2, inputs // 32)
    tensors = {
        "experts_blocks": _words(*grid, 4).view(torch.uint8),
        "experts_scales": torch.randint(115, 125, grid, dtype=torch.uint8),
    }
    return Layer("transformers", {"quant_method": "mxfp4"}, tensors, dequantize, "experts")


def auto_round(outputs: int, inputs: int) -> Layer:
    """auto-round unpacks only within a forward pass, so gptqmodel stands in. The layout is the same."""
    layer = gptq(False, outputs, inputs)
    index = layer.tensors.pop("g_idx")
    layer.tensors["qzeros"].fill_(0x77777777)
    settings = {**layer.settings, "quant_method": "auto-round"}
    return Layer(layer.library, settings, layer.tensors, lambda t: layer.dequantize({**t, "g_idx": index}))


def torchao_fp8(outputs: int, inputs: int) -> Layer:
    from torchao.quantization import Float8Tensor

    def dequantize(t: Tensors) -> torch.Tensor:
        weight = Float8Tensor(t["_weight_qdata"], t["_weight_scale"], [1, inputs], dtype=torch.float32)
        return torch.as_tensor(weight.dequantize())

    codes = torch.randn(outputs, inputs).to(torch.float8_e4m3fn)
    tensors = {"_weight_qdata": codes, "_weight_scale": _scales(outputs, 1)}
    description = json.dumps({"_type": "Float8Tensor", "_data": {"block_size": [1, inputs]}})
    return Layer("torchao", {"quant_method": "torchao"}, tensors, dequantize, description=description)


def quanto_int8(outputs: int, inputs: int) -> Layer:
    from optimum.quanto import WeightQBytesTensor, qint8

    def dequantize(t: Tensors) -> torch.Tensor:
        codes = t["weight._data"]
        weight = WeightQBytesTensor(qint8, 0, codes.size(), codes.stride(), codes, t["weight._scale"], None)
        return torch.as_tensor(weight.dequantize())

    tensors = {
        "weight._data": _words(outputs, inputs // 4).view(torch.int8),
        "weight._scale": _scales(outputs, 1),
    }
    return Layer("optimum-quanto", {}, tensors, dequantize)


def _comfy(
    description: dict[str, Any], tensors: Tensors, dequantize: Callable[[Tensors], torch.Tensor]
) -> Layer:
    marker = torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)
    return Layer("comfy-kitchen", {}, {**tensors, "comfy_quant": marker}, dequantize)


def comfy_convrot(outputs: int, inputs: int) -> Layer:
    from comfy_kitchen.backends.eager.quantization import dequantize_int8_convrot_weight

    return _comfy(
        {"format": "int8_tensorwise", "convrot": True},
        {"weight": _words(outputs, inputs // 4).view(torch.int8), "weight_scale": _scales(outputs, 1)},
        lambda t: dequantize_int8_convrot_weight(t["weight"], t["weight_scale"], 256),
    )


def comfy_nvfp4(outputs: int, inputs: int) -> Layer:
    from comfy_kitchen.backends.eager.quantization import dequantize_nvfp4

    tensors = {
        "weight": _words(outputs, inputs // 8).view(torch.uint8),
        "weight_scale": (1e4 * _scales(outputs, inputs // 16)).to(torch.float8_e4m3fn),
        "weight_scale_2": torch.tensor(1e-4),
    }
    return _comfy(
        {"format": "nvfp4"},
        tensors,
        lambda t: dequantize_nvfp4(t["weight"], t["weight_scale_2"], t["weight_scale"], torch.float32),
    )


SCHEMES: dict[str, Callable[[int, int], Layer]] = {
    "fp8-tensor": partial(fp8, lambda outputs, inputs: ()),
    "fp8-row": partial(fp8, lambda outputs, inputs: (outputs, 1)),
    "fp8-block": partial(fp8, lambda outputs, inputs: (outputs // 128, inputs // 128)),
    "gptq": partial(gptq, False),
    "gptq-act-order": partial(gptq, True),
    "awq": awq,
    "compressed-int4": compressed_int4,
    "compressed-nvfp4": nvfp4,
    "bnb-nf4-double": partial(bitsandbytes_4bit, "nf4", True),
    "bnb-fp4": partial(bitsandbytes_4bit, "fp4", False),
    "bnb-int8": bitsandbytes_int8,
    "mlx-3bit": partial(mlx, 3),
    "mlx-4bit": partial(mlx, 4),
    "gpt-oss": gpt_oss,
    "auto-round": auto_round,
    "torchao-fp8": torchao_fp8,
    "quanto-int8": quanto_int8,
    "comfy-convrot": comfy_convrot,
    "comfy-nvfp4": comfy_nvfp4,
}
