"""Ops without an entry: PyTorch rewrites the one node in simpler ops, or runs it on constants."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.ir import Value
from fxdsl.dialects.symbols import Dim, UnknownSize
from fxdsl.dialects.types import TensorType
from fxdsl.frontend.complex_values import Complex, ComplexType
from fxdsl.frontend.operands import Scalar, as_tensor, known
from fxdsl.frontend.steps import FlatGraph
from fxdsl.frontend.tensors import TORCH_DTYPES, as_complex, to_numpy, to_torch
from fxdsl.frontend.torch_internals import (
    OpOverload,
    fake_tensor_mode,
    pytree,
    registered_decomposition,
    tracing_lock,
)

_TYPES = TensorType | ComplexType


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch itself computes `op` by calling other ops."""
    key = torch.DispatchKey.CompositeImplicitAutograd
    return key in op.py_kernels or op.has_kernel_for_dispatch_key(key)


def _decomposition(op: OpOverload) -> Callable[..., Any] | None:
    return op.decompose if is_composite(op) else registered_decomposition(op)


def expand(
    op: OpOverload, args: Any, kwargs: Any, autocast: torch.dtype | None
) -> tuple[FlatGraph, list[Any]] | None:
    """A graph of other ops that computes this call, and the values to run it on."""
    if _decomposition(op) is None:
        return None
    leaves, structure = pytree.tree_flatten((tuple(args), dict(kwargs)))
    leaves = [leaf.value if isinstance(leaf, Scalar) else leaf for leaf in leaves]
    sizes = [n for x in leaves for n in getattr(x, "shape", [x]) if isinstance(n, Dim)]
    if sizes:
        raise UnknownSize(*sizes)
    described = tuple(leaf.type if isinstance(leaf, Value | Complex) else leaf for leaf in leaves)
    # 1, 1.0 and True are equal as keys, and so are the two zeros, but their text differs.
    graph = _trace(op, structure, described, repr(described), autocast)
    return graph and (graph, [leaf for leaf in leaves if isinstance(leaf, Value | Complex)])


@lru_cache(maxsize=1024)
def _trace(
    op: OpOverload, structure: Any, leaves: tuple[Any, ...], _: str, autocast: torch.dtype | None
) -> FlatGraph | None:
    from torch.fx.experimental.proxy_tensor import make_fx

    def call(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        filled = [next(given) if isinstance(leaf, _TYPES) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            result = _decomposition(op)(*args, **kwargs)  # pyright: ignore[reportOptionalCall]
        return list(result) if isinstance(result, tuple) else result

    types = [leaf for leaf in leaves if isinstance(leaf, _TYPES)]
    try:
        with tracing_lock, fake_tensor_mode(), torch.no_grad():
            tensors = [_empty(type_) for type_ in types]
            return FlatGraph(make_fx(torch.func.functionalize(call))(*tensors))
    except Exception:  # a decomposition may decline in any way, and the caller then refuses the op
        return None


def _empty(type_: TensorType | ComplexType) -> torch.Tensor:
    if isinstance(type_, ComplexType):
        return torch.empty(type_.part.shape, dtype=TORCH_DTYPES[type_.part.dtype].to_complex())
    return torch.empty(type_.shape, dtype=TORCH_DTYPES[type_.dtype])


def constant_of(data: torch.Tensor) -> Value | Complex:
    value = nn.const(to_numpy(data))
    return Complex.of_pairs(value) if data.is_complex() else value


def run_on_constants(op: OpOverload, args: Any, kwargs: Any) -> Any:
    """The call's results as constants, or `NotImplemented` if an operand is not a constant."""
    leaves = pytree.tree_leaves((args, kwargs))
    arrays = {x: known(as_tensor(x)) for x in leaves if isinstance(x, Value | Complex)}
    if any(a is None for a in arrays.values()) or any(isinstance(x, Scalar | Dim) for x in leaves):
        return NotImplemented

    def data_of(x: Value | Complex) -> torch.Tensor:
        data = to_torch(arrays[x])  # pyright: ignore[reportArgumentType]
        return as_complex(data) if isinstance(x, Complex) else data

    args, kwargs = pytree.tree_map_only((Value, Complex), data_of, (args, kwargs))
    try:
        results = op(*args, **kwargs)
    except Exception as error:  # an op may be the user's own
        raise CompileError(f"PyTorch cannot run it: {first_line(error)}") from error
    return pytree.tree_map_only(torch.Tensor, constant_of, results)
