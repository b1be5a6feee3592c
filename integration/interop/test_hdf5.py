"""Files that h5py wrote read as the arrays that h5py reads back."""

import json
import zipfile

import h5py
import ml_dtypes
import numpy as np
import pytest

TYPES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
VERSIONS = ["earliest", "v110", "latest"]


def values(shape, code="f4"):
    array = np.random.default_rng(5).uniform(0, 100, shape)
    return np.asarray(array > 50 if "b" in code else array + 1j / array if "c" in code else array).astype(
        code
    )


def assert_same(root, path, names):
    with h5py.File(path) as file:
        for name in names:
            array, stem = np.asarray(file[name][()]), name.replace("/", "%2F")
            sidecar = json.loads((root / f"{stem}.json").read_bytes())
            assert (sidecar["dtype"], tuple(sidecar["shape"])) == (array.dtype.name, array.shape), name
            same = (root / f"{stem}.bin").read_bytes() == array.astype(
                array.dtype.newbyteorder("<")
            ).tobytes()
            assert same, name


def create_with(file, name, data, configure):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    configure(properties)
    space = h5py.h5s.create_simple(data.shape)
    h5py.Dataset(h5py.h5d.create(file.id, name.encode(), h5py.h5t.py_create(data.dtype), space, properties))[
        ...
    ] = data


@pytest.mark.parametrize("version", VERSIONS)
def test_every_type_layout_and_index(ztfs, mount, tmp_path, version):
    path, cube = tmp_path / "m.h5", values((9, 20, 31))
    with h5py.File(path, "w", libver=version, userblock_size=512 << 2 * VERSIONS.index(version)) as file:
        for code in TYPES:
            file[f"little-{code}"] = values((3, 5), "<" + code)
            file.create_dataset(
                f"big-{code}", data=values((7, 5), ">" + code), compression="gzip", shuffle=True
            )
        file["scalar"], file["empty"], file["type"] = np.float32(2), np.zeros((2, 0)), np.dtype(">i4")
        file.create_dataset("committed", data=values(4), dtype=file["type"])
        file.create_dataset("enum", data=[0, 2], dtype=h5py.enum_dtype({"a": 0, "b": 2}, "i2"))
        file.create_dataset("subarray", (4,), ("f4", (2, 3)))[...] = values((4, 2, 3))
        file.create_dataset("unwritten", (3, 4), ">f4", fillvalue=1.5)
        file["hard"], file["soft"] = file["scalar"], h5py.SoftLink("/committed")
        create_with(file, "compact", cube[0], lambda p: p.set_layout(h5py.h5d.COMPACT))
        create_with(file, "implicit", cube, lambda p: (p.set_chunk((2, 3, 4)), p.set_alloc_time(1)))
        create_with(
            file, "reordered", cube, lambda p: (p.set_chunk((3, 3, 3)), p.set_fletcher32(), p.set_deflate(1))
        )
        limits = [None, (12, 25, 40), (None, 25, 31), (12, None, 40), (9, 20, None), (None, None, 31)]
        for i, filters in enumerate([{}, {"compression": "gzip", "shuffle": True, "fletcher32": True}]):
            file.create_dataset(f"single{i}", data=cube, chunks=cube.shape, **filters)
            for j, limit in enumerate(limits):
                file.create_dataset(f"cube{i}{j}", data=cube, chunks=(1, 2, 2), maxshape=limit, **filters)
                holes = file.create_dataset(
                    f"holes{i}{j}",
                    cube.shape,
                    "f4",
                    chunks=(2, 3, 4),
                    maxshape=limit,
                    fillvalue=-7,
                    **filters,
                )
                holes[3:8, 11:, :9] = 1
                holes.resize((7, 19, 30))
            for j, limit in enumerate([300_000, None]):  # These indexes are cut into pages.
                long = file.create_dataset(
                    f"long{i}{j}", (300_000,), "u1", chunks=(1,), maxshape=(limit,), **filters
                )
                long[::9973] = 3
        masked = file.create_dataset("masked", (2, 4), "i4", chunks=(1, 4), compression="gzip")
        masked.id.write_direct_chunk((1, 0), values(4, "i4").tobytes(), filter_mask=1)
        names = [name for name in file if name != "type"]
    assert_same(mount(path), path, names)
    ztfs("verify", path)


