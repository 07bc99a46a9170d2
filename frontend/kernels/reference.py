"""An op with no torch kernel, run on its NumPy reference implementation."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.builder import Builder
from fxdsl.dialects.evaluation import evaluate_all
from fxdsl.dialects.function import Function, function_named
from fxdsl.dialects.ir import OpKind, TensorOp
from fxdsl.dialects.symbols import Dim, UnknownSize
from fxdsl.dialects.text.parser import parse_module
from fxdsl.dialects.text.storage import write_stream
from fxdsl.dialects.types import F32, TensorType, tensor
from fxdsl.frontend.tensors import TORCH_DTYPES, to_dtype, to_numpy, to_torch


def run_reference(
    op: TensorOp, tensors: Sequence[Tensor], attrs: Mapping[str, Any]
) -> list[Tensor]:
    """The op's results before they are quantized. No gradient passes through."""
    types = [tensor(v.shape, F32 if v.quant else v.dtype) for v in op.outputs]
    if not torch.compiler.is_exporting():
        return _evaluate(op.kind, tensors, types, attrs)
    if dims := [n for v in (*op.inputs, *op.outputs) for n in v.shape if isinstance(n, Dim)]:
        raise UnknownSize(*dims)
    given = [tensor(v.shape, to_dtype(x.dtype)) for v, x in zip(op.inputs, tensors)]
    function = Function.create("op", given)
    with Builder(function.block) as builder:
        function.set_outputs(builder.create(op.kind, function.inputs, types, attrs))
    write_stream(ModuleOp([function.op]), text := BytesIO(), generic=True)
    return _reference(list(tensors), text.getvalue().decode())


def _evaluate(
    kind: OpKind, tensors: Sequence[Tensor], types: Sequence[TensorType], attrs: Mapping[str, Any]
) -> list[Tensor]:
    arrays = [to_numpy(x.detach()) for x in tensors]
    given = [tensor(array.shape, array.dtype) for array in arrays]
    results = evaluate_all(kind, arrays, given, types, attrs)
    return [to_torch(np.array(result, order="C")) for result in results]


@lru_cache(maxsize=1024)
def _op_in(ir: str) -> TensorOp:
    return function_named(parse_module(ir)).ops[0]


@torch.library.custom_op("fxdsl::reference", mutates_args=())
def _reference(operands: list[Tensor], ir: str) -> list[Tensor]:
    """A trace cannot follow NumPy, so it records this op, with the IR's op as text."""
    op = _op_in(ir)
    return _evaluate(op.kind, operands, [value.type for value in op.outputs], op.attrs)


@_reference.register_fake
def _(operands: list[Tensor], ir: str) -> list[Tensor]:
    return [torch.empty(v.shape, dtype=TORCH_DTYPES[v.dtype]) for v in _op_in(ir).outputs]
