"""diffusers loads what ztfs makes of its folders, and fuses an adapter to the same weights."""

import diffusers
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

UNet = diffusers.UNet2DConditionModel


@pytest.fixture
def unet():
    torch.manual_seed(0)
    return UNet(
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
    )


@pytest.fixture
def pipeline(unet):
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4}
    encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(vocab_size=50, **sizes))
    absent = dict.fromkeys(["vae", "tokenizer", "scheduler", "safety_checker", "feature_extractor"])
    return diffusers.StableDiffusionPipeline(
        unet=unet, text_encoder=encoder, requires_safety_checker=False, **absent
    )


def assert_same_weights(got, want):
    torch.testing.assert_close(got.state_dict(), want.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("saving", [{}, {"max_shard_size": "1MB"}, {"safe_serialization": False}], ids=str)
def test_a_folder_means_what_diffusers_loads(mount, unet, tmp_path, saving):
    unet.save_pretrained(tmp_path / "unet", **saving)
    want = UNet.from_pretrained(tmp_path / "unet")
    UNet.from_config(unet.config).half().save_pretrained(tmp_path / "unet", variant="fp16", **saving)
    assert_same_weights(UNet.from_pretrained(mount(tmp_path / "unet") / ".export"), want)


@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "500KB"]], ids=str)
def test_a_written_folder_loads(ztfs, unet, tmp_path, flags):
    unet.save_pretrained(tmp_path / "unet")
    ztfs("convert", tmp_path / "unet", f"{tmp_path}/half/", "--dtype", "float16", *flags)
    assert_same_weights(UNet.from_pretrained(tmp_path / "half", torch_dtype=torch.float16), unet.half())


def kohya_adapter(prefix, model, kinds):
    """Returns an adapter of rank 4 for the layers whose names hold one of the kinds."""
    tensors = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and any(kind in name for kind in kinds):
            key, (outputs, *inputs) = f"{prefix}_{name.replace('.', '_')}", layer.weight.shape
            tensors[f"{key}.lora_down.weight"] = torch.randn(4, *inputs)
            tensors[f"{key}.lora_up.weight"] = torch.randn(outputs, 4, *[1] * (len(inputs) - 1))
            tensors[f"{key}.alpha"] = torch.tensor(3.0)
    return tensors


def save_by_kohya(pipeline, part, path):
    if part == "unet":
        save_file(kohya_adapter("lora_unet", pipeline.unet, ["attentions", "resnets.0.conv"]), path)
    else:
        # kohya's names are those of transformers 4, whose encoder lay under text_model.
        save_file(kohya_adapter("lora_te_text_model", pipeline.text_encoder, ["self_attn", "mlp"]), path)


def save_by_diffusers(pipeline, part, path):
    model = getattr(pipeline, part)
    model = UNet.from_config(model.config) if part == "unet" else type(model)(model.config)
    targets = ["to_q", "to_out.0", "conv1", "q_proj", "fc1"]
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=targets, init_lora_weights=False)
    model.add_adapter(config)
    saved = {
        f"{part}_lora_layers": peft.get_peft_model_state_dict(model),
        f"{part}_lora_adapter_metadata": config.to_dict(),
    }
    pipeline.save_lora_weights(path.parent, weight_name=path.name, **saved)


@pytest.mark.parametrize("part", ["unet", "text_encoder"])
@pytest.mark.parametrize("save", [save_by_kohya, save_by_diffusers])
def test_an_adapter_merges_as_diffusers_fuses_it(ztfs, pipeline, tmp_path, save, part):
    adapter, merged = tmp_path / "style.safetensors", tmp_path / "merged.safetensors"
    getattr(pipeline, part).save_pretrained(tmp_path / "base")
    save(pipeline, part, adapter)
    ztfs("convert", tmp_path / "base", merged, "--lora", f"0.8:{adapter}")
    assert ztfs("diff", tmp_path / "base", merged, check=False).returncode == 1
    pipeline.load_lora_weights(tmp_path, weight_name=adapter.name)
    pipeline.fuse_lora(lora_scale=0.8)
    pipeline.unload_lora_weights()
    torch.testing.assert_close(load_file(merged), getattr(pipeline, part).state_dict())