def test_chunks_too_large_for_memory(mount, tmp_path):
    array = np.arange(4_500_000, dtype="i4").reshape(1500, 3000)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("x", data=array, chunks=array.shape, compression=1, shuffle=True, fletcher32=True)
    assert_same(mount(tmp_path / "m.h5"), tmp_path / "m.h5", ["x"])


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"track_order": True}])
def test_large_groups_and_many_attributes(ztfs, tmp_path, options):
    names = {f"{i:0{i % 400}}" for i in range(3000)} | {"a/b/größe", "n" * 5000}
    attributes = {f"key{i}": i / 2 for i in range(40)} | {
        "list": ["a", "bc"],
        "wide": list(range(2000)),
        "on": True,
    }
    with h5py.File(tmp_path / "m.h5", "w", **options) as file:
        file["first"] = 1
        for name in names:
            file[name] = file["first"]
        del file["first"]
        file.attrs.update(attributes)
        file["a"].attrs["fixed"], file["a/text"] = np.bytes_("xy"), "größe"
    listing = json.loads(ztfs("ls", "--json", tmp_path / "m.h5").stdout)
    assert {tensor["name"] for tensor in listing["tensors"]} == names
    metadata = json.loads(ztfs("cat", tmp_path / "m.h5", "__metadata__.json").stdout)["metadata"]
    assert metadata == attributes | {"a/fixed": "xy", "a/text": "größe"}


def test_odd_members_do_not_close_the_rest(ztfs, tmp_path):
    path = tmp_path / "m.h5"
    with h5py.File(path, "w") as file:
        file["good"], file["dangling"] = values(3), h5py.SoftLink("/none")
        file["external"] = h5py.ExternalLink("other.h5", "/x")
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("f4"))[1] = values(500)
        file.create_dataset("packed", data=values(99), compression="lzf")
        file.create_dataset("summed", data=np.frombuffer(b"landmark", "u1"), fletcher32=True)
    path.write_bytes(path.read_bytes().replace(b"landmark", b"landmarc"))
    assert ztfs("cat", path, "good.bin", text=False).stdout == values(3).tobytes()
    assert "lzf" in ztfs("cat", path, "packed.bin", check=False).stderr
    assert "checksum" in ztfs("cat", path, "summed.bin", check=False).stderr
    left_out = json.loads(ztfs("ls", "--json", path).stdout)["left_out"]
    assert [part["name"] for part in left_out] == ["dangling", "external", "ragged"]
    assert left_out[2]["size"] == 2000


def test_shards_of_transformers(ztfs, tmp_path):
    files = {name: f"tf_model-0000{i}-of-00002.h5" for i, name in enumerate("ab", 1)}
    for name, file in files.items():
        with h5py.File(tmp_path / file, "w") as shard:
            shard[name] = values(ord(name))
    (tmp_path / "tf_model.h5.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    for name in files:
        assert ztfs("cat", tmp_path, f"{name}.bin", text=False).stdout == values(ord(name)).tobytes()
    (tmp_path / files["b"]).unlink()
    assert files["b"] in ztfs("ls", tmp_path, check=False).stderr


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_keras_archive_with_bfloat16(ztfs, tmp_path, method):
    array, path = values((2, 3)).astype(ml_dtypes.bfloat16), tmp_path / "m.keras"
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("layers/dense/vars/0", data=array).attrs["dtype"] = "bfloat16"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("config.json", "{}")
        archive.write(tmp_path / "m.h5", "model.weights.h5")
    widened = ztfs("cat", path, ".as/float32/layers%2Fdense%2Fvars%2F0.bin", text=False).stdout
    assert widened == array.astype("f4").tobytes()
    assert ztfs("cat", path, "__files__/config.json").stdout == "{}"
