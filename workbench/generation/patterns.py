"""Building a graph that a pattern fits, from its root down to its captures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fxdsl.dialects import nn, quant
from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import KINDS, Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import AnyOp, Capture, Either, Named, OpPattern, Shared, Siblings
from fxdsl.dialects.types import FLOATS, Quantization, TensorType, tensor
from fxdsl.lowering.multi_root import Roots
from fxdsl.workbench.generation.case import Case, filled
from fxdsl.workbench.generation.ops import GENERATORS, by_signature
from fxdsl.workbench.generation.site import Site

# Rules look through these ops, so a capture is sometimes made by one.
_MAKERS = (nn.reshape, nn.transpose, nn.broadcast, nn.concat, nn.cast, quant.dequantize, nn.neg)
_FORMS = ("input",) * 4 + ("constant", "constant", "number", "number", "repeated", "made", "made")
_DEEPEST_MAKER = 3
_BUILT_IN = ("nn", "quant")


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
                key, value = pattern, self._op(pattern.kind, pattern, goal, path)
            case OpKind():
                return self._op(pattern, None, goal, path)
            case AnyOp():
                kinds = [k for k in KINDS.values() if k.dialect in _BUILT_IN and pattern.accepts(k)]
                check(kinds, "no built-in op fits")
                return self.value(self.case.choose(kinds, f"{path}:option"), goal, path)
            case _:
                return filled(self._around_one(goal, path), pattern)
        self.bound[key] = value
        return value

    def _op(self, kind: OpKind, pattern: OpPattern | None, goal: TensorType, path: str) -> Value:
        return Site(self, kind, pattern, goal, path).build(GENERATORS.get(kind, by_signature))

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
