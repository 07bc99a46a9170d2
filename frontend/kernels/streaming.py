"""Layers that read a large weight as it is stored, a few rows at a time.

In float32, the weights of a quantized or 16-bit model would take up to four times their memory, and
autograd would hold them all at once.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fxdsl.dialects import nn
from fxdsl.dialects.constants import row_blocks
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import HALVES, TensorType
from fxdsl.frontend.kernels.ops import rounded_to
from fxdsl.frontend.kernels.quantized import dequantize_in_place

STREAMED_ELEMENTS = 1 << 22


def is_streamed(value: Value) -> bool:
    """Whether this is a large constant matrix that only linear layers and embeddings read."""
    if value.constant is None or value.rank != 2 or value.size < STREAMED_ELEMENTS:
        return False
    if value.quant is None:
        is_narrow = value.dtype in HALVES
    else:
        is_narrow = value.quant.per_tensor or len(value.quant.scale) in (1, value.shape[0])
    return is_narrow and all(_reads_rows(use.operation, use.index) for use in value.uses)


def _reads_rows(op: object, index: int) -> bool:
    if not isinstance(op, TensorOp):
        return False
    return (op.kind, index, op.attrs.get("axis", 0)) in ((nn.linear, 1, 0), (nn.gather, 0, 0))


class StoredWeight(NamedTuple):
    stored: Tensor
    type: TensorType

    def rows(self, which: Any, buffer: Tensor | None = None) -> Tensor:
        """Some rows in float32, by a slice or an array of indices."""
        part, quant = self.stored[which], self.type.quant
        real = (
            torch.empty(part.shape, dtype=torch.float32) if buffer is None else buffer[: len(part)]
        ).copy_(part)
        return dequantize_in_place(real, quant.of_rows(which)) if quant else real

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Each block takes the place of the last, since fresh memory would cost more than it."""
        block = None
        for rows in row_blocks(self.type.shape):
            yield rows, (block := self.rows(rows, block))


class _Product(torch.autograd.Function):
    """`x @ weight.T`, with a gradient for x alone."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: StoredWeight) -> Tensor:
        ctx.weight, result = weight, x.new_empty((*x.shape[:-1], len(weight.stored)))
        for rows, block in weight.blocks():
            result[..., rows] = x @ block.T
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Any, None]:
        return sum(gradients[0][..., rows] @ block for rows, block in ctx.weight.blocks()), None


def product(x: Tensor, weight: StoredWeight) -> Tensor:
    return _Product.apply(x.float(), weight)  # pyright: ignore[reportReturnType]


def run_streamed(op: TensorOp, operands: Sequence[Tensor]) -> list[Tensor] | None:
    """The results of an op whose operand `is_streamed`, or None for any other op."""
    if op.kind is nn.linear and is_streamed(op.inputs[1]):
        x, stored, *bias = operands
        result = sum(bias, product(x, StoredWeight(stored, op.inputs[1].type)))
    elif op.kind is nn.gather and is_streamed(op.inputs[0]):
        stored, indices = operands
        # Unlike indexing, this refuses negative indices.
        rows = torch.arange(len(stored)).index_select(0, indices.flatten().long()).numpy()
        result = StoredWeight(stored, op.inputs[0].type).rows(rows).reshape(op.output.shape)
    else:
        return None
    return [rounded_to(result, op.output.type)]
