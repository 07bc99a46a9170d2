"""A fusion of your own: `fxdsl compile model.pt2 --load examples/my_rules.py ...`."""

import math

from fxdsl.dialects import nn
from fxdsl.lowering.rules import captures, require, rule

x, axes, eps = captures("x axes eps")


@rule(x * nn.rsqrt(nn.sum(x * x, axes=axes) + eps))
def fuse_l2_norm(x, axes, eps, op):
    """An L2 normalization over n elements is an RMSNorm, divided by the root of n."""
    require(eps.scalar is not None, "epsilon is not one constant")
    require(op.output.shape == x.shape, "epsilon broadcasts x to a larger shape")
    n = math.prod(x.shape[axis] for axis in axes)
    require(n > 1, "the sum has fewer than two elements")
    return nn.rms_norm(x, axes=axes, eps=eps.scalar / n) * n**-0.5
