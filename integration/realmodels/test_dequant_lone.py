"""Schemes whose files say what they hold, and AutoRound, against their own libraries."""

import copy
import json

import comfy_kitchen.tensor as comfy
import pytest
import torch
from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp
from optimum import quanto
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchao import quantization as ao
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def converted(ztfs, tmp_path):
    """converted(source) returns its tensors after --dtype, and checks that nothing calls them quantized."""

    def convert(source):
        ztfs("convert", source, tmp_path / "plain.safetensors", "--dtype", "float32")
        with safe_open(tmp_path / "plain.safetensors", "pt") as file:
            assert set(file.metadata() or {}) <= {"format", "ztfs.types"}
        return load_file(tmp_path / "plain.safetensors")

    return convert


@pytest.fixture
def refusal(ztfs):
    def refuse(source):
        done = ztfs("ls", source, "--dtype", "float32", check=False)
        assert done.returncode == 1
        return done.stderr

    return refuse


def save_as_comfyui(path, layout, description, marker="tensor", shape=(144, 512), **options):
    """Saves one layer, described by a key or by a tensor, and returns its true weight."""
    codes, parameters = layout.quantize(torch.randn(shape), **options)
    tensors = {f"layer.weight{key}": t for key, t in layout.state_dict_tensors(codes, parameters).items()}
    if marker == "key":
        save_file(tensors, path, {"_quantization_metadata": json.dumps({"layers": {"layer": description}})})
    else:
        text = torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)
        save_file({**tensors, "layer.comfy_quant": text}, path)
    return layout.dequantize(codes, parameters)[: shape[0], : shape[1]]


@pytest.mark.parametrize("marker", ["key", "tensor"])
@pytest.mark.parametrize(
    ("layout", "description", "options"),
    [
        ("TensorCoreFP8", {"format": "float8_e4m3fn"}, {}),
        ("TensorCoreNVFP4", {"format": "nvfp4"}, {}),
        ("TensorCoreNVFP4", {"format": "nvfp4", "orig_shape": [700, 40]}, {"shape": (700, 40)}),
        ("TensorCoreMXFP8", {"format": "mxfp8"}, {"shape": (160, 96)}),
        ("TensorWiseINT8", {"format": "int8_tensorwise"}, {}),
        (
            "TensorWiseINT8",
            {"format": "int8_tensorwise", "convrot": True},
            {"convrot": True, "per_channel": True},
        ),
        (
            "TensorWiseINT8",
            {"format": "int8_tensorwise", "params": {"convrot": True, "convrot_groupsize": 16}},
            {"convrot": True, "per_channel": True, "convrot_groupsize": 16},
        ),
    ],
)
def test_comfyui(converted, tmp_path, layout, description, options, marker):
    path = tmp_path / "m.safetensors"
    want = save_as_comfyui(path, getattr(comfy, f"{layout}Layout"), description, marker, **options)
    torch.testing.assert_close(converted(path), {"layer.weight": want})


@pytest.mark.parametrize(
    ("layout", "name"), [("TensorCoreConvRotW4A4", "convrot_w4a4"), ("AsymW4A8Int8", "asym_w4a8_int8")]
)
def test_comfyuis_other_layouts_are_refused_by_name(refusal, tmp_path, layout, name):
    save_as_comfyui(tmp_path / "m.safetensors", getattr(comfy, f"{layout}Layout"), {"format": name})
    assert name in refusal(tmp_path / "m.safetensors")


def by_config(config):
    def quantize(weight):
        linear = torch.nn.Linear(*reversed(weight.shape), bias=False)
        linear.weight.data = weight
        ao.quantize_(linear, config)
        return linear.weight.detach()

    return quantize


TORCHAO = {
    "fp8-row": by_config(ao.Float8WeightOnlyConfig()),
    "fp8-tensor": lambda w: ao.Float8Tensor.from_hp(w, granularity=ao.PerTensor()),
    "int8": lambda w: ao.Int8Tensor.from_hp(w, granularity=ao.PerRow()),
    "int4-groups": by_config(
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), mapping_type=ao.MappingType.ASYMMETRIC)
    ),
    "nvfp4": lambda w: NVFP4Tensor.to_nvfp4(w, per_tensor_scale=torch.tensor(0.002)),
    "nvfp4-swizzled": lambda w: NVFP4Tensor.to_nvfp4(w, is_swizzled_scales=True),
    "mxfp8": lambda w: MXTensor.to_mx(w, torch.float8_e4m3fn),
    "mxfp4-swizzled": lambda w: MXTensor.to_mx(w, torch.float4_e2m1fn_x2, is_swizzled_scales=True),
}


