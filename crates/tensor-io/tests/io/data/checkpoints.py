"""Writes checkpoints that hold more than a state dict, in both of PyTorch's containers, and the 8-bit floats."""

import enum
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file

here = Path(__file__).parent


class Callback:
    parent: Any
    best: torch.Tensor


class Split(enum.Enum):
    TRAIN = 1


class Pair(NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


@dataclass
class Run:
    loss: torch.Tensor


@dataclass(slots=True)
class Slotted:
    loss: torch.Tensor


class Attributes(dict[str, Any]):
    def __init__(self, **entries: Any) -> None:
        super().__init__(entries)
        self.__dict__.update(entries)


# A class without source code, whose path the legacy container would record.
Net = type("Net", (torch.nn.PReLU,), {})


def save(name: str, contents: Any, protocol: int = 2) -> None:
    torch.save(contents, here / f"{name}.pt", pickle_protocol=protocol)
    torch.save(contents, here / f"{name}.legacy.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=False)


def one(value: int) -> torch.Tensor:
    return torch.tensor([float(value)])


keys = [Callback, (1, "a"), np.int64(-3), np.float32(0.1), np.str_("s"), None, b"raw", Split.TRAIN, Callback(), one(9)]
values = [*range(9), 10]
save("keys", {"by": {key: one(value) for key, value in zip(keys, values, strict=True)}})

callback = Callback()
objects = {
    "args": Namespace(path=PurePosixPath("runs"), mean=one(0)),
    "pair": Pair(one(1), one(2)),
    "run": Run(one(3)),
    "slotted": Slotted(one(4)),
    "set": {one(5)},
    "default": defaultdict(list, a=[one(6)]),
    "queue": deque([one(7)], maxlen=2),
    "counter": Counter({"n": one(8)}),
    "attributes": Attributes(w=one(9)),
    "callback": callback,
    "ragged": np.array([np.array([11], "f4"), None], dtype=object),
}
callback.parent, callback.best = objects, one(10)
save("objects", objects)

matrix = np.arange(6, dtype="f4").reshape(2, 3)
arrays = {
    "rows": matrix,
    "columns": np.asfortranarray(matrix),
    "big_endian": matrix.astype(">i2"),
    "permuted": np.arange(12, dtype="u1").reshape(2, 3, 2).transpose(1, 0, 2),
    "mask": np.array([True, False]),
    "rank_0": np.array(-1.5),
    "empty": np.zeros((0, 2)),
    "scalar": np.float64(1),
    "labels": np.array(["cat"]),
}
save("arrays", arrays)
torch.save(arrays, here / "arrays.protocol5.pt", pickle_protocol=5)

weight = torch.arange(6.0).reshape(2, 3)
odd = {
    "first": one(1),
    "sparse": weight.to_sparse(),
    "quantized": torch.quantize_per_tensor(weight, 0.5, 0, torch.qint32),
    "complex": torch.tensor([1j], dtype=torch.complex128),
    "complex_array": np.array([1j]),
    "meta": torch.empty(2, device="meta"),
    "module": Net(),
    "a.b": one(2),
    "a": {"b": one(3)},
    "last": one(4),
}
save("odd", odd)

views = OrderedDict(weight=torch.nn.Parameter(weight), transposed=weight.t(), row=weight[1], half=weight.half())
torch.save(views, here / "views.legacy.pt", _use_new_zipfile_serialization=False)

float8 = {}
for name in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]:
    float8[name] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}"))
    float8[f"{name}.f32"] = float8[name].float()
torch.save(float8, here / "float8.pt")
save_file(float8, here / "float8.safetensors")

torch.save({"z": torch.tensor([1 + 2j]).conj()}, here / "conjugate.pt")
