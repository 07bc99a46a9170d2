"""`Quantization`'s arithmetic on torch tensors, with the same rounding."""

from typing import Any

import torch
from torch import Tensor

from fxdsl.dialects.constants import compact
from fxdsl.dialects.types import F32, Array, Quantization, TensorType
from fxdsl.frontend.tensors import TORCH_DTYPES


def _operand(parameter: Array) -> Any:
    parameter = parameter.astype(F32)
    return torch.from_numpy(parameter) if parameter.ndim else parameter.item()


def fake_quantize(real: Tensor, quant: Quantization) -> Tensor:
    """Quantizes and dequantizes, to float32. Within the range, gradients pass straight through."""
    scale, zero_point = quant.parameters(tuple(real.shape))
    low, high = _operand(quant.lowest - zero_point), _operand(quant.highest - zero_point)
    levels = (real if real.dtype == torch.float32 else real.float()) * _operand(1 / scale)
    if levels.requires_grad:
        levels = levels.clamp(low, high)
        return (levels + (levels.round() - levels).detach()) * _operand(scale)
    # Adding zero turns -0.0 into 0.0: integers have no negative zero.
    return levels.clamp_(low, high).round_().mul_(_operand(scale)).add_(0.0)


def quantize(real: Tensor, type_: TensorType) -> Tensor:
    """The integers that `type_` stores for these numbers. Any other type is left as it is."""
    if (quant := type_.quant) is None:
        return real
    scale, zero_point = quant.parameters(tuple(real.shape))
    levels = (real.float() * _operand(1 / scale)).round().double() + _operand(zero_point)
    return levels.clamp(quant.lowest, quant.highest).to(TORCH_DTYPES[quant.storage])


def dequantize(stored: Tensor, type_: TensorType) -> Tensor:
    """The float32 numbers that stored integers stand for. Any other type is left as it is."""
    if (quant := type_.quant) is None:
        return stored
    return dequantize_in_place(stored.to(torch.float32, copy=True), quant)


def dequantize_in_place(levels: Tensor, quant: Quantization) -> Tensor:
    """`levels` holds stored integers as float32, and then the numbers that they stand for."""
    shape, scale, zero_point = quant.in_blocks(tuple(levels.shape))
    blocks = levels.view(shape) if len(shape) > levels.ndim else levels
    (blocks.sub_(_operand(zero_point)) if compact(zero_point).any() else blocks).mul_(
        _operand(scale)
    )
    return levels
