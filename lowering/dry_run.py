"""Running rules without changing the IR: to ask what a target takes, and why a rule missed."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from xdsl.ir import Block

from fxdsl.dialects.builder import Builder
from fxdsl.dialects.errors import InvalidOp
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.symbols import UnknownSize
from fxdsl.lowering.matching import Match, computes_on_integers
from fxdsl.lowering.rules import NoMatch, Rule

REFUSALS = NoMatch, UnknownSize


class _Building(Exception):
    pass


class Probe(Builder):
    """What a rule builds goes to a block of its own, which is then dropped."""

    def __init__(self, op: TensorOp) -> None:
        super().__init__(op)
        self.quick = False

    def result(self, rule: Rule, arguments: list[Any]) -> Any:
        """What the rule returns. Raises the refusal of a guard."""
        self.quick, block = False, Block()
        self.place = block
        try:
            return rule.body(*arguments)
        finally:
            block.drop_all_references()

    def accepts(self, rule: Rule, arguments: list[Any], quick: bool = True) -> bool:
        """With `quick`, a built-in rule is taken to accept as soon as it builds an op.

        Their guards come first. If one should come later, `lower` finds the op refused after all,
        and decomposes it then.
        """
        self.quick = quick and rule.is_built_in
        try:
            return (
                rule.body(*arguments) if self.quick else self.result(rule, arguments)
            ) is not None
        except (_Building, InvalidOp):  # the engine will report an invalid op
            return True

    def build(
        self, kind: Any, operands: Sequence[Value], types: Sequence[Any], attrs: Mapping[str, Any]
    ) -> Sequence[Value]:
        if self.quick:
            raise _Building
        return super().build(kind, operands, types, attrs)

    def insert(self, op: TensorOp) -> TensorOp:
        if self.quick:
            op.drop_all_references()
            raise _Building
        return super().insert(op)


def near_miss(rule: Rule, op: TensorOp) -> Match:
    """The best attempt of a rule at an op on which it has not fired. It may have no `reason`."""
    match = rule.match_at(op, explain=True)
    if rule.pattern is None and not rule.quantized and computes_on_integers(op):
        match.fail(f"{op.name} is quantized, and the rule is for floats", op, extra_progress=1)
        return match
    with Probe(op) as probe:
        for arguments in rule.arguments(op, match):
            match.fail(_refusal(probe, rule, arguments, match.roots), op, extra_progress=3)
    return match


def _refusal(probe: Probe, rule: Rule, arguments: list[Any], roots: Sequence[TensorOp]) -> str:
    code, line = getattr(inspect.unwrap(rule.body), "__code__", None), ""

    def note_return(frame: FrameType, event: str, _: object) -> None:
        nonlocal line
        if event == "return" and frame.f_code is code:
            line = f" at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"

    is_free = sys.getprofile() is None  # or else a profiler is at work, and must not be disturbed
    try:
        if is_free:
            sys.setprofile(note_return)
        result = probe.result(rule, arguments)
    except REFUSALS as refusal:
        return str(refusal)
    finally:
        if is_free:
            sys.setprofile(None)
    if result is None:
        return f"the rule returned None{line}"
    values = set(result if isinstance(result, Sequence) else [result])
    if values <= {None, *(value for root in roots for value in root.outputs)}:
        return f"the rule returned what it had matched{line}"
    return "the new ops would depend on their own results"
