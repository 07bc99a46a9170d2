"""How a tensor type is written in QNN: its dimensions, data type and quantization encoding."""

from typing import Any

import numpy as np

from fxdsl.dialects.types import DTYPES, I8, Array, Quantization, Shape, TensorType
from fxdsl.lowering.disabling import disabled_names

AVOID_RANK_FIVE = "avoid-rank-five"
"""The name of an erratum, which `errata/movement.py` describes."""
MAX_BYTES = (1 << 32) - 1
MAX_BLOCK_MULTIPLE = 16

_PLAIN = {"f32": "FLOAT_32", "f16": "FLOAT_16", "i1": "BOOL_8", "i32": "INT_32", "i64": "INT_64"}
# HTP refuses INT_8 everywhere, so plain int8 is fixed point with a scale of one.
_PLAIN |= {"ui8": "UINT_8", "i16": "INT_16", "ui32": "UINT_32", "i8": "SFIXED_POINT_8"}
_FIXED = {
    f"{prefix}{bits}": f"{sign}FIXED_POINT_{bits}"
    for prefix, sign in (("i", "S"), ("ui", "U"))
    for bits in (8, 16, 32)
}
PLAIN_TYPES, FIXED_TYPES = ({DTYPES[k]: v for k, v in t.items()} for t in (_PLAIN, _FIXED))

_SCALE_OFFSET = np.dtype([("scale", np.float32), ("offset", np.int32)])


def max_rank() -> int:
    return 5 if AVOID_RANK_FIVE in disabled_names.get() else 4


def dimensions(type_: TensorType) -> Shape:
    """A tensor of rank 0 is written as flat, and so is one of too high a rank, to be reshaped."""
    return type_.shape if 0 < type_.rank <= max_rank() else (type_.size,)


def data_type(type_: TensorType) -> str | None:
    return (FIXED_TYPES if type_.quant else PLAIN_TYPES).get(type_.storage)


def is_four_bit(quant: Quantization) -> bool:
    return quant.storage == I8 and quant.lowest >= -8 and quant.highest <= 7


def has_blocks(type_: TensorType) -> bool:
    quant = type_.quant
    if quant is None or quant.per_tensor:
        return False
    return [quant.scale.size] != [type_.shape[axis] for axis in quant.axes]


def encoding(type_: TensorType) -> tuple[str, dict[str, Any]]:
    """The encoding's name and fields. QNN's offset is minus the zero point."""
    if (quant := type_.quant) is None:
        # The validator reads the scale of an integer product, which the binding leaves unset.
        is_whole = type_.dtype.kind == "i" and type_.dtype.itemsize in (1, 4)
        return ("SCALE_OFFSET", {"scale": 1.0, "offset": 0}) if is_whole else ("UNDEFINED", {})
    if has_blocks(type_):
        return "BLOCKWISE_EXPANSION", _blocks(quant.scale)
    prefix, fields = ("BW_", {"bitwidth": 4}) if is_four_bit(quant) else ("", {})
    if quant.per_tensor:
        fields |= {"scale": float(quant.scale), "offset": -int(quant.zero_point)}
        return f"{prefix}SCALE_OFFSET", fields
    fields |= {"axis": quant.axes[0], "scale_offset": _pairs(quant.scale, -quant.zero_point)}
    return f"{prefix}AXIS_SCALE_OFFSET", fields


def stored_data(array: Array, encoding_name: str) -> Array:
    """The binding reads raw memory. Four-bit values have a byte each, its upper half clear."""
    array = np.ascontiguousarray(array)
    return array & 0x0F if encoding_name.startswith("BW_") else array


def block_multiples(scales: Array) -> tuple[Array, Array]:
    """[channels, blocks] scales as HTP has them: one per channel, times a small whole number."""
    channels = scales.max(axis=1, keepdims=True) / MAX_BLOCK_MULTIPLE
    return channels, np.clip(np.ceil(scales / channels - 1e-3), 1, MAX_BLOCK_MULTIPLE)


def _blocks(scales: Array) -> dict[str, Any]:
    """For the weight of a convolution, which is [1, 1, inputs, outputs]."""
    channels, multiples = block_multiples(scales.reshape(scales.shape[-2:]).T)
    return {
        "axis": scales.ndim - 1,
        "block_scale_offset": _pairs(channels, np.zeros_like(channels)),
        "num_blocks_per_axis": multiples.shape[1],
        "block_scale_bitwidth": 4,
        "block_scales": multiples.astype(np.uint8).ravel(),
    }


def _pairs(scales: Array, offsets: Array) -> Array:
    pairs = np.empty(scales.size, _SCALE_OFFSET)
    pairs["scale"], pairs["offset"] = scales.ravel(), offsets.ravel()
    return pairs
