"""s3:// against a real MinIO on loopback, which checks every signature."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from bench.s3 import BUCKET, KEY, SECRET

RANKS = 4


def upload(s3, key, count=1, rows=64, seed=0):
    random = np.random.default_rng(seed)
    arrays = {f"layer.{i}": random.random((rows, 1024), np.float32) for i in range(count)}
    data = safetensors.numpy.save(arrays)
    s3.put_object(BUCKET, key, io.BytesIO(data), len(data), part_size=5 << 20)
    return arrays


LOAD = """
import sys, numpy, safetensors.numpy
numpy.savez(sys.argv[2], **safetensors.numpy.load_file(sys.argv[1]))
"""


def test_four_processes_load_their_ranks_at_once(ztfs, mount, s3, tmp_path):
    arrays = upload(s3, "ranks/model.safetensors", count=8, rows=1024)
    # Each mount stands for a machine, so they share no cache.
    roots = [mount(f"s3://{BUCKET}/ranks", "--disk-cache-size", 0) for _ in range(RANKS)]

    def load(rank):
        export = roots[rank] / f".rank/{rank}-of-{RANKS}/.export/model.safetensors"
        subprocess.run([sys.executable, "-c", LOAD, export, tmp_path / f"{rank}.npz"], check=True)
        return np.load(tmp_path / f"{rank}.npz")

    with ThreadPoolExecutor(RANKS) as pool:
        for rank, loaded in enumerate(pool.map(load, range(RANKS))):
            for name, array in arrays.items():
                assert np.array_equal(loaded[name], np.array_split(array, RANKS)[rank])
    share = sum(array.nbytes for array in arrays.values()) / RANKS
    for root in roots:
        [status] = json.loads(ztfs("status", "--json", root).stdout)["models"]
        assert share <= status["fetched_bytes"] <= 1.25 * share


@pytest.mark.parametrize("prefix", ["plain", "a b+c=d&e/é%20(1)~*"])
def test_a_key_a_prefix_and_a_signed_address(ztfs, s3, prefix):
    key = f"{prefix}/model.safetensors"
    want = upload(s3, key)["layer.0"].tobytes()
    s3.put_object(BUCKET, f"{prefix}/sub/notes.txt", io.BytesIO(b"notes"), 5)
    for source in [f"s3://{BUCKET}/{key}", f"s3://{BUCKET}/{prefix}/", s3.presigned_get_object(BUCKET, key)]:
        assert ztfs("cat", source, "layer.0.bin", "--disk-cache-size", 0, text=False).stdout == want
        assert ztfs("cat", source, ".dequant/layer.0.bin", text=False).stdout == want
    assert ztfs("cat", f"s3://{BUCKET}/{prefix}", "__files__/sub/notes.txt").stdout == "notes"


def test_a_profile_gives_the_keys(ztfs, s3, monkeypatch, tmp_path):
    upload(s3, "profile.safetensors")
    (tmp_path / "credentials").write_text(
        f"[mine]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
    )
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "mine")
    assert "layer.0" in ztfs("ls", f"s3://{BUCKET}/profile.safetensors").stdout


def test_refusals_give_their_cause(ztfs, s3, monkeypatch):
    def refusal(source):
        done = ztfs("ls", source, check=False)
        assert done.returncode == 1
        return done.stderr

    assert "no such bucket" in refusal("s3://absent/model.gguf")
    assert "no such file" in refusal(f"s3://{BUCKET}/absent.gguf")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "credentials are wrong" in refusal(f"s3://{BUCKET}/absent.gguf")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "without credentials" in refusal(f"s3://{BUCKET}/absent.gguf")


def test_a_replaced_object_is_not_mixed_in(mount, s3):
    old = upload(s3, "replaced/model.safetensors", count=3)
    roots = [mount(f"s3://{BUCKET}/{key}") for key in ["replaced", "replaced/model.safetensors"]]
    assert (roots[0] / "layer.0.bin").read_bytes() == old["layer.0"].tobytes()
    upload(s3, "replaced/model.safetensors", count=3, seed=1)
    for root in roots:
        with pytest.raises(OSError):
            (root / "layer.2.bin").read_bytes()


@pytest.mark.parametrize("name", ["a b+é%20.safetensors", "m.gguf", "m.zt"])
def test_an_upload_has_the_bytes_of_a_local_file(ztfs, s3, tmp_path, name):
    upload(s3, "up.safetensors", count=3, rows=1024)
    source, dest = f"s3://{BUCKET}/up.safetensors", f"s3://{BUCKET}/up/{name}"
    ztfs("convert", source, dest)
    assert "--force" in ztfs("convert", source, dest, check=False).stderr
    ztfs("convert", dest, dest, "--force", "--exclude", "layer.0")
    ztfs("convert", source, tmp_path / name)
    ztfs("convert", tmp_path / name, tmp_path / name, "--force", "--exclude", "layer.0")
    assert s3.get_object(BUCKET, f"up/{name}").data == (tmp_path / name).read_bytes()


def test_force_clears_a_used_prefix(ztfs, s3):
    upload(s3, "from/model.safetensors", count=2)
    for key in ["from/config.json", "used/generation_config.json", "used/pytorch_model.bin"]:
        s3.put_object(BUCKET, key, io.BytesIO(b"{}"), 2)
    ztfs("convert", f"s3://{BUCKET}/from/", f"s3://{BUCKET}/used/", "--force")
    left = [item.object_name for item in s3.list_objects(BUCKET, "used/", recursive=True)]
    assert left == ["used/config.json", "used/model.files/generation_config.json", "used/model.safetensors"]
    assert "no such bucket" in ztfs("convert", f"s3://{BUCKET}/from/", "s3://absent/x/", check=False).stderr
