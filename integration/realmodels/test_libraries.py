"""Folders of many models, as diffusers and transformers' Trainer write and load them."""

import json

import diffusers
import peft
import pytest
import torch
import transformers


@pytest.fixture
def pipeline():
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        layers_per_block=1,
        sample_size=8,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
    )
    sizes = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4}
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
    config = transformers.CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, **sizes)
    return diffusers.StableDiffusionPipeline(
        unet=unet,
        vae=diffusers.AutoencoderKL(block_out_channels=(32,), latent_channels=4),
        text_encoder=transformers.CLIPTextModel(config),
        tokenizer=transformers.CLIPTokenizer(
            {word: i for i, word in enumerate(words)}, [], model_max_length=8
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def image(pipeline):
    generator = torch.Generator().manual_seed(1)
    return pipeline("a b", num_inference_steps=2, generator=generator, output_type="pt").images


def load(folder):
    return diffusers.StableDiffusionPipeline.from_pretrained(folder, dtype=torch.float32)


def test_diffusers_loads_a_converted_pipeline_and_an_export(ztfs, mount, pipeline, tmp_path):
    pipeline.save_pretrained(tmp_path / "pipe")
    root = mount(tmp_path / "pipe")
    assert torch.equal(image(load(root / ".export")), image(pipeline))

    ztfs("convert", tmp_path / "pipe", f"{tmp_path}/half/", "--dtype", "bfloat16")
    want = image(pipeline.to(torch.bfloat16).to(torch.float32))
    for folder in (tmp_path / "half", root / ".as/bfloat16/.export"):
        assert torch.equal(image(load(folder)), want)


def test_each_component_gets_its_part_of_an_adapter(ztfs, mount, pipeline, tmp_path):
    pipeline.save_pretrained(tmp_path / "pipe")
    trained, saved = load(tmp_path / "pipe"), {}
    for part, targets in {"unet": ["to_q", "to_v", "conv1"], "text_encoder": ["q_proj", "fc1"]}.items():
        config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=targets, init_lora_weights=False)
        getattr(trained, part).add_adapter(config)
        saved[f"{part}_lora_layers"] = peft.get_peft_model_state_dict(getattr(trained, part))
        saved[f"{part}_lora_adapter_metadata"] = config.to_dict()
    pipeline.save_lora_weights(tmp_path, weight_name="style.safetensors", **saved)
    plain = image(pipeline)
    pipeline.load_lora_weights(tmp_path, weight_name="style.safetensors")
    pipeline.fuse_lora(lora_scale=0.8)
    pipeline.unload_lora_weights()
    want = image(pipeline)
    assert (want - plain).abs().max() > 0.05

    adapter = ["--lora", f"0.8:{tmp_path}/style.safetensors"]
    ztfs("convert", tmp_path / "pipe", f"{tmp_path}/styled/", *adapter)
    for folder in (tmp_path / "styled", mount(tmp_path / "pipe", *adapter) / ".export"):
        torch.testing.assert_close(image(load(folder)), want, atol=1e-4, rtol=0)


class Diverge(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        if state.global_step == 9:
            model.model.norm.weight.data[0] = torch.nan


def test_the_first_bad_checkpoint_of_a_run_is_named(ztfs, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=8, **sizes))
    arguments = transformers.TrainingArguments(
        tmp_path / "run", max_steps=12, save_steps=3, use_cpu=True, report_to=[], disable_tqdm=True
    )
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Diverge]).train()

    done = ztfs("stats", "--check", tmp_path / "run", check=False)
    assert done.returncode == 1
    assert f"the first is {tmp_path}/run/checkpoint-9: NaN" in done.stderr
    models = json.loads(ztfs("info", "--json", tmp_path / "run").stdout)["models"]
    assert [model["path"] for model in models] == [f"checkpoint-{step}" for step in (3, 6, 9, 12)]
