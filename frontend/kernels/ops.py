"""Each `nn` and `quant` op on torch tensors: fast, differentiable and traceable by `torch.export`.

A quantized value is held as the float32 numbers that it stands for (fake quantization). Results
agree with the NumPy reference implementations up to float rounding, and so up to ties.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fxdsl.dialects import nn, quant
from fxdsl.dialects.evaluation import keeps_stored_values
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.types import Shape, TensorType
from fxdsl.frontend.kernels.quantized import dequantize, fake_quantize, quantize
from fxdsl.frontend.kernels.reference import run_reference
from fxdsl.frontend.kernels.windows import avg_pool, conv, conv_transpose, max_pool, padded, resize
from fxdsl.frontend.tensors import TORCH_DTYPES, to_dtype

Kernel = Callable[..., Any]
"""Takes what the op's reference implementation takes. `NotImplemented` falls back on that."""

# 16-bit floats compute in float32 and round once. Torch has few kernels for wide unsigned types.
_COMPUTES_IN = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.uint16: torch.int64,
    torch.uint32: torch.int64,
}


def run_op(
    op: TensorOp, tensors: Sequence[Tensor], attrs: Mapping[str, Any] | None = None
) -> list[Tensor]:
    """The results of any op but constants, state and control flow. `attrs` replace the op's own."""
    kind, attrs = op.kind, op.attrs if attrs is None else attrs
    given, types = [v.type for v in op.inputs], [v.type for v in op.outputs]
    if kind is quant.storage_cast:
        return [dequantize(quantize(tensors[0], given[0]), types[0])]
    exact = len(types) == 1 and keeps_stored_values(kind, given, types[0])
    if not (exact and (kind.is_view or (kind is nn.gather and tensors[0].is_floating_point()))):
        tensors = [_converted(x, _COMPUTES_IN.get(x.dtype, x.dtype)) for x in tensors]
    results = KERNELS[kind](*tensors, **attrs) if kind in KERNELS else NotImplemented
    if results is NotImplemented:
        results = run_reference(op, tensors, attrs)
    results = [results] if isinstance(results, Tensor) else results
    if exact and types[0].quant is not None:
        return list(results)
    return [rounded_to(result, type_) for result, type_ in zip(results, types, strict=True)]


def rounded_to(real: Tensor, type_: TensorType) -> Tensor:
    """The nearest numbers that a tensor of `type_` can hold. Gradients pass straight through."""
    if type_.quant is not None:
        return fake_quantize(real, type_.quant)
    return _converted(real, TORCH_DTYPES[type_.dtype])


def _converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)  # a tracer would record even an idle `to`


def _div(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return a / b
    # Torch raises on an integer division by zero, where the reference gives zero.
    return torch.div(a, b.masked_fill(b == 0, 1), rounding_mode="trunc").masked_fill(b == 0, 0)


def _clamp(x: Tensor, min: float, max: float) -> Tensor:
    if (min, max) == (0, math.inf):
        return torch.relu(x)
    if x.is_floating_point():
        most = torch.finfo(x.dtype).max
        low, high = (b if abs(b) <= most else math.copysign(math.inf, b) for b in (min, max))
        return x.clamp(low, high)
    limits = torch.iinfo(x.dtype)
    return x.clamp(*(int(sorted((limits.min, bound, limits.max))[1]) for bound in (min, max)))


def _reduction(reduce: Kernel) -> Kernel:
    # Torch takes no axes to mean all of them.
    return lambda x, axes: reduce(x, axes, keepdim=True) if axes else x


def _prod(x: Tensor, axes: Shape) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def _argsort(x: Tensor, axis: int, count: int, descending: bool, dtype: Any) -> Tensor:
    return x.argsort(dim=axis, descending=descending, stable=True).narrow(axis, 0, count)


def _pad(x: Tensor, before: Shape, after: Shape, value: float) -> Tensor:
    return padded(x, before, after, np.array(value).astype(to_dtype(x.dtype)).item())


def _gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if (x.ndim, axis) == (2, 0):
        return functional.embedding(indices.long(), x)
    picked = x.index_select(axis, indices.flatten().long())
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduce: str
) -> Tensor:
    if reduce == "none":
        return x.scatter(axis, indices.long(), updates)
    combine = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[reduce]
    return x.scatter_reduce(axis, indices.long(), updates, combine)


