"""The torch interpreter as `torch.export` needs it: with symbolic sizes, and no Python branch."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.symbols import Dim, UnknownSize, evaluate_formula
from fxdsl.frontend.kernels.interpreter import TorchInterpreter
from fxdsl.frontend.kernels.ops import run_op
from fxdsl.frontend.kernels.quantized import dequantize

_FUNCTIONS = {
    "floordiv": operator.floordiv,
    "max": lambda *sizes: reduce(torch.sym_max, sizes),
    "min": lambda *sizes: reduce(torch.sym_min, sizes),
}


def evaluate_sizes(item: Any, sizes: Mapping[str, Any]) -> Any:
    """An attribute or a shape, with numbers (or torch's symbols) for its named dimensions."""
    if isinstance(item, tuple):
        return tuple(evaluate_sizes(size, sizes) for size in item)
    if not isinstance(item, Dim):
        return item
    if not item.names <= sizes.keys():
        raise UnknownSize(item)
    formula = ast.parse(item.formula, mode="eval").body
    return evaluate_formula(formula, lambda name: sizes[ast.unparse(name)], _FUNCTIONS)


def _named_sizes(values: Sequence[Value], tensors: Sequence[Tensor]) -> dict[str, Any]:
    """The size of each named dimension `n` for which some input has an axis of `a * n + b`."""
    sizes: dict[str, Any] = {}
    for value, x in zip(values, tensors):
        for dim, size in zip(value.shape, x.shape):
            if isinstance(dim, Dim) and len(names := dim.names) == 1:
                offset, term = dim.expression.as_coeff_Add()
                factor, symbol = term.as_coeff_Mul()
                if symbol.is_Symbol:
                    sizes.setdefault(names.pop(), (size - int(offset)) // int(factor))
    return sizes


def fresh(x: Tensor) -> Tensor:
    """A contiguous tensor that shares memory with no other."""
    return x.clone(memory_format=torch.contiguous_format)


class TracingInterpreter(TorchInterpreter):
    """`stored` has the data of each constant, with the axes along which it repeats cut to 1."""

    def __init__(self, module: ModuleOp, stored: Mapping[Value, Tensor]) -> None:
        super().__init__(module)
        self.stored = stored
        self.sizes: dict[str, Any] = {}

    def call(self, function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.sizes = _named_sizes(function.inputs, inputs)
        return super().call(function, inputs)

    def data(self, op: TensorOp) -> Tensor:
        stored, value = self.stored[op.output], op.output
        whole = stored if stored.shape == value.shape else stored.expand(value.shape)
        return dequantize(whole, value.type)

    def compute(self, op: TensorOp, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        return run_op(op, operands, {n: evaluate_sizes(v, self.sizes) for n, v in op.attrs.items()})

    def branch(
        self, if_true: Function, if_false: Function, condition: Tensor, arguments: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        constants, bodies = self._closed(if_true, if_false)
        return torch.ops.higher_order.cond(condition, *bodies, (*arguments, *constants))

    def loop(self, test: Function, body: Function, carried: Sequence[Tensor]) -> Sequence[Tensor]:
        constants, (run_test, run_body) = self._closed(test, body)

        def flag(*operands: Tensor) -> Tensor:
            return run_test(*operands)[0].reshape(())

        return torch.ops.higher_order.while_loop(flag, run_body, (*map(fresh, carried),), constants)

    def _closed(self, *bodies: Function) -> tuple[tuple[Tensor, ...], list[Callable[..., Any]]]:
        """The bodies as functions that take their constants last: torch's may capture nothing."""
        values = list(dict.fromkeys(value for body in bodies for value in self._constants_in(body)))

        def closed(body: Function) -> Callable[..., Any]:
            def run(*operands: Tensor) -> tuple[Tensor, ...]:
                count = len(body.inputs)
                inner = TracingInterpreter(self.module, dict(zip(values, operands[count:])))
                return tuple(map(fresh, inner.call(body, operands[:count])))

            return run

        return tuple(self.stored[value] for value in values), [*map(closed, bodies)]

    def _constants_in(self, function: Function) -> Iterator[Value]:
        for op in function.ops:
            if op.kind.is_constant:
                yield op.output
            elif op.kind in (nn.cond, nn.while_loop):
                for callee in self.callees(op):
                    yield from self._constants_in(callee)
