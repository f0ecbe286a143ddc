"""Has `inspect`, whose path is the argument, write every format, and reads the results with NumPy and safetensors."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray
from safetensors.numpy import load_file

DTYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
SHAPES = [(), (5,), (2, 0, 3), (3, 4, 2)]
Arrays = dict[str, NDArray[Any]]


def convert(source: Path, name: str, *options: str) -> Path:
    target = source.with_name(name)
    subprocess.run([sys.argv[1], "convert", source, target, *options], check=True)
    return target


def assert_same(found: Arrays, expected: Arrays) -> None:
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        other = found[name]
        assert (other.dtype, other.shape, other.tobytes()) == (array.dtype, array.shape, array.tobytes()), name


def check_arrays(folder: Path) -> None:
    random = np.random.default_rng(0)
    arrays: dict[str, Any] = {}
    for dtype in map(np.dtype, DTYPES):
        for shape in SHAPES:
            raw = random.integers(2 if dtype == bool else 256, size=int(np.prod(shape)) * dtype.itemsize, dtype="u1")
            arrays[f"größe/{dtype}.{len(shape)}.{raw.size}"] = raw.view(dtype).reshape(shape)
    np.savez(folder / "source.npz", **arrays)
    source = convert(folder / "source.npz", "source.tensors")
    assert_same(load_file(convert(source, "all.safetensors")), arrays)
    assert_same(dict(np.load(convert(source, "stored.npz"))), arrays)
    assert_same(dict(np.load(convert(source, "deflated.npz", "--deflate"))), arrays)
    assert_same({name: np.load(convert(source, "one.npy", "--only", name)) for name in arrays}, arrays)


def check_tables(folder: Path) -> None:
    table = np.array([[0.1, -1e-300, np.inf], [np.nan, 1e22, -0.0]])
    np.save(folder / "table.npy", table)
    for name, delimiter in [("table.csv", ","), ("table.tsv", "\t"), ("table.txt", None)]:
        assert_same({name: np.loadtxt(convert(folder / "table.npy", name), delimiter=delimiter)}, {name: table})


def check_bf16_and_metadata(folder: Path) -> None:
    source = folder / "bf16.tensors.txt"
    source.write_text('tensors 1\nmeta "epoch" "3"\ntensor "w" bf16 [2]\n1 -2.5\nend\n')
    target = convert(source, "bf16.safetensors")
    [(name, tensor)] = safetensors.deserialize(target.read_bytes())
    assert (name, tensor["dtype"], tensor["shape"], tensor["data"]) == ("w", "BF16", [2], b"\x80\x3f\x20\xc0")
    assert safetensors.safe_open(target, "numpy").metadata() == {"epoch": "3"}


with tempfile.TemporaryDirectory() as scratch:
    for check in (check_arrays, check_tables, check_bf16_and_metadata):
        check(Path(scratch))
print("NumPy and safetensors read back every file")
