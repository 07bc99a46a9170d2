"""The types of FX values, with each dynamic dimension as a `Dim` or as the size given for it."""

import ast
import math
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.symbols import Dim, UnknownSize, evaluate_formula, largest, smallest
from fxdsl.dialects.types import tensor
from fxdsl.frontend.complex_values import ComplexType, stored
from fxdsl.frontend.tensors import to_dtype
from fxdsl.frontend.torch_internals import guards_of, symbol_names

_FORMULAS: dict[str, Any] = {
    **{"Add": lambda *terms: sum(terms), "Mul": lambda *factors: math.prod(factors)},
    **{"FloorDiv": operator.floordiv, "CleanDiv": operator.floordiv},
    **{"Mod": operator.mod, "PythonMod": operator.mod, "Max": largest, "Min": smallest},
    "Pow": lambda base, count: math.prod([base] * count),
}
_COMPARISONS: dict[type, Any] = {
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt},
    **{ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}


class DataDependent(CompileError):
    """A shape that only the values in a tensor decide."""

    def __init__(self) -> None:
        super().__init__("its shape depends on the values of the inputs, but targets are static")


def user_inputs(program: ExportedProgram) -> dict[str, Any]:
    """The example of each of the model's own inputs, by name."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    return {n.name: n.meta.get("val") for n, spec in pairs if spec.kind == InputKind.USER_INPUT}


def dimensions(program: ExportedProgram) -> dict[str, Any]:
    """The symbol for each name of a dynamic dimension. A symbol's best name comes first.

    That is the name of its `torch.export.Dim`, which a `.pt2` file does not keep. `x_dim0` always
    names axis 0 of the input `x`.
    """
    given, by_place, by_symbol = {}, {}, {}
    for name, example in user_inputs(program).items():
        for axis, size in enumerate(getattr(example, "shape", [])):
            if not isinstance(size, int):
                if (expression := size.node.expr).is_Symbol:
                    by_place[f"{name}_dim{axis}"] = expression
                by_symbol |= {symbol.name: symbol for symbol in expression.free_symbols}
                given |= symbol_names(size)
    return {k: v for k, v in given.items() if k.isidentifier()} | by_place | by_symbol


class Sizes:
    """The values of one program's symbols."""

    def __init__(
        self, program: ExportedProgram | None = None, sizes: Mapping[str, int] = {}
    ) -> None:
        self._values: dict[Any, Any] = {}
        if program is None or not (symbols := dimensions(program)):
            return
        for name, size in sizes.items():
            if name in symbols and self._values.setdefault(symbols[name], size) != size:
                raise CompileError(f"'{name}' is given two sizes, under two of its names")
        for name, symbol in symbols.items():
            if symbol not in self._values:
                self._values[symbol] = Dim.named(name)
        self._check(program, {name: symbols[name] for name in sizes if name in symbols})

    def type_of(self, example: Any) -> Any:
        """The `TensorType` of a tensor, a list of them for a list, and None for all else."""
        if isinstance(example, torch.Tensor):
            shape = (n if type(n) is int else self._size(n.node.expr) for n in example.shape)  # pyright: ignore
            type_ = tensor(shape, to_dtype(example.dtype.to_real()))
            return ComplexType(type_) if example.is_complex() else type_
        if isinstance(example, list | tuple):
            return [self.type_of(item) for item in example]
        return None

    def learn(self, example: Any, result: Any) -> None:
        """Takes the sizes that PyTorch could not foresee from a result that was known after all."""
        if isinstance(example, list | tuple):
            for pair in zip(example, result):
                self.learn(*pair)
        elif isinstance(example, torch.Tensor):
            self.learn(example.shape, result.shape)
        elif isinstance(example, torch.SymInt) and isinstance(result, int):
            self._values.setdefault(example.node.expr, result)

    def _size(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._values:
            self._values[expression] = self._computed(expression)
        return self._values[expression]

    def _computed(self, expression: Any) -> Any:
        if not expression.free_symbols <= self._values.keys():
            raise DataDependent
        values = {symbol: self._values[symbol] for symbol in expression.free_symbols}
        if not (dims := [value for value in values.values() if isinstance(value, Dim)]):
            return int(expression.subs(values))
        if (formula := _FORMULAS.get(type(expression).__name__)) is None:
            raise UnknownSize(*dims)
        return formula(*map(self._size, expression.args))

    def _check(self, program: ExportedProgram, given: Mapping[str, Any]) -> None:
        """Refuses sizes for which the program may not be what the model computes."""
        for name, symbol in given.items():
            size, allowed = self._values[symbol], program.range_constraints.get(symbol)
            if allowed is not None and not allowed.lower <= size <= allowed.upper:
                highest = f"to {allowed.upper}" if allowed.upper.is_Integer else "up"
                exported = f"it was exported for sizes from {allowed.lower} {highest}"
                raise CompileError(f"'{name}' cannot be {size}: {exported}")
        types = {name: self.type_of(example) for name, example in user_inputs(program).items()}
        for guard in guards_of(program) if given else ():
            if guard_holds(guard, types) is False:
                sizes = ", ".join(f"{name}={self._values[s]}" for name, s in given.items())
                raise CompileError(f"{sizes} breaks what export assumed: {guard}")


def guard_holds(guard: str, types: Mapping[str, Any]) -> bool | None:
    """Decides a condition such as `L['x'].size()[0] % 2 == 0`, or gives None. It runs no code."""

    def path(formula: ast.expr) -> list[str]:
        match formula:
            case ast.Subscript(parent, ast.Constant(key)):
                return [*path(parent), str(key)]
            case ast.Attribute(parent, key):
                return [*path(parent), key]
        return []

    def leaf(formula: ast.expr) -> Any:
        match formula:
            case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int(axis))):
                return operator.index(stored(types["_".join(path(source)).lower()]).shape[axis])
            case ast.Compare(left, [op], [right]):
                return _COMPARISONS[type(op)](value(left), value(right))
            case ast.BoolOp(op, terms):
                return (all if isinstance(op, ast.And) else any)(map(value, terms))
            case ast.UnaryOp(ast.Not(), term):
                return not value(term)
        raise LookupError

    def value(formula: ast.expr) -> Any:
        return evaluate_formula(formula, leaf)

    try:
        return bool(value(ast.parse(guard, mode="eval").body))
    except (LookupError, SyntaxError, ArithmeticError, UnknownSize):
        return None
