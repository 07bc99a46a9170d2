"""Quantize and dequantize. PyTorch passes bare integers between them, and `nn` a quantized type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxdsl.dialects import quant
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F32, Quantization, Shape, TensorType, finite_range, tensor
from fxdsl.frontend.operands import cast, fixed
from fxdsl.frontend.table import imports, refuse_unless


def _convert(x: Value, out: TensorType, counts: Shape, *parameters: Any) -> Value:
    """Quantizes floats or dequantizes integers. `counts` is the shape of the scales."""
    scale, zero_point, lowest, highest = parameters
    storage = out.dtype if x.is_float else x.dtype
    scale = np.reshape(fixed(scale, "the scale"), counts)
    zero_point = np.asarray(0 if zero_point is None else fixed(zero_point, "the zero point"))
    refuse_unless((zero_point % 1 == 0).all(), "the zero point must be an integer")
    least, most = finite_range(storage)
    limits = int(least if lowest is None else lowest), int(most if highest is None else highest)
    zero_point = zero_point.reshape(counts if zero_point.size > 1 else ())
    rounding = Quantization.of(storage, scale, zero_point, limits)
    if x.is_float:
        return quant.storage_cast(quant.quantize(cast(x, F32), quant=rounding), out=out)
    stored = quant.storage_cast(x, out=tensor(x.shape, F32, rounding))
    return cast(quant.dequantize(stored), out.dtype)


def _both_ways(suffix: str) -> str:
    return f"quantized_decomposed::quantize_{suffix} quantized_decomposed::dequantize_{suffix}"


@imports(_both_ways("per_tensor"))
def per_tensor(x: Value, scale: Any, zero_point: Any, *rest: Any, out: Any, **_: Any) -> Value:
    lowest, highest = (fixed(limit, "the limits") for limit in rest[:2])
    return _convert(x, out, (), scale, zero_point, lowest, highest)


@imports(_both_ways("per_channel"))
def per_channel(x: Value, scale: Any, zero_point: Any, *rest: Any, out: Any, **_: Any) -> Value:
    axis, lowest, highest, _dtype = rest
    counts = tuple(size if i == axis % x.rank else 1 for i, size in enumerate(x.shape))
    return _convert(x, out, counts, scale, zero_point, lowest, highest)


@imports(_both_ways("per_channel_group"))
def per_group(x: Value, scale: Value, zero_point: Any, *rest: Any, out: TensorType) -> Value:
    counts = (*x.shape[:-1], scale.size * x.shape[-1] // x.size)
    return _convert(x, out, counts, scale, zero_point, *rest[:2])


@imports(_both_ways("per_token"))
def per_token(x: Value, scale: Value, zero_point: Any, *rest: Any, out: TensorType) -> Value:
    return _convert(x, out, (*x.shape[:-1], 1), scale, zero_point, *rest[:2])


@imports("torchao::quantize_affine torchao::dequantize_affine")
def affine(
    x: Value,
    block: Sequence[int],
    scale: Value,
    zero_point: Value | None,
    dtype: Any,
    lowest: int | None = None,
    highest: int | None = None,
    output_dtype: Any = None,
    *,
    out: TensorType,
) -> Value:
    counts = tuple(size // length for size, length in zip(x.shape, block))
    return _convert(x, out, counts, scale, zero_point, lowest, highest)
