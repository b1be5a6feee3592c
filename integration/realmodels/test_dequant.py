"""--dequant gives what each scheme's own library gives for a checkpoint that the library packed."""

import importlib
import json
from functools import partial

import bitsandbytes.functional as bnb
import mlx.core as mx
import numpy as np
import pytest
import torch
import transformers
from awq.modules.act import ScaledActivation
from awq.modules.linear import WQLinear_GEMM, WQLinear_GEMV
from awq.utils.packing_utils import dequantize_gemm
from compressed_tensors import quantization as ct
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from gptqmodel.nn_modules.qlinear.fp8 import TorchFP8Linear
from gptqmodel.nn_modules.qlinear.torch import TorchLinear, TorchQuantEmbeddings
from gptqmodel.quantization import FORMAT, QuantizeConfig
from gptqmodel.quantization.config import FP8Config
from gptqmodel.utils import model as gptq
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def dequantized(ztfs, tmp_path):
    """dequantized(folder) returns the tensors of its conversion."""

    def convert(folder):
        ztfs("convert", folder, f"{tmp_path}/plain/", "--dequant")
        assert "quantization" not in (tmp_path / "plain/config.json").read_text()
        return load_file(tmp_path / "plain/model.safetensors")

    return convert


@pytest.fixture
def check(dequantized, tmp_path):
    """check(config, tensors, want) saves one layer, each tensor in a shard of its own, and compares."""

    def compare(config, tensors, want, name="weight"):
        folder, shards = tmp_path / "quantized", {}
        folder.mkdir()
        for number, (key, tensor) in enumerate(tensors.items(), 1):
            shards[f"layer.{key}"] = f"model-{number:05}-of-{len(tensors):05}.safetensors"
            save_file({f"layer.{key}": tensor.contiguous()}, folder / shards[f"layer.{key}"])
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
        got = dequantized(folder)
        assert {key: tensor.dtype for key, tensor in got.items()} == {f"layer.{name}": torch.float32}
        # Some libraries round to 16 bits at the end, and ztfs does not.
        assert torch.equal(got[f"layer.{name}"].to(want.dtype), want)

    return compare


def tiny_llama():
    config = transformers.LlamaConfig(
        hidden_size=128, intermediate_size=384, num_hidden_layers=1, num_attention_heads=4, vocab_size=50
    )
    return transformers.LlamaForCausalLM(config).eval()