def _norm(normalize: Kernel) -> Kernel:
    """Torch's norms work on the last axes, so others are moved there and back."""

    def kernel(x: Tensor, *parameters: Tensor, axes: Shape, eps: float) -> Tensor:
        sizes, last = [x.shape[axis] for axis in axes], tuple(range(x.ndim - len(axes), x.ndim))
        if axes == last:
            return normalize(x, sizes, *parameters, eps=eps)
        return normalize(x.movedim(axes, last), sizes, *parameters, eps=eps).movedim(last, axes)

    return kernel


def _group_norm(x: Tensor, *parameters: Tensor, groups: int, eps: float) -> Tensor:
    # Torch's channels-last kernel takes E[x^2] - E[x]^2, which cancels under a large mean.
    channels_first = x.movedim(-1, 1).contiguous()
    return torch.group_norm(channels_first, groups, *parameters, eps=eps).movedim(1, -1)


def _attention(*operands: Tensor, scale: float) -> Tensor:
    rank, shares_heads = operands[0].ndim, bool(operands[0].shape[-3] != operands[1].shape[-3])
    # The fused kernel takes only operands and masks of rank 4.
    query, key, value, *mask = (x[(None,) * (max(rank, 4) - x.ndim)] for x in operands)
    result = functional.scaled_dot_product_attention(
        query, key, value, mask[0] if mask else None, scale=scale, enable_gqa=shares_heads
    )
    return result[0] if rank == 3 else result


_SAME_NAME = (
    "add sub mul pow maximum minimum greater greater_equal neg abs exp log sqrt rsqrt reciprocal "
    "sin cos atan tanh erf sigmoid floor ceil round matmul"
)

KERNELS: dict[OpKind, Kernel] = {
    **{getattr(nn, name): getattr(torch, name) for name in _SAME_NAME.split()},
    # `run_op` gives every result its type, which is all that these do.
    **dict.fromkeys((nn.identity, nn.cast, quant.quantize, quant.dequantize), lambda x, **_: x),
    nn.div: _div,
    nn.equal: torch.eq,
    nn.and_: torch.bitwise_and,
    nn.or_: torch.bitwise_or,
    nn.xor: torch.bitwise_xor,
    nn.not_: torch.bitwise_not,
    nn.shift_left: torch.bitwise_left_shift,
    nn.shift_right: torch.bitwise_right_shift,
    nn.select: torch.where,
    nn.clamp: _clamp,
    nn.gelu: lambda x, approximate: functional.gelu(
        x, approximate="tanh" if approximate else "none"
    ),
    nn.silu: functional.silu,
    nn.hardsigmoid: functional.hardsigmoid,
    nn.hardswish: functional.hardswish,
    nn.leaky_relu: lambda x, slope: functional.leaky_relu(x, slope),
    nn.elu: functional.elu,
    nn.softplus: functional.softplus,
    nn.sum: _reduction(torch.sum),
    nn.mean: _reduction(torch.mean),
    nn.amax: _reduction(torch.amax),
    nn.amin: _reduction(torch.amin),
    nn.prod: _prod,
    nn.argmax: lambda x, axis, dtype: x.argmax(axis, keepdim=True),
    nn.argsort: _argsort,
    nn.cumsum: lambda x, axis: x.cumsum(axis),
    nn.softmax: lambda x, axis: x.softmax(axis),
    nn.log_softmax: lambda x, axis: x.log_softmax(axis),
    nn.reshape: lambda x, shape: x.reshape(shape),
    nn.transpose: lambda x, perm: x.permute(perm),
    nn.broadcast: lambda x, shape: x.expand(shape),
    nn.slice: lambda x, axis, start, stop, step: torch.ops.aten.slice(x, axis, start, stop, step),
    nn.reverse: lambda x, axis: x.flip(axis),
    nn.concat: lambda *parts, axis: torch.cat(parts, axis),
    nn.pad: _pad,
    nn.gather: _gather,
    nn.gather_elements: lambda x, indices, axis: x.gather(axis, indices.long()),
    nn.scatter: lambda x, indices, updates, axis: x.index_copy(axis, indices.long(), updates),
    nn.scatter_elements: _scatter_elements,
    nn.linear: functional.linear,
    nn.rms_norm: _norm(functional.rms_norm),
    nn.layer_norm: _norm(functional.layer_norm),
    nn.group_norm: _group_norm,
    nn.attention: _attention,
    nn.conv: conv,
    nn.conv_transpose: conv_transpose,
    nn.max_pool: max_pool,
    nn.avg_pool: avg_pool,
    nn.resize: resize,
}
"""The torch kernel of each op. Add one for an op of your own, or it runs on NumPy."""
