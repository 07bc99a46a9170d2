"""Quantize and dequantize. PyTorch passes bare integers between them, and `nn` a quantized type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import resized
from fxdsl.dialects.types import (
    F32,
    I8,
    I16,
    I32,
    U8,
    U16,
    Quantization,
    Shape,
    TensorType,
    finite_range,
    tensor,
)
from fxdsl.frontend.aten.layers import matmul, only_for_training
from fxdsl.frontend.observers import ADVICE_TO_FREEZE, FROZEN_OBSERVERS
from fxdsl.frontend.operands import Scalar, cast, fixed, full, known, reshape
from fxdsl.frontend.table import imports, refuse_unless
from fxdsl.frontend.tensors import to_numpy, to_torch


def _convert(x: Value, out: TensorType, counts: Shape, *parameters: Any) -> Value:
    """Quantizes floats or dequantizes integers. `counts` is the shape of the scales."""
    scale, zero_point, lowest, highest = parameters
    storage = out.dtype if x.is_float else x.dtype
    least, most = finite_range(storage)
    limits = int(least if lowest is None else lowest), int(most if highest is None else highest)
    if any(map(_varies, (scale, zero_point))):
        return _convert_in_floats(x, out, counts, scale, zero_point, limits)
    scale = np.reshape(fixed(scale, "the scale"), counts)
    zero_point = np.asarray(0 if zero_point is None else fixed(zero_point, "the zero point"))
    refuse_unless((zero_point % 1 == 0).all(), "the zero point must be an integer")
    zero_point = zero_point.reshape(counts if zero_point.size > 1 else ())
    rounding = Quantization.of(storage, scale, zero_point, limits)
    if x.is_float:
        return quant.storage_cast(quant.quantize(cast(x, F32), quant=rounding), out=out)
    stored = quant.storage_cast(x, out=tensor(x.shape, F32, rounding))
    return cast(quant.dequantize(stored), out.dtype)


def _varies(x: Any) -> bool:
    return isinstance(x, Scalar) or (isinstance(x, Value) and known(x) is None)


def _convert_in_floats(
    x: Value, out: TensorType, counts: Shape, scale: Any, zero_point: Any, limits: tuple[int, int]
) -> Value:
    """Dynamic quantization. A type holds only constant scales, so this is plain arithmetic."""
    blocks, spread = [], []
    for size, count in zip(x.shape, counts or (1,) * x.rank):
        blocks += [size] if count in (1, size) else [count, size // count]
        spread += [count] if count in (1, size) else [count, 1]
    scale, zero_point = (cast(0 if v is None else v, F32) for v in (scale, zero_point))
    scale, zero_point = (reshape(v, spread if v.size > 1 else ()) for v in (scale, zero_point))
    values = reshape(cast(x, F32), blocks)
    if x.is_float:
        rounded = nn.round(values * nn.reciprocal(scale)) + zero_point
        result = nn.clamp(rounded, min=limits[0], max=limits[1])
    else:
        result = (values - zero_point) * scale
    return cast(reshape(result, out.shape), out.dtype)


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


def _range_with_zero(x: Value, per_token: bool) -> tuple[Value, Value]:
    x = cast(x if per_token else reshape(x, (x.size,)), F32)
    axes = [x.rank - 1]
    return nn.clamp(nn.amin(x, axes=axes), max=0), nn.clamp(nn.amax(x, axes=axes), min=0)


def _as_results(out: list[TensorType], *values: Value) -> list[Value]:
    return [reshape(cast(x, type_.dtype), type_.shape) for x, type_ in zip(values, out)]


@imports("quantized_decomposed::choose_qparams")
def choose_affine(x: Value, lowest: int, highest: int, eps: float, _: Any, out: Any) -> Any:
    low, high = _range_with_zero(x, per_token=False)
    scale = nn.clamp((high - low) / (highest - lowest), min=eps)
    return _as_results(
        out, scale, nn.clamp(lowest - nn.round(low / scale), min=lowest, max=highest)
    )


@imports("quantized_decomposed::choose_qparams_symmetric")
def choose_symmetric(x: Value, lowest: int, highest: int, eps: float, dtype: Any, out: Any) -> Any:
    low, high = _range_with_zero(x, per_token=False)
    scale = nn.clamp(nn.maximum(-low, high) / ((highest - lowest) / 2), min=eps)
    return _as_results(out, scale, full(scale.shape, 128 * (dtype == torch.uint8), F32))


@imports("quantized_decomposed::choose_qparams_per_token")
def choose_per_token(x: Value, _: Any, out: Any) -> Any:
    low, high = _range_with_zero(x, per_token=True)
    scale = nn.clamp(nn.maximum(-low, high), min=1e-5) / 127
    return _as_results(out, scale, full(scale.shape, 0, F32))


@imports("quantized_decomposed::choose_qparams_per_token_asymmetric")
def choose_per_token_affine(x: Value, _: Any, out: Any) -> Any:
    low, high = _range_with_zero(x, per_token=True)
    scale = nn.clamp((high - low) / 255, min=torch.finfo(torch.float32).eps)
    low, high = low / scale, high / scale
    zero_point = nn.select((low - 128) + (high + 127) > 0, -128 - low, 127 - high)
    return _as_results(out, scale, nn.clamp(nn.round(zero_point), min=-128, max=127))


imports("_int_mm")(lambda a, b, out: matmul(cast(a, I32), cast(b, I32), out))


def fake_quantize(x: Value, scale: Any, zero_point: Any, axis: int | None, *limits: int) -> Value:
    """Quantizes and dequantizes, in the narrowest type that holds the limits."""
    ranges = ((dtype, *finite_range(dtype)) for dtype in (I8, U8, I16, U16, I32))
    storage = next(dtype for dtype, low, high in ranges if low <= limits[0] and limits[1] <= high)
    counts = () if axis is None else resized((1,) * x.rank, [axis % x.rank], x.shape[axis])
    parameters = counts, scale, zero_point, *limits
    return _convert(_convert(x, tensor(x.shape, storage), *parameters), x.type, *parameters)


def _with_mask(result: Value, out: Any) -> Any:
    return [result, only_for_training] if isinstance(out, list) else result


@imports("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask")
def fake_quantize_tensor(x: Value, scale: Any, zero_point: Any, *limits: int, out: Any) -> Any:
    return _with_mask(fake_quantize(x, scale, zero_point, None, *limits), out)


@imports("fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask")
@imports("quantized_decomposed::fake_quant_per_channel")
def fake_quantize_channels(*args: Any, out: Any) -> Any:
    return _with_mask(fake_quantize(*args), out)


@imports("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantize_if(x: Value, scale: Value, zero_point: Value, on: Value, *limits: int) -> Any:
    is_on = fixed(on, "its switch").any()
    return [fake_quantize(x, scale, zero_point, None, *limits) if is_on else x, only_for_training]


@imports("_fake_quantize_learnable_per_channel_affine")
def learned_channels(x: Value, scale: Value, zero_point: Value, axis: Any, *rest: Any) -> Value:
    zero_point = nn.clamp(nn.round(zero_point), min=rest[0], max=rest[1])
    return fake_quantize(x, scale, zero_point, axis, *rest[:2])


@imports("_fake_quantize_learnable_per_tensor_affine")
def learned_tensor(x: Value, scale: Value, zero_point: Value, *rest: Any) -> Value:
    return learned_channels(x, scale, zero_point, None, *rest)


@imports(*FROZEN_OBSERVERS)
def observe_and_fake_quantize(x: Value, *args: Any, out: Any, **options: Any) -> Any:
    """The op derives its scale from the observed range on each call, so PyTorch does that once."""
    buffers: Any = [to_torch(np.array(fixed(v, "the observer's state"))) for v in args[:6]]
    refuse_unless(not buffers[0].any(), ADVICE_TO_FREEZE)
    _, lowest, highest, axis, *flags = args[6:]
    per_channel = flags[0] if flags else options.get("per_row_fake_quant")
    if buffers[1].any():
        shape = resized((1,) * x.rank, [axis], x.shape[axis]) if per_channel else (1,)
        torch.fused_moving_avg_obs_fake_quant(torch.zeros(shape), *buffers, *args[6:], **options)
        scale, zero_point = (nn.const(to_numpy(buffer)) for buffer in buffers[4:])
        x = fake_quantize(x, scale, zero_point, axis if per_channel else None, lowest, highest)
    return [x, only_for_training, *args[2:6]] if isinstance(out, list) else x