@pytest.mark.parametrize(
    ("shape", "grid", "block"),
    [
        ((256, 384), (2, 3), [128, 128]),
        ((48, 64), (3, 2), [16, 32]),
        ((3, 128, 256), (3, 1, 2), [128, 128]),
        ((7, 9), (7, 1), None),
        ((7, 9), (), None),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8(check, shape, grid, block, dtype):
    weight, scale = torch.randn(shape).to(dtype), torch.rand(grid)
    want = Fp8Dequantize(None)._dequantize_one(weight, scale, torch.float32)
    config = {"quant_method": "fp8", "weight_block_size": block}
    check(config, {"weight": weight, "weight_scale_inv": scale}, want)


@pytest.mark.parametrize(("method", "block"), [("tensor", None), ("row", None), ("block", [16, 32])])
def test_fp8_of_gptqmodel_divides(check, method, block):
    options = {"weight_scale_method": method, "weight_block_size": block}
    layer, linear = TorchFP8Linear(8, -1, True, False, 64, 32, **options), torch.nn.Linear(64, 32, bias=False)
    layer.pack_original(linear, None, None)
    want = layer.dequantize_weight(dtype=torch.float32).T
    torch.testing.assert_close(want, linear.weight.data, atol=0.01, rtol=0)
    check(FP8Config(**options).to_dict(), layer.state_dict(), want)


def linear_on_grid(codes, zeros, scales, groups):
    """Returns a layer whose weights are those of the given codes."""
    layer = torch.nn.Linear(*reversed(codes.shape), bias=False)
    layer.weight.data = (codes - zeros[:, groups]) * scales[:, groups].float()
    return layer


@pytest.mark.parametrize(("group_size", "shuffled"), [(32, True), (64, False), (-1, False)])
@pytest.mark.parametrize(
    ("checkpoint_format", "bits"),
    [(name, bits) for name in ("gptq", "gptq_v2") for bits in (2, 3, 4, 8)]
    + [("gptq_p", bits) for bits in (3, 5, 6, 7)],
)
def test_gptq(check, checkpoint_format, bits, group_size, shuffled):
    outputs, inputs, kind = 96, 160, FORMAT(checkpoint_format)
    groups = torch.arange(inputs, dtype=torch.int32) // (group_size if group_size > 0 else inputs)
    groups = groups[torch.randperm(inputs)] if shuffled else groups
    random = partial(torch.randint, 1 << bits)
    zeros = random((outputs, int(groups.max()) + 1))
    scales = (torch.rand(zeros.shape) + 0.1).half()
    layer = TorchLinear(bits, group_size, False, shuffled, inputs, outputs, format=kind)
    layer.pack_original(
        linear_on_grid(random((outputs, inputs)), zeros, scales, groups), scales, zeros, groups
    )
    want = layer.dequantize_weight().T
    config = QuantizeConfig(bits=bits, group_size=group_size, sym=False, desc_act=shuffled, format=kind)
    if checkpoint_format == "gptq":
        gptq.convert_gptq_v2_to_v1_format_module(layer, config)
    check(config.to_dict(), layer.state_dict(), want)


@pytest.mark.parametrize(("bits", "shuffled"), [(3, False), (4, True), (8, False)])
def test_gptq_embedding(dequantized, tmp_path, bits, shuffled):
    tokens, width = 160, 64
    groups = (torch.randperm if shuffled else torch.arange)(tokens, dtype=torch.int32) // 32
    zeros, scales = torch.randint(1 << bits, (width, 5)), (torch.rand(width, 5) + 0.1).half()
    want = linear_on_grid(torch.randint(1 << bits, (width, tokens)), zeros, scales, groups).weight.data.T
    layer = TorchQuantEmbeddings(bits, 32, False, shuffled, tokens, width, format=FORMAT.GPTQ_V2)
    layer.pack_original(torch.nn.Embedding.from_pretrained(want), scales, zeros, groups)
    config = QuantizeConfig(bits=bits, group_size=32, sym=False, desc_act=shuffled, format=FORMAT.GPTQ_V2)
    save_model(tmp_path / "quantized", config.to_dict(), {"model.embed_tokens": layer})
    got = dequantized(tmp_path / "quantized")["model.embed_tokens.weight"]
    assert torch.equal(got.half(), layer(torch.arange(tokens)))


def save_model(folder, config, modules):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    tensors = {
        f"{name}.{key}": t for name, module in modules.items() for key, t in module.state_dict().items()
    }
    save_file({key: t.contiguous() for key, t in tensors.items()}, folder / "model.safetensors")


@pytest.mark.parametrize(("act", "matrix"), [("act", "c_proj"), ("gelu_impl", "dense_4h_to_h")])
def test_awq_folds_a_scaled_activation_into_the_next_matrix(dequantized, tmp_path, act, matrix):
    zeros, scales = torch.randint(16, (32, 2)), (torch.rand(32, 2) + 0.1).half()
    linear = linear_on_grid(torch.randint(16, (32, 64)), zeros, scales, torch.arange(64) // 32)
    layer = WQLinear_GEMM.from_linear(linear, 4, 32, scales=scales.T, zeros=zeros.T)
    activation = ScaledActivation(torch.nn.Identity(), torch.rand(64) + 0.5)
    config = transformers.AwqConfig(group_size=32).to_dict()
    save_model(tmp_path / "quantized", config, {f"mlp.{act}": activation, f"mlp.{matrix}": layer})
    want = linear(activation(torch.eye(64)[None]))[0].T.detach()
    torch.testing.assert_close(dequantized(tmp_path / "quantized"), {f"mlp.{matrix}.weight": want})


@pytest.mark.parametrize("group_size", [32, 128])
@pytest.mark.parametrize("version", ["gemm", "gemv"])
def test_awq(check, version, group_size):
    outputs, inputs = 96, 384
    zeros = torch.randint(16, (outputs, inputs // group_size))
    scales = (torch.rand(zeros.shape) + 0.1).half()
    groups = torch.arange(inputs) // group_size
    linear = linear_on_grid(torch.randint(16, (outputs, inputs)), zeros, scales, groups)
    layer = WQLinear_GEMM.from_linear(linear, 4, group_size, scales=scales.T, zeros=zeros.T)
    want = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, group_size).T
    if version == "gemv":  # Only a GPU can unpack it.
        layer = WQLinear_GEMV.from_linear(linear, 4, group_size, scales=scales, zeros=zeros)
    config = {"quant_method": "awq", "bits": 4, "group_size": group_size, "version": version}
    check(config, layer.state_dict(), want)


@pytest.mark.parametrize(("shape", "block"), [((37, 21), 64), ((300, 257), 128)])
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_bitsandbytes_4bit(check, kind, double, shape, block):
    weight = torch.randn(shape)
    codes, state = bnb.quantize_4bit(weight, blocksize=block, compress_statistics=double, quant_type=kind)
    helpers = {f"weight.{key}": tensor for key, tensor in state.as_dict(packed=True).items()}
    state.shape = torch.Size([1, weight.numel()])  # Its CPU kernel needs blocks that span no rows.
    want = bnb.dequantize_4bit(codes, state).reshape(shape)
    check({"quant_method": "bitsandbytes", "load_in_4bit": True}, {"weight": codes, **helpers}, want)


def test_bitsandbytes_int8(check):
    codes, largest, _ = bnb.int8_vectorwise_quant(torch.randn(37, 21).half())
    tensors = {"weight": codes, "SCB": largest, "weight_format": torch.tensor(0, dtype=torch.uint8)}
    want = bnb.int8_vectorwise_dequant(codes, largest)
    check({"quant_method": "bitsandbytes", "load_in_8bit": True}, tensors, want)


def test_transformers_runs_what_it_saved_with_bitsandbytes(mount, tmp_path):
    tiny_llama().save_pretrained(tmp_path / "plain")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=config)
    model.save_pretrained(tmp_path / "nf4")
    ours = transformers.AutoModelForCausalLM.from_pretrained(mount(tmp_path / "nf4") / ".dequant/.export")
    assert not hasattr(ours.config, "quantization_config")
    assert torch.equal(ours(TOKENS).logits, model.dequantize(torch.float32)(TOKENS).logits)


@pytest.mark.parametrize("option", ["load_in_4bit", "load_in_8bit"])
def test_gpt2_gets_its_own_shapes_back(dequantized, tmp_path, option):
    original = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(n_embd=64, n_head=2, n_layer=1, vocab_size=50)
    )
    original.save_pretrained(tmp_path / "original")
    config = transformers.BitsAndBytesConfig(**{option: True})
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "original", quantization_config=config)
    model.save_pretrained(tmp_path / "quantized")
    for name, got in dequantized(tmp_path / "quantized").items():
        want = original.get_parameter(name).data
        assert (got - want).norm() <= 0.2 * want.norm(), name


def from_mlx(array):
    return torch.from_numpy(np.array(array))


@pytest.mark.parametrize(
    ("mode", "bits", "group_size"),
    [("affine", bits, size) for bits in (2, 3, 4, 5, 6, 8) for size in (32, 128)]
    + [("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)],
)
def test_mlx(check, mode, bits, group_size):
    config = {"group_size": group_size, "bits": bits, "mode": mode}
    parts = mx.quantize(mx.array(torch.randn(3, 5, 384).numpy()), **config)
    want = from_mlx(mx.dequantize(*parts, **config, dtype=mx.float32))
    check(config, dict(zip(["weight", "scales", "biases"], map(from_mlx, parts), strict=False)), want)


@pytest.mark.parametrize("shape", [(3, 5, 2), (2, 700, 13)])
def test_gpt_oss(check, shape):
    blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
    scales = torch.randint(110, 140, shape, dtype=torch.uint8)
    want = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    check({"quant_method": "mxfp4"}, {"up_proj_blocks": blocks, "up_proj_scales": scales}, want, "up_proj")


def calibrate(layer):
    """Sets a layer's scales from the range of the weights that share each."""
    args, weight = layer.quantization_scheme.weights, layer.weight.data
    rows, columns = (*layer.weight_scale.shape, 1)[:2]
    tiles = weight.reshape(rows, -1, columns, weight.shape[1] // columns)
    overall = generate_gparam(weight.min(), weight.max()) if hasattr(layer, "weight_global_scale") else None
    scale, zero = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), args, overall)
    for name, value in ("weight_scale", scale), ("weight_zero_point", zero), ("weight_global_scale", overall):
        if hasattr(layer, name):
            getattr(layer, name).data.copy_(value.reshape(getattr(layer, name).shape))


def compressed_llama(folder, presets):
    """Saves a model whose layers have the given presets, and returns its compressor too."""
    model = tiny_llama()
    groups = {name: ct.preset_name_to_scheme(name, [target]) for name, target in presets.items()}
    ct.apply_quantization_config(model, ct.QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.config.save_pretrained(folder)
    save_file({key: t.contiguous() for key, t in model.state_dict().items()}, folder / "model.safetensors")
    compressor.update_config(folder)
    return model, compressor


INTEGERS = ["W2A16", "W3A16", "W4A16", "W4A16_ASYM", "W5A16", "W6A16", "W7A16", "W8A16", "W8A8", "W4A8"]
FLOATS = ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4", "NVFP4A16", "MXFP4", "MXFP6A16", "MXFP8"]


@pytest.mark.parametrize(
    "presets",
    [{name: "Linear"} for name in INTEGERS + FLOATS]
    + [{"W4A16": "re:.*mlp.*proj", other: "re:.*attn.*proj"} for other in ("W8A16", "FP8_BLOCK", "NVFP4A16")],
    ids="+".join,
)
def test_compressed_tensors(dequantized, tmp_path, presets):
    model, compressor = compressed_llama(tmp_path / "quantized", presets)
    got = dequantized(tmp_path / "quantized")
    assert set(got) == set(tiny_llama().state_dict())
    compressor.decompress_model(model)
    for name, tensor in got.items():
        want = model.get_parameter(name).data
        # It computes its 4-bit floats in bfloat16, which rounds the scale and then the product.
        torch.testing.assert_close(tensor, want.float(), atol=0, rtol=2**-7 if want.itemsize == 2 else 0)


def test_a_codebook_is_refused_by_name(ztfs, tmp_path):
    groups = {"all": ct.preset_name_to_scheme("LUTB", ["Linear"])}
    tiny_llama().save_pretrained(tmp_path)
    ModelCompressor(ct.QuantizationConfig(config_groups=groups)).update_config(tmp_path)
    done = ztfs("ls", tmp_path, "--dequant", check=False)
    assert done.returncode == 1
    assert "ztfs does not know the" in done.stderr


@pytest.fixture
def modelopt(monkeypatch):
    # It still decorates with torch.jit.script, which this torch lacks.
    monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    importlib.import_module("modelopt.torch.export")
    return importlib.import_module("modelopt.torch")


@pytest.mark.parametrize(
    "preset", ["FP8_DEFAULT", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4_DEFAULT", "W4A16_NVFP4", "NVFP4_MLP_ONLY"]
)
def test_modelopt(modelopt, dequantized, tmp_path, preset):
    model, quantization = tiny_llama(), modelopt.quantization
    model.config.architectures = [type(model).__name__]
    want = {name: t.clone() for name, t in model.state_dict().items()}
    quantization.quantize(model, getattr(quantization, f"{preset}_CFG"), lambda model: model(TOKENS))
    modelopt.export.export_hf_checkpoint(model, export_dir=tmp_path / "quantized")
    stored = load_file(tmp_path / "quantized/model.safetensors")
    quantized = [name for name in want if f"{name}_scale" in stored]
    assert quantized
    for name in quantized:
        codes, scale, shape = stored[name], stored[f"{name}_scale"], want[name].shape
        if codes.dtype == torch.uint8:
            want[name] = quantization.qtensor.NVFP4QTensor(shape, torch.float32, codes).dequantize(
                scale=scale, double_scale=stored[f"{name}_scale_2"], block_sizes={-1: 16}
            )
        else:
            fp8 = quantization.qtensor.FP8QTensor(shape, torch.float32, codes)
            want[name] = fp8.dequantize(scale=scale.reshape(-1, 1))
    torch.testing.assert_close(dequantized(tmp_path / "quantized"), want, atol=0, rtol=0)
