"""Rewrites that keep tensors small, and in the NPU's brick format, for the memory that there is."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to, resized
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import like, part
from fxdsl.lowering.decompose.windows import POINTWISE, window_of
from fxdsl.lowering.rules import RuleSet, captures, named, require, shared
from fxdsl.targets.tosa.ethos_u.heads import some_heads
from fxdsl.targets.tosa.ethos_u.layers import plain_weight, require_dense_layer, weight_like
from fxdsl.targets.tosa.ethos_u.npus import BRICK
from fxdsl.targets.tosa.ethos_u.refolding import mac_slots
from fxdsl.targets.tosa.integer.values import is_narrow

_LEAST_REREADS = 2
"""How often a convolution must fetch each pixel for a copy to pay."""
_BYTES_PER_SCORE = 6
"""What 8-bit attention holds for each score at its peak, with room for its other tensors."""
_MOST_TILES = 512
"""In one method. Each has about 40 operators, and the scores of the rest go through DRAM."""

x, weight, bias = captures("x weight bias")


def _after_subsampling(op: TensorOp, x: Value, width: int) -> Value:
    """A 1x1 convolution of the pixels that a depthwise one, of this `width`, picks from `x`."""
    picks = np.zeros((x.shape[3], 1, width, 1))
    picks[:, 0, 0] = 1
    window = window_of(op)
    picked = nn.conv(x, plain_weight(picks, x), groups=x.shape[3], quant=x.quant, **window)
    return like(op, picked, *tuple(op.inputs)[1:], **POINTWISE)


def memory_rules(
    sram_bytes: float = math.inf, spills: bool = False, is_scarce: bool = False
) -> RuleSet:
    """With `spills`, what does not fit goes to DRAM. With `is_scarce`, SRAM is worth cycles."""
    rules = RuleSet("fit-memory", "Keeps tensors small, and in the NPU's brick format.")

    @rules.rule(nn.conv(named("cut", shared(nn.slice(x))), weight, bias), quantized=True)
    def read_unused_end(
        cut: Value, x: Value, weight: Value, bias: Value | None, op: TensorOp
    ) -> Value:
        """A convolution of all but the last rows or columns becomes one of all, with zero taps.

        The slice would keep `x` out of the brick format, which makes DRAM ten times slower for all
        its readers, and would end a cascade.
        """
        require_dense_layer(op)
        axis, start, step = (cut.attrs[name] for name in ("axis", "start", "step"))
        is_trim = x.rank == 4 and axis in (1, 2) and (start, step) == (0, 1)
        require(is_trim and x.quant == cut.quant, "the slice is not of the first rows or columns")
        require(not op.attrs["after"][axis - 1], "the end is padded")
        require(axis == 2 or x.has_one_use(), "a slice of rows costs nothing here")
        longer = resized(weight.shape, [axis], weight.shape[axis] + x.shape[axis] - cut.shape[axis])
        new, old = (mac_slots(False, *shape[1:]) for shape in (longer, weight.shape))
        is_vital = spills and axis == 2
        if is_vital and new > old and weight.shape[1:3] == (1, 1) and not any(op.attrs["before"]):
            return _after_subsampling(op, x, longer[2])
        # Four taps of one brick hardly take longer than the output stage does.
        is_cheap = x.shape[3] <= BRICK and math.prod(longer[1:3]) <= 4
        pays = new == old or (is_cheap and is_scarce) or (is_vital and new <= 2 * old)
        require(pays, "more taps would take longer")
        kernel = np.pad(weight.array, [(0, b - a) for a, b in zip(weight.shape, longer)])
        return like(op, x, weight_like(kernel, weight), bias)

    @rules.rule(nn.conv, quantized=True)
    def stage_thin_pixels(x: Value, weight: Value, strides: Shape, op: TensorOp) -> Value:
        """A large kernel on an image of a few channels reads a copy, made by a 1x1 convolution.

        Such pixels come from DRAM in short bursts. The copy fetches each once, and is in bricks.
        """
        require(spills and x.rank == 4 and x.shape[3] < BRICK, "its pixels are fast to read")
        require_dense_layer(op)
        require(x.kind in (None, nn.reshape, nn.transpose), "its input is in bricks already")
        rereads = weight.shape[1] / strides[0] * math.ceil(weight.shape[0] / (2 * BRICK))
        require(rereads >= _LEAST_REREADS and op.output.size > sram_bytes, "it reads little")
        ones = plain_weight(np.eye(x.shape[3]).reshape(x.shape[3], 1, 1, -1), x)
        return like(op, nn.conv(x, ones, quant=x.quant, **POINTWISE), *tuple(op.inputs)[1:])

    @rules.rule(nn.attention, quantized=True)
    def tile_attention(
        query: Value, key: Value, value: Value, mask: Value | None, op: TensorOp
    ) -> Value:
        """Attention whose scores outgrow the SRAM becomes one for each few heads or queries."""
        require(query.rank == key.rank == 4 and value.quant, "it is not quantized, or has no heads")
        score_bytes = _BYTES_PER_SCORE * (1 if is_narrow(value) else 2)
        pieces = math.ceil(math.prod(query.shape[:3]) * key.shape[2] * score_bytes / sram_bytes)
        require(pieces > 1, "its scores fit")
        axis = next((axis for axis in (0, 1) if key.shape[axis] > 1), 2)
        count = (query if axis == 2 else key).shape[axis]
        length = max(count // pieces, BRICK if axis == 2 else 1)
        require(length < count, "it has few queries")
        if spills and axis == 2:
            tiles = sum(isinstance(other, nn.attention.op_class) for other in op.parent.ops)  # pyright: ignore
            require(tiles + count // length <= _MOST_TILES, "more tiles would take Vela minutes")

        def share(operand: Value, start: int) -> Value:
            operand = nn.reshape(operand, shape=padded_to(operand.shape, 4))
            if not (each := operand.shape[axis] // count):
                return operand
            span = start * each, min(length, count - start) * each
            return some_heads(operand, *span) if axis == 1 else part(operand, axis, *span)

        results = [
            like(
                op,
                share(query, start),
                *(v if axis == 2 else share(v, start) for v in (key, value)),
                mask and share(mask, start),
            )
            for start in range(0, count, length)
        ]
        return nn.concat(*results, axis=axis)

    return rules
