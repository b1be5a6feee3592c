"""--for through a mount: gguf-py reads the GGUF, and safetensors the way back."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

WIDTH = 256
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "tie_word_embeddings": True,
    "vocab_size": 3,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
}
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}
MATRICES = [*(f"self_attn.{x}_proj" for x in "qkvo"), *(f"mlp.{x}_proj" for x in ("gate", "up", "down"))]
NORMS = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]


@pytest.fixture
def folder(tmp_path):
    shapes = {"embed_tokens": (3, WIDTH)} | dict.fromkeys(NORMS, WIDTH)
    shapes |= {f"layers.0.{name}": (WIDTH, WIDTH) for name in MATRICES}
    random, path = np.random.default_rng(0), tmp_path / "hf"
    path.mkdir()
    tensors = {f"model.{name}.weight": random.standard_normal(shape, "f4") for name, shape in shapes.items()}
    save_file(tensors, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(CONFIG))
    (path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return path


def blocks(path):
    return {t.name: (t.tensor_type, t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


def test_the_view_is_the_converted_file_and_goes_back(ztfs, mount, folder, tmp_path):
    root, model = mount(folder), tmp_path / "m.gguf"
    ztfs("convert", folder, model, "--for", "llama.cpp", "--dtype", "q4_k_m")
    assert (root / ".for/llama.cpp/.as/q4_k_m/.export/model.gguf").read_bytes() == model.read_bytes()

    tensors, names = (
        load_file(folder / "model.safetensors"),
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1),
    )
    assert blocks(model).keys() == {names.get_name(name, try_suffixes=[".weight"]) for name in tensors}
    back = root / ".for/llama.cpp/.for/transformers/.export"
    assert json.loads((back / "config.json").read_text()).items() >= CONFIG.items()
    np.testing.assert_equal(load_file(back / "model.safetensors"), tensors)


def test_blocks_move_without_being_quantized_again(ztfs, mount, folder, tmp_path):
    model = tmp_path / "m.gguf"
    ztfs("convert", folder, model, "--for", "llama.cpp", "--dtype", "*=q4_k")
    assert blocks(mount(folder) / ".as/q4_k/.for/llama.cpp/.export/model.gguf") == blocks(model)
    assert blocks(mount(model) / ".for/transformers/.for/llama.cpp/.export/model.gguf") == blocks(model)


def test_the_spelling_follows_the_container(ztfs, folder, tmp_path):
    def convert(source, dest, *flags, **options):
        return ztfs("convert", source, f"{tmp_path}/{dest}", *flags, **options)

    assert "warning" not in convert(folder, "m.gguf").stderr
    assert "blk.0.attn_q.weight" in blocks(tmp_path / "m.gguf")
    convert(folder, "kept.gguf", "--dtype", "q8_0", "--keep", "blk.0.attn_q.*")
    assert blocks(tmp_path / "kept.gguf")["blk.0.attn_q.weight"][0].name == "F32"
    assert "warning" not in convert(tmp_path / "m.gguf", "back/").stderr
    np.testing.assert_equal(*(load_file(path / "model.safetensors") for path in (folder, tmp_path / "back")))
    assert "--for" not in convert(folder, "plain.gguf", "--for", "none").stderr
    assert "model.norm.weight" in blocks(tmp_path / "plain.gguf")

    assert "reads only GGUF" in convert(folder, "out/", "--for", "llama.cpp", check=False).stderr
    refused = convert(tmp_path / "m.gguf", "back.gguf", "--for", "transformers", check=False)
    assert "no runtime takes it" in refused.stderr
    (folder / "config.json").write_text('{"model_type": "rwkv"}')
    assert "give --for none" in convert(folder, "unknown.gguf", check=False).stderr
    assert not any((tmp_path / name).exists() for name in ("out", "back.gguf", "unknown.gguf"))


def test_a_model_that_no_longer_fits_is_not_written(ztfs, mount, folder, tmp_path):
    def refusal(*args):
        done = ztfs(*args, check=False)
        assert done.returncode == 1
        return done.stderr

    model = tmp_path / "m.gguf"
    for dest in (f"{tmp_path}/out/", model):
        assert "--allow mismatch" in refusal("convert", folder, dest, "--exclude", "*.up_proj.*")
    assert "--allow empty" in refusal("convert", folder, tmp_path / "none.safetensors", "--exclude", "*")
    ztfs("convert", folder, tmp_path / "part.safetensors", "--exclude", "*.up_proj.*")
    ztfs("convert", folder, f"{tmp_path}/out/", "--exclude", "*.up_proj.*", "--allow", "mismatch")
    assert "does not fit" in refusal("verify", tmp_path / "out")

    ztfs("convert", folder, model)
    assert "it fits" in ztfs("verify", model).stdout
    assert "only 3 rows" in refusal("meta", "set", model, "tokenizer.ggml.eos_token_id", 3)
    assert "lacks: model.layers.1." in refusal("meta", "set", folder, "num_hidden_layers", 2)
    root = mount(model, "--rw")
    (root / "blk.0.ffn_up.weight.bin").unlink()
    assert "lacks: blk.0.ffn_up.weight" in refusal("umount", root)

    (folder / "config.json").write_text('{"model_type": "rwkv"}')
    assert "was not checked" in ztfs("verify", folder).stdout
    assert "--allow mismatch" in refusal(
        "convert", folder, f"{tmp_path}/unknown/", "--exclude", "*.up_proj.*"
    )


@pytest.mark.parametrize("dtype", ["q4_k", "float16"])
def test_info_gives_the_size_that_convert_writes(ztfs, folder, tmp_path, dtype):
    wide, narrow = tmp_path / "wide.gguf", tmp_path / "narrow.gguf"
    ztfs("convert", folder, wide)
    ztfs("convert", folder, narrow, "--dtype", dtype)
    written = sum(len(data) for _, data in blocks(narrow).values())
    for source in ([wide], [folder, "--format", "gguf"], [folder, "--for", "llama.cpp"]):
        assert json.loads(ztfs("info", "--json", *source, "--dtype", dtype).stdout)["bytes"] == written


def test_llama_cpps_demands_hold_only_in_a_gguf(ztfs, folder, tmp_path):
    model, half = tmp_path / "m.gguf", tmp_path / "half.safetensors"
    ztfs("convert", folder, model)
    ztfs("convert", model, half, "--dtype", "float16")
    assert load_file(half)["output_norm.weight"].dtype == np.float16
    assert "not checked" in ztfs("verify", half).stdout
    ztfs("convert", model, tmp_path / "part.zt", "--include", "blk.0.*")
    refused = ztfs("convert", model, tmp_path / "part.gguf", "--include", "blk.0.*", check=False)
    assert "--allow mismatch" in refused.stderr


@pytest.mark.parametrize("scheme", ["fp8", "nvfp4"])
def test_a_dtype_beside_a_scheme_is_for_the_wide_tensors(ztfs, folder, tmp_path, scheme):
    def stored_types(path):
        with safe_open(path / "model.safetensors", "numpy") as file:
            return {name: file.get_slice(name).get_dtype() for name in list(file.keys())}

    (folder / "config.json").write_text(json.dumps(CONFIG | {"dtype": "float32"}))
    ztfs("convert", folder, f"{tmp_path}/alone/", "--quantize", scheme)
    ztfs("convert", folder, f"{tmp_path}/both/", "--quantize", scheme, "--dtype", "float16")
    wide = {f"model.{name}.weight": "F16" for name in ["embed_tokens", *NORMS]}
    assert stored_types(tmp_path / "both") == stored_types(tmp_path / "alone") | wide
    alone, both = (json.loads((tmp_path / name / "config.json").read_text()) for name in ("alone", "both"))
    assert both == alone | {"dtype": "float16"}

    done = ztfs("convert", tmp_path / "both", f"{tmp_path}/plain/", "--dtype", "float32")
    assert f" {len(stored_types(folder))} in all" in done.stdout + done.stderr


def test_an_importance_matrix_needs_a_type(ztfs, folder, tmp_path):
    done = ztfs("convert", folder, tmp_path / "m.gguf", "--imatrix", tmp_path / "imatrix.gguf", check=False)
    assert done.returncode != 0 and "give a type" in done.stderr
    assert not (tmp_path / "m.gguf").exists()


def test_a_blend_crosses_spellings(ztfs, folder, tmp_path):
    model, tensors = tmp_path / "m.gguf", load_file(folder / "model.safetensors")
    ztfs("convert", folder, model)
    save_file({name: -values for name, values in tensors.items()}, folder / "model.safetensors")

    ztfs("convert", folder, f"{tmp_path}/mean/", "--blend", model)
    mean = load_file(tmp_path / "mean/model.safetensors")
    assert mean.keys() == tensors.keys() and not any(values.any() for values in mean.values())
    ztfs("convert", model, tmp_path / "mean.gguf", "--blend", folder)
    assert not any(tensor.data.any() for tensor in gguf.GGUFReader(tmp_path / "mean.gguf").tensors)


def test_an_adapter_needs_its_base_to_become_a_gguf(ztfs, folder, tmp_path):
    adapter, module = tmp_path / "adapter", "base_model.model.model.layers.0.self_attn.q_proj"
    adapter.mkdir()
    factors = {
        f"{module}.lora_A.weight": np.ones((1, WIDTH), "f4"),
        f"{module}.lora_B.weight": np.ones((WIDTH, 1), "f4"),
    }
    save_file(factors, adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 1}))

    assert "--base" in ztfs("convert", adapter, tmp_path / "a.gguf", check=False).stderr
    ztfs("convert", adapter, tmp_path / "a.gguf", "--base", folder)
    assert "blk.0.attn_q.weight.lora_a" in blocks(tmp_path / "a.gguf")
    ztfs("convert", adapter, tmp_path / "plain.gguf", "--for", "none")
    assert blocks(tmp_path / "plain.gguf").keys() == factors.keys()


def test_layers_renumbers_what_quantize_left_wide(ztfs, folder, tmp_path):
    steps = ["--layers", "0,0", "--quantize", "fp8", "--keep", "*.1.mlp.down_proj.*"]
    ztfs("convert", folder, f"{tmp_path}/two/", *steps)
    ztfs("convert", tmp_path / "two", f"{tmp_path}/three/", "--layers", "1,0,1")
    ignored = json.loads((tmp_path / "three/config.json").read_text())["quantization_config"]["ignore"]
    patterns = [re.compile(pattern.removeprefix("re:")) for pattern in ignored]
    wide = [any(p.match(f"model.layers.{layer}.mlp.down_proj") for p in patterns) for layer in range(3)]
    assert wide == [True, False, True]


def test_layers_is_advised_only_for_a_known_family(ztfs, folder, tmp_path):
    for family, advised in {"llama": True, "unheard_of": False}.items():
        (folder / "config.json").write_text(json.dumps(CONFIG | {"model_type": family}))
        refusal = ztfs("convert", folder, f"{tmp_path}/out/", "--exclude", "*.mlp.*", check=False).stderr
        assert "--allow mismatch" in refusal and ("--layers" in refusal) == advised


def test_copying_between_mounts_changes_only_the_container(ztfs, mount, folder, tmp_path):
    root = mount(tmp_path / "copy.gguf", "--create")
    shutil.copytree(mount(folder), root, dirs_exist_ok=True)
    assert "--for llama.cpp" in ztfs("umount", root).stderr
    assert blocks(tmp_path / "copy.gguf").keys() == load_file(folder / "model.safetensors").keys()


def test_a_vector_that_llama_cpp_does_not_read_keeps_its_type(ztfs, tmp_path):
    vectors = dict.fromkeys(["edges", "output_norm.weight"], np.ones(4, "f2"))
    save_file(vectors, tmp_path / "m.safetensors", {"general.architecture": "sample"})
    ztfs("convert", tmp_path / "m.safetensors", tmp_path / "m.gguf")
    types = {name: kind.name for name, (kind, _) in blocks(tmp_path / "m.gguf").items()}
    assert types == {"edges": "F16", "output_norm.weight": "F32"}
