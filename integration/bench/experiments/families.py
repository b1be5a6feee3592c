"""A mixture of experts and a hybrid, of about 2 GB each, from a folder to GGUF.

The weights are seeded, and the tokenizer is SmolLM2's. $LLAMA_CPP_CONVERTER names llama.cpp's converter.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import access, hub
from bench.experiments.quantizing import THREADS
from bench.experiments.runtimes import CONVERTER
from bench.measure import Peaks, Stopwatch, contest, timed_output
from bench.models import Model, Tensor
from bench.results import Experiment, Row, memory, speeds
from bench.workspace import Unavailable, Workspace, program, run

Shapes = dict[str, tuple[int, ...]]
Config = dict[str, object]

WIDTH, VOCABULARY, HEAD, HEADS, KEY_HEADS = 2048, 49152, 128, 16, 4
SHARED: Config = {
    "hidden_size": WIDTH,
    "vocab_size": VOCABULARY,
    "head_dim": HEAD,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "intermediate_size": 3 * WIDTH,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
}


def _attention(rows_per_query: int) -> Shapes:
    return {
        "self_attn.q_proj.weight": (rows_per_query * HEADS * HEAD, WIDTH),
        "self_attn.k_proj.weight": (KEY_HEADS * HEAD, WIDTH),
        "self_attn.v_proj.weight": (KEY_HEADS * HEAD, WIDTH),
        "self_attn.o_proj.weight": (WIDTH, HEADS * HEAD),
        "self_attn.q_norm.weight": (HEAD,),
        "self_attn.k_norm.weight": (HEAD,),
    }


def _mlp(name: str, inner: int) -> Shapes:
    shapes = {"gate": (inner, WIDTH), "up": (inner, WIDTH), "down": (WIDTH, inner)}
    return {f"{name}.{role}_proj.weight": shape for role, shape in shapes.items()}


def mixture(space: Workspace) -> tuple[Config, list[Shapes]]:
    """Has layers like those of Qwen3-30B-A3B, with fewer experts."""
    experts, inner = 32, 768
    layer = _attention(1) | {"mlp.gate.weight": (experts, WIDTH)}
    for expert in range(experts):
        layer |= _mlp(f"mlp.experts.{expert}", inner)
    config: Config = {
        "model_type": "qwen3_moe",
        "architectures": ["Qwen3MoeForCausalLM"],
        "num_experts": experts,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": inner,
        "norm_topk_prob": True,
    }
    return config, [layer] * space.scaled(6)


def hybrid(space: Workspace) -> tuple[Config, list[Shapes]]:
    """Is a Qwen3.5 with two heads of values for each key, so that rows and columns move."""
    keys, values = 16 * HEAD, 32 * HEAD
    delta_net: Shapes = {
        "linear_attn.in_proj_qkv.weight": (2 * keys + values, WIDTH),
        "linear_attn.conv1d.weight": (2 * keys + values, 1, 4),
        "linear_attn.in_proj_z.weight": (values, WIDTH),
        "linear_attn.in_proj_a.weight": (32, WIDTH),
        "linear_attn.in_proj_b.weight": (32, WIDTH),
        "linear_attn.A_log": (32,),
        "linear_attn.dt_bias": (32,),
        "linear_attn.norm.weight": (HEAD,),
        "linear_attn.out_proj.weight": (WIDTH, values),
    }
    config: Config = {
        "model_type": "qwen3_5_text",
        "architectures": ["Qwen3_5ForCausalLM"],
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": HEAD,
        "linear_value_head_dim": HEAD,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    }
    mixers = [delta_net if (layer + 1) % 4 else _attention(2) for layer in range(space.scaled(14))]
    return config, [mixer | _mlp("mlp", 3 * WIDTH) for mixer in mixers]


Family = Callable[[Workspace], tuple[Config, list[Shapes]]]


def folder_of(family: Family, space: Workspace) -> Path:
    config, layers = family(space)
    shapes: Shapes = {"embed_tokens.weight": (VOCABULARY, WIDTH), "norm.weight": (WIDTH,)}
    norms: Shapes = {"input_layernorm.weight": (WIDTH,), "post_attention_layernorm.weight": (WIDTH,)}
    for number, layer in enumerate(layers):
        shapes |= {f"layers.{number}.{name}": shape for name, shape in (norms | layer).items()}
    tensors = [Tensor(f"model.{name}", shape, "bfloat16") for name, shape in shapes.items()]
    folder = Model(family.__name__, tensors).source(space).parent
    (folder / "config.json").write_text(json.dumps(SHARED | config | {"num_hidden_layers": len(layers)}))
    for file in hub.download(hub.SMOLLM).glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)
    return folder


def _trial(space: Workspace, folder: Path, command: list[str | Path], peaks: Peaks) -> float:
    access.warm(folder / "model.safetensors")
    with space.scratch() as scratch:
        return timed_output(command, scratch / "model.gguf", peaks)


def bf16(family: Family, space: Workspace) -> Iterator[Row]:
    script = os.environ.get(CONVERTER)
    if not script:
        raise Unavailable(f"{CONVERTER} is not set")
    folder, peaks, peer = folder_of(family, space), Peaks(), "llama.cpp's converter"
    flags = ["--no-mtp"] if family is hybrid else []
    ours: list[str | Path] = [space.ztfs, "convert", "--dtype", "bfloat16", folder]
    theirs: list[str | Path] = [sys.executable, script, folder, *flags, "--outtype", "bf16", "--outfile"]
    seconds = contest(space, {"ztfs": partial(_trial, space, folder, ours, peaks)}, warm_up=False)
    slow = {peer: partial(_trial, space, folder, theirs, Peaks())}
    seconds |= contest(space.for_slow_work(), slow, warm_up=False)
    yield from speeds(seconds, (folder / "model.safetensors").stat().st_size, {peer: "≥ 10"})
    yield from memory(peaks, "< 300")


def q4_k_m(family: Family, space: Workspace) -> Iterator[Row]:
    folder, peaks = folder_of(family, space), Peaks()
    unquantized = space.cached(f"{family.__name__}.gguf", partial(run, space.ztfs, "convert", folder))

    def peer() -> float:
        access.warm(unquantized)
        with space.scratch() as scratch, Stopwatch() as watch:
            run(program("llama-quantize"), unquantized, scratch / "model.gguf", "Q4_K_M", THREADS)
        return watch.seconds

    ours: list[str | Path] = [space.ztfs, "convert", "--dtype", "q4_k_m", folder]
    seconds = contest(space, {"ztfs": partial(_trial, space, folder, ours, peaks)}, warm_up=False)
    seconds |= contest(space.for_slow_work(), {"llama-quantize": peer}, warm_up=False)
    yield from speeds(seconds, (folder / "model.safetensors").stat().st_size, {"llama-quantize": "≥ 2"})
    yield from memory(peaks, "< 300")


EXPERIMENTS: dict[str, Experiment] = {
    f"for/{family.__name__}/{work.__name__}": partial(work, family)
    for family in (mixture, hybrid)
    for work in (bf16, q4_k_m)
}
