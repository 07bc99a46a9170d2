"""Lowerings that are faster for some shapes. Tuning keeps those that Vela's estimate confirms."""

import math

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Shape
from fxdsl.lowering.decompose.pieces import like
from fxdsl.lowering.decompose.windows import COMMON_STRIDE
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.tosa.ethos_u.layers import (
    is_plain_layer,
    plain_weight,
    require_dense_layer,
    weight_like,
)
from fxdsl.targets.tosa.ethos_u.npus import BRICK, Npu
from fxdsl.targets.tosa.ethos_u.refolding import foldings, refolded, work
from fxdsl.targets.tosa.integer.values import is_narrow

_WORTHWHILE = 0.9
"""The share of a layer's work that an alternative must get below, to be priced at all."""


def _require_image_layer(x: Value, op: TensorOp) -> None:
    require(is_plain_layer(op) and x.rank == 4 and is_narrow(x), "it is no plain 8-bit 2-D layer")
    is_plain = op.attrs["dilations"] == (1, 1) and max(op.attrs["strides"]) <= COMMON_STRIDE
    require(is_plain, "it has dilation, or a long stride")


def alternatives_for(npu: Npu) -> RuleSet:
    rules = RuleSet("ethos-u-alternatives", __doc__ or "")

    def refold(x: Value, op: TensorOp, is_split: bool) -> Value:
        _require_image_layer(x, op)
        outputs, height, width, _ = op.inputs[1].shape
        require(op.attrs["groups"] == 1 or x.shape[3] <= BRICK // 4, "its groups are many")
        offered = [f for f in foldings(op) if (f.depth < x.shape[3]) == is_split]
        require(offered, "no other depth divides its rows")
        best = min(
            offered, key=lambda folding: (folding.work(npu.is_u85, op), abs(folding.depth - BRICK))
        )
        limit = _WORTHWHILE * work(npu.is_u85, height, width, x.shape[3], outputs)
        require(best.work(npu.is_u85, op) <= limit, "no other depth keeps the MACs busier")
        return refolded(op, best)

    @rules.rule(nn.conv, quantized=True)
    def fold_width_into_channels(x: Value, op: TensorOp) -> Value:
        """A narrow convolution of `[w, c]` becomes one of `[w / n, n * c]`, with wider weights."""
        return refold(x, op, is_split=False)

    @rules.rule(nn.conv, quantized=True)
    def split_channels_into_width(x: Value, op: TensorOp) -> Value:
        """A convolution of `[w, c]` becomes one of `[n * w, c / n]` with n times the taps.

        The NPU rounds the taps up to a multiple of four, which wastes less of 18 than of 9.
        """
        require(npu.is_u85, "the NPU reads such thin pixels too slowly")
        return refold(x, op, is_split=True)

    @rules.rule(nn.conv, quantized=True)
    def im2col_by_convolution(
        x: Value, weight: Value, bias: Value | None, strides: Shape, op: TensorOp
    ) -> Value:
        """A convolution of very few channels becomes a cheap one that copies the rows of each patch
        into the channels, and one with a single column of taps."""
        _require_image_layer(x, op)
        require_dense_layer(op)
        (outputs, height, width, channels), rows = weight.shape, strides[0]
        lead, depth = -op.attrs["before"][0] % rows, rows * width * channels
        taps = math.ceil((lead + height) / rows)
        both = work(npu.is_u85, rows, width, channels, depth) + work(
            npu.is_u85, taps, 1, depth, outputs
        )
        require(
            both < _WORTHWHILE * work(npu.is_u85, height, width, channels, outputs),
            "it is no less work",
        )
        before, inside = (op.attrs["before"][0] + lead) // rows, math.ceil(x.shape[1] / rows)
        after = op.output.shape[1] + taps - 1 - before - inside
        require(after >= 0, "its last rows are not read")
        picks = plain_weight(np.eye(depth).reshape(depth, rows, width, channels), x)
        edges = {
            "before": (0, op.attrs["before"][1]),
            "after": (-x.shape[1] % rows, op.attrs["after"][1]),
        }
        patches = nn.conv(x, picks, strides=strides, dilations=(1, 1), quant=x.quant, **edges)
        kernel = np.pad(weight.array, ((0, 0), (lead, taps * rows - lead - height), (0, 0), (0, 0)))
        column = weight_like(kernel.reshape(outputs, taps, 1, depth), weight)
        return like(op, patches, column, bias, strides=(1, 1), before=(before, 0), after=(after, 0))

    return rules
