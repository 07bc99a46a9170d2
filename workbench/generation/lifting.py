"""Graphs for a pattern in a target's dialect: they are made in `nn`, and then lowered.

Which `nn` op to make for each of the target's is learnt by lowering single ops. So any target will
do, and the graphs are those that a late rule will really see.
"""

from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops, verify
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.patterns import Either, Named, OpPattern, Shared, Siblings
from fxdsl.lowering.conversion import decompose_for
from fxdsl.lowering.observers import observing
from fxdsl.lowering.passes import run_passes
from fxdsl.targets.base import Target
from fxdsl.workbench.generation.case import Case
from fxdsl.workbench.generation.patterns import Instance

_TRIES_PER_OP = 6
_PLAIN = {"result:dtype": 0.0, "result:rank": 0.45, "quantized": 0.0}
"""The choices that give float32 of rank four, which the most ops take as it is."""


def lowered(module: ModuleOp, target: Target) -> ModuleOp:
    copy = module.clone()
    with observing(alone=True):
        decompose_for(copy, target.rules)
        run_passes(copy, target.lowering_passes())
    return copy


class Lifter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._lifted: dict[Any, Any] = {}
        self._sources: dict[OpKind, tuple[int, OpKind]] = {}
        """For each of the target's ops, the `nn` op that lowers to it with the fewest others."""
        self._untried = [(kind, seed) for seed in range(_TRIES_PER_OP) for kind in nn.COMPUTING_OPS]

    def lift(self, pattern: Any) -> Any:
        """A pattern of `nn` ops, some of whose matches lower to matches of `pattern`."""
        if isinstance(pattern, tuple):
            return tuple(map(self.lift, pattern))
        if pattern not in self._lifted:
            self._lifted[pattern] = self._lift(pattern)
        return self._lifted[pattern]

    def _lift(self, pattern: Any) -> Any:
        match pattern:
            case OpKind():
                return self._source(pattern)
            case OpPattern() if (kind := self._source(pattern.kind)) is not pattern.kind:
                # Further operands, such as TOSA's shifts and shapes, are the lowering's business.
                count = len(pattern.operands) if kind.is_variadic else len(kind.operand_names)
                return OpPattern(kind, self.lift(pattern.operands[:count]), {})
            case Either():
                return Either(self.lift(pattern.options))
            case Named() | Shared() | Siblings():
                return replace(pattern, pattern=self.lift(pattern.pattern))
        return pattern

    def _source(self, kind: OpKind) -> OpKind:
        if kind.reference is not None:
            return kind
        # An op of the same name is the likeliest, and spares the search.
        name = kind.name.partition(".")[2].lower().removeprefix("elementwise")
        self._untried.sort(key=lambda trial: trial[0].name != f"nn.{name}")
        while self._untried and self._sources.get(kind, (2,))[0] > 1:
            self._learn(*self._untried.pop(0))
        if kind not in self._sources:
            raise AssertionError(f"no nn op lowers to {kind}: pass a builder function as `like`")
        return self._sources[kind][1]

    def _learn(self, source: OpKind, seed: int) -> None:
        inputs = {f"/{source.name}.{index}:form": 0.0 for index in range(2)}
        try:
            module = Case(_PLAIN | inputs, seed).module_of(lambda c: Instance(c).roots(source))
            verify(module)
            ops = [op for op in all_ops(lowered(module, self.target)) if not op.kind.is_constant]
        except CompileError:
            return
        for op in ops:
            if len(ops) < self._sources.get(op.kind, (len(ops) + 1,))[0]:
                self._sources[op.kind] = len(ops), source
