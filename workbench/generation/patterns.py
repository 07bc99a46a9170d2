"""Building a graph that a pattern fits, from its root down to its captures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import KINDS, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import AnyOp, Capture, Either, Named, OpPattern, Shared, Siblings
from fxdsl.dialects.types import FLOATS, DType, Quantization, Shape, TensorType, tensor
from fxdsl.lowering.multi_root import Roots
from fxdsl.workbench.generation.case import Case, Option, filled
from fxdsl.workbench.generation.recipes import RECIPES, by_signature

# Rules look through these ops, so a capture is sometimes made by one.
_MAKERS = (nn.reshape, nn.transpose, nn.broadcast, nn.concat, nn.cast, quant.dequantize, nn.neg)
_FORMS = ("input",) * 4 + ("constant", "constant", "number", "number", "repeated", "made", "made")
_DEEPEST_MAKER = 3
_BUILT_IN = ("nn", "quant")
_UNSET: Any = object()


class Instance:
    """Makes values for the parts of one pattern."""

    def __init__(self, case: Case) -> None:
        self.case, self.depth = case, 0
        self.bound: dict[Any, Any] = {}
        self.suffix = ""
        """Keeps the choices of one sibling apart from those of the next."""

    def roots(self, pattern: Any) -> list[Value]:
        goal = self._goal()
        if isinstance(pattern, tuple):
            ordered = Roots.of(pattern).search_order
            return [
                self.value(root, self._varied(goal, i), f"{i}") for i, root in enumerate(ordered)
            ]
        if not isinstance(pattern, Siblings):
            return [self.value(pattern, goal, "")]
        values = []
        for index in range(self.case.choose((2, 3, 4), "siblings")):
            self.bound = {name: self.bound[name] for name in pattern.same if name in self.bound}
            self.suffix = f"#{index}"
            values.append(self.value(pattern.pattern, self._varied(goal, index), f"{index}"))
        return values

    def _varied(self, goal: TensorType, index: int) -> TensorType:
        """The goal for a further root: the same, or with another last axis."""
        if not index or not goal.rank or self.case.choose((True, False), f"{index}:alike"):
            return goal
        return goal.with_shape((*goal.shape[:-1], self.case.size(f"{index}:last")))

    def _goal(self) -> TensorType:
        case = self.case
        shape, dtype = case.shape(name="result"), case.dtype("result")
        is_quantized = dtype in FLOATS and case.choose((False,) * 5 + (True,), "quantized")
        grid = case.quantization("result") if is_quantized else None
        return tensor(shape, dtype, grid)

    def value(
        self, pattern: Any, goal: TensorType, path: str, among: Sequence[float] = ()
    ) -> Value:
        """A value that fits `pattern`, and has the type `goal` unless earlier parts forbid it."""
        match pattern:
            case Capture(name=key) | Named(name=key) if key in self.bound:
                return self.bound[key]
            case OpPattern() | Either() if pattern in self.bound:
                return self.bound[pattern]
            case Capture(name=key):
                value = self._free(goal, key + self.suffix, among)
            case Named(name=key):
                value = self.value(pattern.pattern, goal, path)
            case Shared():
                return self.value(pattern.pattern, goal, path)
            case Either():
                index = self.case.choose(range(len(pattern.options)), f"{path}:option")
                key, value = pattern, self.value(pattern.options[index], goal, f"{path}|{index}")
            case OpPattern():
                key, value = pattern, Site(self, pattern.kind, pattern, goal, path).build()
            case OpKind():
                return Site(self, pattern, None, goal, path).build()
            case AnyOp():
                kinds = [k for k in KINDS.values() if k.dialect in _BUILT_IN and pattern.accepts(k)]
                check(kinds, "no built-in op fits")
                return self.value(self.case.choose(kinds, f"{path}:option"), goal, path)
            case _:
                return filled(self._around_one(goal, path), pattern)
        self.bound[key] = value
        return value

    def _free(self, goal: TensorType, name: str, among: Sequence[float]) -> Value:
        case, shape = self.case, goal.shape
        form = case.choose(_FORMS, f"{name}:form")
        if form == "made" and not among and self.depth < _DEEPEST_MAKER:
            self.depth += 1
            value = self.value(case.choose(_MAKERS, f"{name}:maker"), goal, name)
            self.depth -= 1
            return value
        if form == "number" and not among:
            return filled(goal, case.number(name))
        if form == "repeated" and not among:
            shape = tuple(case.choose((1, n), f"{name}:repeat{i}") for i, n in enumerate(shape))
            return filled(goal, case.data(shape, goal.dtype, goal.quant, name=name)[1])
        if form == "input":
            return case.input(shape, goal.dtype, quant=goal.quant, among=among, name=name)
        grid = goal.quant
        if grid and shape and shape[0] > 1 and case.choose((False, True), f"{name}:channels"):
            scales = grid.scale * np.arange(1, shape[0] + 1).reshape(-1, *[1] * (len(shape) - 1))
            grid = Quantization.of(grid.storage, scales, grid.zero_point)
        return case.constant(shape, goal.dtype, quant=grid, among=among, name=name)

    def _around_one(self, goal: TensorType, path: str) -> TensorType:
        shape = self.case.choose(((), (), (), goal.shape, (1,) * (goal.rank + 1)), f"{path}:splat")
        return tensor(shape, goal.dtype)


class Site:
    """One op in the making. Its recipe proposes parts, unless the pattern fixes them."""

    def __init__(
        self,
        instance: Instance,
        kind: OpKind,
        pattern: OpPattern | None,
        goal: TensorType,
        path: str,
    ) -> None:
        self.instance, self.case, self.kind, self.pattern = instance, instance.case, kind, pattern
        self.goal, self.path = goal, f"{path}/{kind.name}"
        self.operands: dict[int, Value] = {}
        self.attrs: dict[str, Any] = {}

    def build(self) -> Value:
        RECIPES.get(self.kind, by_signature)(self)
        operands = [operand for _, operand in sorted(self.operands.items())]
        attrs = self.kind.complete(self.attrs)
        if self.kind.infer is None:
            return self.kind.results(*operands, out=self.goal, **attrs)[0]
        grid = None if self.kind.moves_data else self.goal.quant
        if grid and self.kind.result_types(operands, attrs)[0].dtype not in FLOATS:
            grid = None
        results = self.kind.results(*operands, quant=grid, **attrs)
        return results[self.pattern.result or 0 if self.pattern else 0]

    def choose(self, name: str, options: Sequence[Option]) -> Option:
        check(options, f"no {name} fits")
        return self.case.choose(options, f"{self.path}:{name}")

    def each(self, name: str, options: Sequence[Option], count: int) -> tuple[Option, ...]:
        return tuple(self.choose(f"{name}{index}", options) for index in range(count))

    def size(self, name: str) -> int:
        return self.case.size(f"{self.path}:{name}")

    def shape(self, least_rank: int = 0) -> Shape:
        """The goal's shape, with more axes in front if it has too few."""
        return self.case.shape(max(0, least_rank - self.goal.rank), self.path) + self.goal.shape

    def attr(self, name: str, proposal: Any) -> Any:
        wanted = self.pattern.attrs.get(name, proposal) if self.pattern else proposal
        if isinstance(wanted, Capture):
            wanted = self.instance.bound.setdefault(wanted.name, proposal)
        self.attrs[name] = wanted
        return wanted

    def count(self, options: Sequence[int]) -> int:
        """How many operands the op has."""
        return len(self.pattern.operands) if self.pattern else self.choose("operands", options)

    def operand(
        self,
        index: int,
        shape: Sequence[int],
        dtype: DType | None = None,
        grid: Quantization | None = _UNSET,
        among: Sequence[float] = (),
    ) -> Value:
        path, dtype = f"{self.path}.{index}", self.goal.dtype if dtype is None else dtype
        if grid is _UNSET:
            is_own = self.goal.quant and not self.kind.moves_data
            grid = self.case.quantization(path) if is_own else self.goal.quant
        check(min(shape, default=0) >= 0, "a size cannot be negative")
        goal = tensor(shape, dtype, grid if dtype in FLOATS else None)
        pattern = self.pattern.operands[index] if self.pattern else Capture(path)
        self.operands[index] = self.instance.value(pattern, goal, path, among)
        return self.operands[index]

    def optional(self, index: int, shape: Sequence[int], among: Sequence[float] = ()) -> None:
        if index != len(self.operands) or (self.pattern and index >= len(self.pattern.operands)):
            return
        may_lack = not self.pattern or isinstance(self.pattern.operands[index], Capture)
        if not may_lack or self.choose(f"has{index}", (False, True, True)):
            self.operand(index, shape, self.operands[0].dtype, None, among)
