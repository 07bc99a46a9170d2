"""Other groupings of a convolution's rows into pixels, which leave fewer of the MACs idle.

In memory, a row is one run of `width * channels` numbers. A convolution can read it as pixels of
any depth, and write several pixels as one, with its weights laid out to match. No data moves.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import I8, Array
from fxdsl.lowering.decompose.pieces import like, reshaped
from fxdsl.lowering.decompose.windows import COMMON_STRIDE
from fxdsl.quantization.constants import real_array
from fxdsl.targets.tosa.ethos_u.layers import weight_like
from fxdsl.targets.tosa.ethos_u.npus import BRICK

_SUBKERNEL = 8
_PIXELS = (1, 2, 4, 8)
_MOST_FOLDED_WEIGHTS = 1 << 15
"""Writing several pixels at once stores each weight as many times."""


def _rounded_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def mac_slots(is_u85: bool, height: int, width: int, depth: int) -> int:
    """The multiplications that one int8 output takes, those on padding included.

    The NPU sums either four taps of a few channels at a time, or one tap of many. See Vela's
    `ChooseKernelMethod`, `ChooseKernelFirst` and `EstimateMacCyclesPerBlock`.
    """
    rows, columns = (np.diff([*range(0, n, _SUBKERNEL), n]) for n in (height, width))
    taps, by_fours = height * width, int(sum(_rounded_up(a * b, 4) for a in rows for b in columns))
    if not is_u85:
        return min(by_fours * _rounded_up(depth, 8), taps * _rounded_up(depth, 32))
    busy = taps // 5 * 5 + max(taps % 5, 2)
    if busy * _rounded_up(depth, BRICK) <= taps * _rounded_up(depth, 64):
        return by_fours * _rounded_up(depth, BRICK if depth > BRICK else 8)
    return taps * _rounded_up(depth, 64)


def work(is_u85: bool, height: int, width: int, depth: int, outputs: int) -> int:
    """What one pixel of a convolution takes. The output stage is as slow as 64 multiplications."""
    return max(mac_slots(is_u85, height, width, depth), 64) * _rounded_up(outputs, 8)


class Folding(NamedTuple):
    """The width of a convolution that reads pixels of `depth` and writes `pixels` as one."""

    depth: int
    pixels: int
    stride: int
    taps: int
    before: int
    after: int
    lead: int
    """The zeros in front of the weights, which align their first with a new pixel."""

    def work(self, is_u85: bool, op: TensorOp) -> float:
        outputs, height, *_ = op.inputs[1].shape
        return work(is_u85, height, self.taps, self.depth, outputs * self.pixels) / self.pixels


def foldings(op: TensorOp) -> Iterator[Folding]:
    """Every other grouping that has a stride of at most 3."""
    x, weight, *_ = op.inputs
    (*_, width, channels), count = x.shape, op.output.shape[2]
    step, padding = (op.attrs[name][1] * channels for name in ("strides", "before"))
    for pixels in _PIXELS:
        if count % pixels or (pixels > 1 and weight.size * pixels > _MOST_FOLDED_WEIGHTS):
            continue
        for stride in range(1, COMMON_STRIDE + 1):
            depth, rest = divmod(pixels * step, stride)
            if rest or width * channels % depth or (depth, pixels) == (channels, 1):
                continue
            lead = -padding % depth
            before = (padding + lead) // depth
            taps = math.ceil((lead + (pixels - 1) * step + weight.shape[2] * channels) / depth)
            after = (count // pixels - 1) * stride + taps - before - width * channels // depth
            if after > -stride:
                yield Folding(
                    depth, pixels, stride, taps - min(after, 0), before, max(after, 0), lead
                )


def _dense_weight(op: TensorOp) -> Array:
    """The weight of a grouped convolution, with zeros for the channels of the other groups."""
    stored, groups = op.inputs[1].array, op.attrs["groups"]
    owners = np.eye(groups, dtype=I8).repeat(len(stored) // groups, 0)
    return (owners[:, None, None, :, None] * stored[..., None, :]).reshape(*stored.shape[:3], -1)


def refolded(op: TensorOp, folding: Folding) -> Value:
    x, weight, *bias = op.inputs
    (outputs, height, *_), step = weight.shape, op.attrs["strides"][1] * x.shape[3]
    rows = _dense_weight(op).reshape(outputs, height, -1)
    kernel = np.zeros((folding.pixels, outputs, height, folding.taps * folding.depth), I8)
    for pixel in range(folding.pixels):
        kernel[pixel, ..., folding.lead + pixel * step :][..., : rows.shape[2]] = rows
    sources = np.tile(np.arange(outputs), folding.pixels)
    kernel = weight_like(kernel.reshape(len(sources), height, -1, folding.depth), weight, sources)
    offsets = [nn.const(real_array(b)[sources], b.dtype) for b in bias]
    image = reshaped(x, *x.shape[:2], math.prod(x.shape[2:]) // folding.depth, folding.depth)
    widths = {"strides": folding.stride, "before": folding.before, "after": folding.after}
    window = {name: (op.attrs[name][0], size) for name, size in widths.items()}
    return reshaped(like(op, image, kernel, *offsets, groups=1, **window), *op.output.shape)
