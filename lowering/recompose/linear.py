"""Linears and batched products, from the matmuls and views that PyTorch decomposes them into."""

import math

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.constants import compact
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.decompose.pieces import swap_last_axes
from fxdsl.lowering.rules import RuleSet, captures, named, require, shared
from fxdsl.lowering.simplify.fusion import fold_shift, is_fixed

LINEAR = RuleSet("recompose-linear", "Finds linears in matmuls, with their biases and views.")
x, weight, bias = captures("x weight bias")


def _single_matrix(b: Value) -> Value | None:
    """The one matrix that `b` holds, however often it repeats."""
    while b.kind in (nn.reshape, nn.broadcast) and b.inputs[0].shape[-2:] == b.shape[-2:]:
        b = b.inputs[0]
    if b.constant and b.constant.repeats and math.prod(compact(b.array).shape[:-2]) == 1:
        for axis in range(b.rank - 2):
            b = nn.slice(b, axis=axis, start=0, stop=1)
    return nn.reshape(b, shape=b.shape[-2:]) if math.prod(b.shape[:-2]) == 1 else None


@LINEAR.rule(nn.matmul)
def fuse_linear(a: Value, b: Value, op: TensorOp) -> Value:
    """`x @ w` becomes `linear(x, w.T)`, for one matrix `w` that is fixed or a transposed input."""
    require(a.is_float, "it multiplies integers")
    matrix = _single_matrix(b)
    require(matrix, "the right operand is a batch of matrices")
    assert matrix is not None
    is_weight = is_fixed(matrix) or (matrix.kind is nn.transpose and matrix.inputs[0].kind is None)
    require(is_weight, "the right operand is an activation")
    result = nn.linear(a, nn.transpose(matrix, perm=(1, 0)))
    return nn.broadcast(result, shape=op.output.shape)


@LINEAR.rule(nn.matmul)
def fuse_linear_on_the_left(a: Value, b: Value) -> Value:
    """`w @ x` becomes `linear(x.T, w).T` for a fixed matrix `w`, such as a mel filter bank."""
    require(a.is_float and a.rank == 2 and is_fixed(a), "the left operand is no fixed matrix")
    require(not is_fixed(b), "both operands are fixed")
    return swap_last_axes(nn.linear(swap_last_axes(b), a))


LINEAR.rules.append(fold_shift)


@LINEAR.rule(nn.reshape(named("layer", nn.linear(shared(nn.reshape(x)), weight, bias))))
def absorb_linear_reshapes(
    layer: Value, x: Value, weight: Value, bias: Value | None, op: TensorOp
) -> Value:
    """`reshape(linear(reshape(x)))` becomes one linear at the rank of the result."""
    shape = op.output.shape
    require(shape[-1:] == layer.shape[-1:] and layer.size, "the reshape changes the last axis")
    return nn.linear(nn.reshape(x, shape=(*shape[:-1], weight.shape[1])), weight, bias)


@LINEAR.rule(nn.matmul)
def unflatten_batch(a: Value, b: Value, op: TensorOp) -> Value | None:
    """A matmul on a batch that was flattened from two axes becomes one on those two axes."""
    for operand in (a, b):
        source = operand.inputs[0] if operand.kind is nn.reshape else operand
        if source.rank == 4 and operand.rank == 3 and source.shape[-2:] == operand.shape[-2:]:
            require(a.shape[:-2] == b.shape[:-2], "the batch is broadcast")
            left, right = (nn.reshape(v, shape=source.shape[:2] + v.shape[1:]) for v in (a, b))
            return nn.reshape(rebuild(op, left, right), shape=op.output.shape)
    return None
