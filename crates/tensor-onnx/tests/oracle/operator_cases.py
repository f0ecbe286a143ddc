#!/usr/bin/env python3
"""Writes cases of single operators into a folder, for `cargo xtask conformance onnx`. Needs onnx and onnxruntime.

They cover the domain com.microsoft, and the settings of standard operators that ONNX's own tests leave out.
"""

import itertools
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# isort: split
from cases import Array, write_answers

Inputs = list[Array | TensorProto | None]
RANDOM = np.random.default_rng(0)
WRITTEN: Counter[str] = Counter()
MICROSOFT = "com.microsoft"


def floats(*shape: int, scale: float = 1) -> Array:
    return (scale * RANDOM.standard_normal(shape)).astype(np.float32)


def integers(dtype: type, low: int, high: int, *shape: int) -> Array:
    return RANDOM.integers(low, high, shape).astype(dtype)


def scales(*shape: int) -> Array:
    return RANDOM.uniform(0.005, 0.02, shape).astype(np.float32)


def i32(values: Any) -> Array:
    return np.array(values, np.int32)


def i64(values: Any) -> Array:
    return np.array(values, np.int64)


def f32(values: Any) -> Array:
    return np.array(values, np.float32)


def case(
    operator: str,
    inputs: Inputs,
    outputs: str = "y",
    *,
    domain: str = "",
    opset: int = 21,
    atol: float = 2e-5,
    **attributes: Any,
) -> None:
    """The first input is given at each run, and the others are weights. An output called `_` is left out."""
    names = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
    results = ["" if name == "_" else name for name in outputs.split()]
    weights = []
    for name, value in zip(names[1:], inputs[1:], strict=True):
        if value is not None:
            weights.append(value if isinstance(value, TensorProto) else numpy_helper.from_array(value))
            weights[-1].name = name
    first = inputs[0]
    given = {}
    if isinstance(first, TensorProto):
        first.name = names[0]
        weights.append(first)
    elif first is not None:
        given[names[0]] = first
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        operator,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in given.items()],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
        weights,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    label = f"microsoft_{operator}" if domain else operator
    folder = Path(sys.argv[1]) / f"{label}_{WRITTEN[label]}"
    WRITTEN[label] += 1
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    write_answers(folder, [given], 1e-4, atol)


def microsoft(operator: str, inputs: Inputs, outputs: str = "y", **settings: Any) -> None:
    case(operator, inputs, outputs, domain=MICROSOFT, **settings)


def attentions() -> None:
    x, weight, bias = floats(2, 5, 12), floats(12, 48, scale=0.3), floats(48)
    flags = i32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    cube = np.maximum(integers(np.int32, 0, 2, 2, 5, 5), np.eye(5, dtype=np.int32))
    for mask, causal in itertools.product([None, flags, cube, i32([3, 5]), i32([4, 5, 0, 0])], [0, 1]):
        microsoft("Attention", [x, weight, bias, mask], num_heads=2, unidirectional=causal)
    microsoft("Attention", [x, weight, bias, i32([4, 5, 1, 2])], num_heads=4, mask_filter_value=-3.0)
    microsoft("Attention", [x, weight, bias, flags, None, floats(1, 2, 5, 5)], num_heads=2, scale=0.2)
    microsoft("Attention", [x, weight, bias], num_heads=2, qkv_hidden_sizes=[12, 12, 24])
    for new in (x, x[:, :1]):
        microsoft("Attention", [new, weight, bias, None, floats(2, 2, 2, 3, 8)], "y all", num_heads=2, unidirectional=1)

    query, key, value = floats(2, 3, 16), floats(2, 5, 16), floats(2, 5, 24)
    for mask in (None, flags, i32([3, 5]), cube[:, :3]):
        microsoft("MultiHeadAttention", [query, key, value, floats(56), mask], num_heads=2)
    microsoft("MultiHeadAttention", [query, key, value, None, flags, floats(2, 1, 3, 5)], num_heads=4, scale=0.4)
    microsoft("MultiHeadAttention", [query, floats(2, 2, 5, 8), floats(2, 2, 5, 8), floats(48)], num_heads=2)
    for length, causal in itertools.product([1, 3], [0, 1]):
        parts: Inputs = [floats(2, length, 16) for _ in range(3)]
        parts += [floats(48), None, None, floats(2, 2, 4, 8), floats(2, 2, 4, 8)]
        microsoft("MultiHeadAttention", parts, "y keys values", num_heads=2, unidirectional=causal)