def save_as_torchao(path, state):
    if path.suffix == ".pt":
        torch.save(state, path)
    else:
        tensors, metadata = flatten_tensor_state_dict(state)
        save_file(tensors, path, metadata)


@pytest.mark.parametrize("file", ["m.pt", "m.safetensors"])
@pytest.mark.parametrize("kind", TORCHAO)
def test_torchao(converted, tmp_path, kind, file):
    state = {"layer.weight": TORCHAO[kind](torch.randn(144, 192)), "layer.bias": torch.randn(144)}
    save_as_torchao(tmp_path / file, state)
    torch.testing.assert_close(converted(tmp_path / file), {key: t.dequantize() for key, t in state.items()})


def test_torchao_folds_in_the_scale_of_its_inputs(converted, tmp_path):
    weight = ao.Int8Tensor.from_hp(torch.randn(16, 32), ao.PerRow(), act_pre_scale=torch.rand(32) + 0.5)
    save_as_torchao(tmp_path / "m.safetensors", {"layer.weight": weight})
    want = torch.nn.functional.linear(torch.eye(32), weight).T
    torch.testing.assert_close(converted(tmp_path / "m.safetensors"), {"layer.weight": want})


@pytest.mark.parametrize("file", ["m.pt", "m.safetensors"])
def test_torchaos_layouts_for_a_gpu_are_refused_by_name(refusal, tmp_path, file):
    codes, scales = torch.zeros(1, 8, 32, 4, dtype=torch.int32), torch.ones(8, 8, 2, dtype=torch.bfloat16)
    weight = ao.Int4TilePackedTo4dTensor(codes, scales, [1, 128], torch.Size([8, 1024]))
    save_as_torchao(tmp_path / file, {"layer.weight": weight})
    assert "torchao's Int4TilePackedTo4dTensor" in refusal(tmp_path / file)


def save_as_quanto(path, weights):
    model = torch.nn.Sequential(torch.nn.Linear(256, 8), torch.nn.LayerNorm(8), torch.nn.Conv2d(4, 6, 3))
    plain = copy.deepcopy(model.state_dict())
    quanto.quantize(model, weights=weights, activations="qint8")
    quanto.freeze(model)
    save_file(model.state_dict(), path)
    return {name: model.get_parameter(name).dequantize().detach() for name in plain}


@pytest.mark.parametrize("weights", ["qint8", "qfloat8_e4m3fn", "qfloat8_e5m2"])
def test_quanto(converted, tmp_path, weights):
    want = save_as_quanto(tmp_path / "m.safetensors", weights)
    torch.testing.assert_close(converted(tmp_path / "m.safetensors"), want, atol=0, rtol=0)


def test_quantos_4_bits_are_refused_by_name(refusal, tmp_path):
    save_as_quanto(tmp_path / "m.safetensors", "qint4")
    assert "Quanto does not save the shape" in refusal(tmp_path / "m.safetensors")


@pytest.mark.parametrize(
    ("packing", "module"), [("auto_round", qlinear_torch), ("auto_round:auto_gptq", qlinear_torch_zp)]
)
def test_auto_round(converted, tmp_path, packing, module):
    config = {"quant_method": "auto-round", "packing_format": packing, "bits": 4, "group_size": 64}
    config["extra_config"], tensors, want = {}, {}, {}
    for bits in range(2, 9):
        size = 64 if bits == 4 else 32
        if bits != 4:  # By name, and by pattern.
            config["extra_config"][f"l{bits}" if bits % 2 else f".*{bits}"] = {
                "bits": bits,
                "group_size": size,
            }
        layer = module.QuantLinear(bits, size, 128, 32, bias=False)
        scales, zeros = (
            torch.rand(32, 128 // size) / 100 + 0.01,
            torch.randint(1, 1 << bits, (32, 128 // size)),
        )
        layer.device = "cpu"
        layer.pack(torch.nn.Linear(128, 32, bias=False), scales, zeros, device="cpu")
        tensors |= {f"l{bits}.{key}": t.contiguous() for key, t in layer.state_dict().items()}
        want[f"l{bits}.weight"] = layer(torch.eye(128)).T.half()
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps({"quantization_config": config}))
    save_file(tensors, tmp_path / "model/model.safetensors")
    got = {name: t.half() for name, t in converted(tmp_path / "model").items()}
    torch.testing.assert_close(got, want, atol=0, rtol=0)
