"""Writes the test files that come from other programs, and the binary file of version 1 from its specification."""

import struct
import zlib
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch

here = Path(__file__).parent
weight = torch.arange(6.0).reshape(2, 3)
model = OrderedDict(weight=torch.nn.Parameter(weight), transposed=weight.t())
torch.save({"args": Namespace(lr=0.1), "model": model, "history": [None, {7: weight[1]}]}, here / "checkpoint.pt")
torch.save(torch.nn.PReLU(), here / "module.pt")
array = np.asfortranarray(weight.numpy().astype(">f4"))
np.savez_compressed(here / "mixed.npz", labels=np.array(["a"]), big_endian_fortran=array)

header = (
    b'{"metadata":{"epoch":"3"},"tensors":[{"name":"weight","dtype":"f32","shape":[2,2]},'
    b'{"name":"step","dtype":"i64","shape":[]}]}'
)
blocks = [header, struct.pack("<4f", 0.1, -2, 1e-30, float("inf")), struct.pack("<q", 7)]
body = b"".join(block + struct.pack("<I", zlib.crc32(block)) for block in blocks)
(here / "v1.tensors").write_bytes(b"\x89TENSORS" + struct.pack("<II", 1, len(header)) + body)