def grouped_attentions() -> None:
    angles = floats(16, 8)
    tables: Inputs = [np.cos(angles), np.sin(angles)]
    settings: list[dict[str, Any]] = [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.3},
        {"local_window_size": 2},
        {"softcap": 1.5},
        {"smooth_softmax": 1, "local_window_size": 3},
    ]
    # A first prompt, a later one, a token, and a token for rows of unequal length.
    for (count, past, lasts), extra in itertools.product(
        [(5, 0, [4, 4]), (3, 4, [6]), (1, 4, [4, 4]), (1, 4, [2, 4])], settings
    ):
        batch = len(lasts)
        parts: Inputs = [floats(batch, count, 64), floats(batch, count, 32), floats(batch, count, 32)]
        parts += [floats(batch, 2, past, 16), floats(batch, 2, past, 16), i32(lasts), i32(past + count)]
        parts += tables if "do_rotary" in extra else []
        microsoft("GroupQueryAttention", parts, "y keys values", num_heads=4, kv_num_heads=2, **extra)
    packed: Inputs = [floats(1, 3, 128), None, None, floats(1, 2, 2, 16), floats(1, 2, 2, 16)]
    packed += [i32([4]), i32(5), *tables, i64([[7, 3, 9]]), floats(1, 4, 3, 5)]
    for sinks in (None, floats(4)):
        microsoft("GroupQueryAttention", [*packed, sinks], "y keys values", num_heads=4, kv_num_heads=2, do_rotary=1)

    for x, ids, interleaved in itertools.product(
        [floats(2, 3, 32), floats(2, 2, 3, 16)], [i64([4]), i64([[0, 1, 2], [5, 3, 9]])], [0, 1]
    ):
        microsoft("RotaryEmbedding", [x, ids, *tables], interleaved=interleaved)
    microsoft("RotaryEmbedding", [floats(2, 3, 48), i64([2]), *tables], num_heads=2, rotary_embedding_dim=16)


def fusions() -> None:
    x, vectors = floats(2, 3, 8), [floats(8) for _ in range(3)]
    for skip in (floats(2, 3, 8), floats(1, 3, 8), floats(3, 8)):
        microsoft("SkipLayerNormalization", [x, skip, *vectors], "y _ _ sum", epsilon=1e-3)
    microsoft("SkipLayerNormalization", [x, floats(2, 3, 8), vectors[0]])
    microsoft("SkipSimplifiedLayerNormalization", [x, floats(2, 3, 8), *vectors[:2]], "y _ _ sum", epsilon=1e-3)
    case("SimplifiedLayerNormalization", [x, vectors[0]], axis=-1, epsilon=1e-3)
    ids, tables = integers(np.int32, 0, 9, 2, 3), [floats(9, 8), floats(5, 8), floats(2, 8)]
    microsoft("EmbedLayerNormalization", [ids, ids % 2, *tables, *vectors[:2], i32([[1, 1, 0], [1, 1, 1]])], "y n sum")
    microsoft("EmbedLayerNormalization", [ids, None, *tables[:2], None, *vectors[:2], None, i32([[4, 0, 2]])], "y n")
    for operator in ("FastGelu", "BiasGelu"):
        microsoft(operator, [x, vectors[0]])
    for operator in ("FastGelu", "Gelu", "QuickGelu"):
        microsoft(operator, [x])
    for a, b, batch_a, batch_b in itertools.product([0, 1], repeat=4):
        cubes: Inputs = [floats(3, 3, 3, 3), floats(3, 3, 3, 3)]
        microsoft("FusedMatMul", cubes, alpha=0.5, transA=a, transB=b, transBatchA=batch_a, transBatchB=batch_b)
    microsoft("FusedMatMul", [x, floats(5, 8)], transB=1)
    microsoft("FusedGemm", [x[0], floats(5, 8), floats(5)], transB=1, activation="LeakyRelu", activation_alpha=0.3)
    convolution: Inputs = [floats(1, 4, 6, 6), floats(5, 4, 3, 3), floats(5)]
    microsoft("FusedConv", [*convolution, floats(1, 5, 4, 4)], activation="Relu")
    microsoft("FusedConv", convolution, activation="Clip", activation_params=[0.0, 6.0], pads=[1, 1, 1, 1])
    microsoft("FusedConv", convolution, activation="HardSigmoid", activation_params=[0.1, 0.4])


