"""Fusions with several roots: `fxdsl compile model.pt2 --load examples/two_roots.py ...`."""

from itertools import accumulate, pairwise

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.kinds import define_op
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.rules import captures, require, rule, siblings

a, b, scale, axes, eps, x, w, w1, w2 = captures("a b scale axes eps x w w1 w2")


# An op with two results: its type rule and its reference implementation each give two.
@define_op("my.add_rms_norm", lambda a, b, scale, eps: (a.type, a.type))
def add_rms_norm(a, b, scale=None, *, eps: float):
    """a + b, and the RMSNorm of that along the last axis."""
    total = a + b
    normalized = total / np.sqrt(np.mean(total * total, -1, keepdims=True) + eps)
    return total, normalized if scale is None else normalized * scale


@DECOMPOSITIONS.rule(add_rms_norm)
def decompose_add_rms_norm(a, b, scale, eps):
    """`add_rms_norm(a, b)` becomes the add and the norm again, on a target that lacks it."""
    total = a + b
    return total, nn.rms_norm(total, scale, axes=[a.rank - 1], eps=eps)


@rule((total := a + b, nn.rms_norm(total, scale, axes=axes, eps=eps)))
def fuse_add_norm(a, b, scale, axes, eps):
    """A residual add and the norm after it become one op, and the sum keeps its other users."""
    require(a.type == b.type, "the add broadcasts")
    require(axes == (a.rank - 1,), "the norm is not along the last axis")
    return add_rms_norm(a, b, scale, eps=eps)


@rule(siblings(nn.linear(x, w), same=x))
def merge_all_linears(x, w):
    """Any number of linears on one input become one, whose result is sliced."""
    merged = nn.linear(x, nn.concat(*w, axis=0))
    bounds = pairwise(accumulate((weight.shape[0] for weight in w), initial=0))
    return [nn.slice(merged, axis=x.rank - 1, start=start, stop=stop) for start, stop in bounds]


@rule((nn.linear(x, w1), nn.linear(x, w2)))
def merge_linears(x, w1, w2):
    """The same for just two."""
    first, second = merge_all_linears.body(x, (w1, w2))
    return first, second
