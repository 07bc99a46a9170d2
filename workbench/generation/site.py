"""One op of a generated graph, while its operands and attributes are being chosen."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import Capture, OpPattern
from fxdsl.dialects.types import FLOATS, DType, Quantization, Shape, TensorType, tensor
from fxdsl.workbench.generation.case import Case, Option

_UNSET: Any = object()


class Maker(Protocol):
    """What makes the operands: the instance of the whole pattern."""

    case: Case
    bound: dict[Any, Any]

    def value(self, pattern: Any, goal: TensorType, path: str, among: Sequence[float]) -> Value: ...


class Site:
    """The op's generator proposes its parts, unless the pattern fixes them."""

    def __init__(
        self,
        instance: Maker,
        kind: OpKind,
        pattern: OpPattern | None,
        goal: TensorType,
        path: str,
    ) -> None:
        self.instance, self.case, self.kind, self.pattern = instance, instance.case, kind, pattern
        self.goal, self.path = goal, f"{path}/{kind.name}"
        self.operands: dict[int, Value] = {}
        self.attrs: dict[str, Any] = {}

    def build(self, generate: Callable[["Site"], object]) -> Value:
        generate(self)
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