def block_weights() -> None:
    for bits, block, depth, zeros in itertools.product([2, 4, 8], [16, 32], [96, 72], ["none", "packed"]):
        blocks = -(-depth // block)
        zero = integers(np.uint8, 0, 256, 5, -(-blocks * bits // 8)) if zeros == "packed" else None
        weight: Inputs = [integers(np.uint8, 0, 256, 5, blocks, block * bits // 8), scales(5, blocks), zero]
        microsoft("MatMulNBits", [floats(2, 3, depth), *weight], K=depth, N=5, bits=bits, block_size=block, atol=1e-4)
    weight = [integers(np.uint8, 0, 256, 5, 2, 16), scales(10), 8 + floats(10), None, floats(5)]
    microsoft("MatMulNBits", [floats(3, 64), *weight], K=64, N=5, bits=4, block_size=32)

    ids = i64([[1, 5], [-1, 0]])
    for bits, has_zeros in itertools.product([4, 8], [False, True]):
        zero = integers(np.uint8, 0, 256, 7, bits // 2) if has_zeros else None
        data = numpy_helper.from_array(integers(np.uint8, 0, 256, 7, 8 * bits))
        microsoft("GatherBlockQuantized", [data, ids, scales(7, 4), zero], bits=bits, block_size=16)
    for kind in (TensorProto.INT4, TensorProto.UINT4):
        data = helper.make_tensor("", kind, [7, 32], RANDOM.bytes(7 * 16), raw=True)
        zeros4 = helper.make_tensor("", kind, [7, 2], RANDOM.bytes(7), raw=True)
        microsoft("GatherBlockQuantized", [data, ids, scales(7, 2), zeros4], block_size=16)
        microsoft("GatherBlockQuantized", [data, ids, scales(7, 2)], block_size=16)
        case("DequantizeLinear", [data, scales(7, 2), zeros4], axis=1, block_size=16)


def byte_products() -> None:
    a, zero = integers(np.uint8, 0, 256, 2, 3, 40), np.array(120, np.uint8)
    for (dtype, low), columns in itertools.product([(np.uint8, 0), (np.int8, -128)], [(), (6,)]):
        b, b_zero = integers(dtype, low, low + 256, 40, 6), integers(dtype, low + 120, low + 136, *columns)
        case("MatMulInteger", [a, b, zero, b_zero])
        microsoft("DynamicQuantizeMatMul", [floats(2, 3, 40), b, scales(*columns), b_zero, floats(6)])
        microsoft("MatMulIntegerToFloat", [a, b, scales(), scales(*columns), zero, b_zero, floats(6)])
        factors: Inputs = [a[0], scales(), zero, b.T, scales(*columns), b_zero, integers(np.int32, -999, 999, 6)]
        microsoft("QGemm", factors, transB=1, alpha=0.5)
        microsoft("QGemm", [*factors, f32(0.2), zero], transB=1)
    for operator in ("QLinearAdd", "QLinearMul"):
        microsoft(operator, [a, scales(), zero, integers(np.uint8, 0, 256, 40), scales(), zero, f32(0.0213), zero])
    for operator in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"):
        microsoft(operator, [a, scales(), zero, f32(0.0113), zero])
    microsoft("QLinearAveragePool", [a, f32(0.0171), zero, f32(0.0113), zero], kernel_shape=[3], strides=[2])
    microsoft("QLinearConcat", [f32(0.0113), zero, a, f32(0.0171), zero, a[:, :2], f32(0.0057), zero], axis=1)
    microsoft("QuantizeLinear", [floats(2, 3), f32(0.001), np.array(3, np.int16)])
    microsoft("DequantizeLinear", [a, scales(3), integers(np.uint8, 0, 256, 3)], axis=1)
    picture, filters = integers(np.uint8, 0, 256, 2, 4, 7, 6), integers(np.int8, -128, 128, 6, 2, 3, 3)
    for groups, shape in ((1, (5, 4, 3, 2)), (4, (8, 1, 3, 3))):
        weight = integers(np.uint8, 0, 256, *shape)
        case("ConvInteger", [picture, weight, zero, zero], group=groups, pads=[1, 0, 2, 1], dilations=[2, 1])
    case("ConvInteger", [a, integers(np.uint8, 0, 256, 5, 3, 4), zero], strides=[2], pads=[1, 1])
    case("ConvInteger", [picture, filters.view(np.uint8), zero, zero], group=2, pads=[1, 0, 2, 1])
    quantized: Inputs = [picture, scales(), zero, filters, scales(6), np.zeros(6, np.int8), f32(0.1), zero]
    case("QLinearConv", [*quantized, integers(np.int32, -999, 999, 6)], group=2, strides=[2, 1], pads=[1, 1, 1, 1])


def recurrences() -> None:
    for (direction, count), columns in itertools.product(
        [("forward", 1), ("reverse", 1), ("bidirectional", 2)], [(), (16,)]
    ):
        weights = [integers(np.int8, -64, 64, count, depth, 16) for depth in (6, 4)]
        steps = [scales(count, *columns), np.zeros((count, *columns), np.int8)]
        state = [floats(count, 3, 4), floats(count, 3, 4)]
        inputs: Inputs = [floats(5, 3, 6), *weights, floats(count, 32), None, *state, None, *steps, *steps]
        microsoft("DynamicQuantizeLSTM", inputs, "y h c", hidden_size=4, direction=direction)

    for operator, gates, extra in [
        ("RNN", 1, {"activations": ["Relu", "LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("RNN", 1, {}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
        (
            "LSTM",
            4,
            {
                "activations": ["HardSigmoid", "Softsign", "Tanh"] * 2,
                "activation_alpha": [0.3, 0.1],
                "activation_beta": [0.4, 0.6],
            },
        ),
    ]:
        inputs = [floats(5, 3, 6), floats(2, 4 * gates, 6, scale=0.5), floats(2, 4 * gates, 4, scale=0.5)]
        inputs += [floats(2, 8 * gates), i32([5, 2, 3]), floats(2, 3, 4)]
        inputs += [floats(2, 3, 4), floats(2, 12)] if gates == 4 else []
        settings: Any = extra
        case(operator, inputs, "y h c" if gates == 4 else "y h", hidden_size=4, direction="bidirectional", **settings)
        # Without peepholes or a bias, and with an empty row.
        inputs = [*inputs[:3], None, i32([4, 0, 3]), *inputs[5:7]]
        case(operator, inputs, "y h c" if gates == 4 else "y h", hidden_size=4, direction="bidirectional", **settings)


def sliding_windows() -> None:
    x = floats(2, 4, 9, 8)
    paddings: list[dict[str, Any]] = [{"auto_pad": mode} for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    paddings += [{"pads": pads} for pads in ([1, 0, 2, 1], [1, 1, 1, 1], [2, 1, 2, 1])]
    for padding, strides in itertools.product(paddings, [[1, 1], [2, 3]]):
        case("Conv", [x, floats(6, 2, 3, 4), floats(6)], group=2, strides=strides, **padding)
        case("Conv", [x, floats(4, 1, 3, 3)], group=4, strides=strides, **padding)
        case("ConvTranspose", [x, floats(4, 3, 3, 4), floats(6)], group=2, strides=strides, **padding)
        for ceil in (0, 1) if "pads" in padding else (0,):
            window = {"kernel_shape": [3, 4], "strides": strides, "ceil_mode": ceil, **padding}
            case("MaxPool", [x], **window)
            case("MaxPool", [x], "y places", storage_order=ceil, **window)
            case("MaxPool", [x], "y places", **window)
            case("AveragePool", [x], **window)
            case("AveragePool", [x], count_include_pad=1, **window)
            case("LpPool", [x], p=3, **window)
    for extra in ([1, 0], [1, 2]):
        case(
            "ConvTranspose", [x, floats(4, 3, 3, 3), floats(3)], strides=[2, 3], output_padding=extra, pads=[1, 0, 1, 0]
        )
    case("ConvTranspose", [x, floats(4, 3, 3, 3), floats(3)], strides=[2, 2], output_shape=[18, 16])
    case("ConvTranspose", [x[:, :, 0], floats(4, 3, 8), floats(3)], strides=[4], pads=[2, 2], dilations=[2])
    case(
        "Conv", [floats(1, 2, 4, 5, 6), floats(3, 2, 2, 3, 2), floats(3)], pads=[0, 1, 1, 1, 1, 0], dilations=[1, 1, 2]
    )
    case("GlobalLpPool", [x], p=3, opset=18)


def resizes() -> None:
    x = floats(1, 2, 7, 6)
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode, transform, size in itertools.product(
        ["nearest", "linear", "cubic"], coordinates, [[14, 18], [10, 4], [3, 11]]
    ):
        case(
            "Resize",
            [x, None, None, i64([1, 2, *size])],
            mode=mode,
            coordinate_transformation_mode=transform,
            nearest_mode="floor",
        )
    for mode, factors in itertools.product(["nearest", "linear"], [[2.0, 3.0], [1.5, 1.7], [0.6, 0.4]]):
        case("Resize", [x, None, f32([1, 1, *factors])], mode=mode)
        case("Resize", [x, f32([1, 1, *factors])], mode=mode, opset=10)
    case("Resize", [floats(1, 2, 900), None, f32([1, 1, 1 / 300])], mode="linear")
    case("Resize", [x, None, f32([1, 1, 0.4, 0.5])], mode="linear", antialias=1)
    case("Upsample", [x, f32([1, 1, 2, 2])], mode="linear", opset=9)
    for padding, aligned, mode in itertools.product(["zeros", "border", "reflection"], [0, 1], ["linear", "nearest"]):
        case(
            "GridSample",
            [floats(2, 2, 3, 4, 5), floats(2, 3, 2, 4, 3)],
            padding_mode=padding,
            align_corners=aligned,
            mode=mode,
        )
    boxes = f32([[0, 0, 5, 6], [1.5, -2, 9, 3.2], [2, 2, 2, 2]])
    for mode, ratio in itertools.product(["avg", "max"], [0, 2]):
        case(
            "RoiAlign",
            [floats(2, 2, 7, 6), boxes, i64([1, 0, 1])],
            mode=mode,
            sampling_ratio=ratio,
            output_height=2,
            output_width=3,
        )


def older_opsets_and_edges() -> None:
    x, whole = floats(2, 3, 4), integers(np.int64, -9, 9, 5, 8)
    for operator, axis in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [0, 1, -1]):
        case(operator, [x], axis=axis, opset=11)
    case("Clip", [x], min=-0.5, opset=9)
    case("Pad", [x], pads=[0, 1, -1, 1, 0, 2], value=3.0, opset=9)
    case("Slice", [x], starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=9)
    case("Split", [x], "a b", split=[1, 3], axis=2, opset=9)
    case("Squeeze", [x[:1]], axes=[0], opset=9)
    case("TopK", [x], "y places", k=2, opset=9)
    case("ReduceSum", [x], axes=[0, 2], keepdims=0, opset=9)
    for mode in ("reflect", "edge", "wrap"):
        case("Pad", [x, i64([1, 2, 0, 0, 1, 3])], mode=mode)
    for starts, ends, steps in [
        ([-1], [-(2**63) + 1], [-2]),
        ([2**63 - 1], [1], [-1]),
        ([3], [1], [1]),
        ([0], [9], [2**40]),
    ]:
        case("Slice", [x, i64(starts), i64(ends), i64([2]), i64(steps)])
    for operator in ("Div", "Mod", "Max"):
        case(operator, [whole, i64([[-4], [3], [7], [-1], [2]])])
    for operator in ("ReduceMean", "ReduceL1", "ReduceL2", "ReduceProd", "ReduceSumSquare", "ReduceMin"):
        case(operator, [whole.astype(np.int32), i64([1])])
    case("Sign", [f32([-2, 0, np.nan, 3])])
    case("ConstantOfShape", [i64([2, 3])], value=numpy_helper.from_array(np.array([2**63 + 1], np.uint64)))
    case("NonMaxSuppression", [f32([[[0, 0, 1, 1], [5, 5, 6, 6]]]), f32([[[0.2, -np.inf]]]), i64([5])])
    case("Concat", [floats(2, 0, 4), x], axis=1)
    case("Gather", [x, i32([[-1, 0], [2, -3]])], axis=1)
    case("GatherND", [x, i64([[[-1, 2]], [[0, -4]]])], batch_dims=1)
    case("ScatterND", [x, i64([[-1, 2], [0, -3], [1, 2]]), floats(3, 4)], reduction="max")
    case("CumSum", [whole, i32(-1)], exclusive=1, reverse=1)
    case("Einsum", [x, floats(4, 5)], equation="...j, jk")
    case("LayerNormalization", [x, floats(3, 4), floats(3, 4)], "y mean spread", axis=1)
    case("STFT", [floats(2, 40, 1), i64(5), floats(20), i64(20)])
    case("DFT", [floats(2, 9, 2), i64(12), i64(1)], inverse=1)


if __name__ == "__main__":
    for family in (
        attentions,
        grouped_attentions,
        fusions,
        block_weights,
        byte_products,
        recurrences,
        sliding_windows,
        resizes,
        older_opsets_and_edges,
    ):
        family()
