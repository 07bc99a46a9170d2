"""Lowering `nn` to a target's dialect. The target's rules alone say what it supports."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder, current_builder
from fxdsl.dialects.constants import LARGE, Constant, compact
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.symbols import require_static
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.disabling import disabled_names
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.rules import NoMatch, RuleSet, rule
from fxdsl.lowering.simplify.cleanup import CLEANUP

SOURCE_DIALECTS = frozenset({"nn", "quant"})


class _GuardsPassed(Exception):
    pass


class _Probe(Builder):
    """Stops a rule at the first op that it builds, by when its guards have spoken."""

    def build(self, *_: Any) -> Sequence[Value]:  # pyright: ignore[reportIncompatibleMethodOverride]
        raise _GuardsPassed

    def insert(self, op: TensorOp) -> TensorOp:
        raise _GuardsPassed


def refusal_reason(rules: RuleSet, op: TensorOp) -> str | None:
    """Why no rule takes `op`, or None if one does. The IR is left as it is."""
    reasons: list[str] = []
    is_quantized, disabled = computes_on_integers(op), disabled_names.get()
    with _Probe(op):
        for candidate in rules.by_kind.get(op.kind, ()):
            if (is_quantized and not candidate.quantized) or candidate.name in disabled:
                continue
            for arguments in candidate.arguments(op):
                try:
                    if candidate.body(*arguments) is not None:
                        return None
                except _GuardsPassed:
                    return None
                except NoMatch as refusal:
                    reasons.append(str(refusal))
    return "; ".join(dict.fromkeys(reasons)) or "the target has no such op for these types"


def decompose_for(module: ModuleOp, rules: RuleSet) -> None:
    """Decomposes each op that a target's `rules` refuse, until they take it or nothing is left."""

    require_static(module)

    def is_refused(op: TensorOp) -> bool:
        return refusal_reason(rules, op) is not None

    apply_rules(module, DECOMPOSITIONS, merge=False, where=is_refused)


@rule(nn.constant)
def keep_broadcast_small(value: Constant, op: TensorOp) -> Value | None:
    """Stores a large constant that repeats a small one as that one, and broadcasts it."""
    if value.size < LARGE or not value.repeats:
        return None
    small = Constant(compact(value.array), value.name)
    stored = nn.constant(value=small, out=op.output.type.with_shape(small.shape))
    attrs = {"shape": value.shape}
    return current_builder().create(nn.broadcast, [stored], [op.output.type], attrs)[0]


def lower(module: ModuleOp, rules: RuleSet, target: str) -> None:
    """Rewrites every `nn` and `quant` op with `rules`, or refuses, naming all that are left.

    A rule may build `nn` ops. Views and constants go last, so that the reshapes and transposes
    around target ops first merge, cancel and fold like any others.
    """
    require_static(module)
    everything = rules + DECOMPOSITIONS
    early = CLEANUP + everything
    for kind in early.by_kind:
        if kind.is_view or kind.is_constant:
            early.by_kind[kind] = CLEANUP.by_kind.get(kind, [])
    apply_rules(module, early)
    apply_rules(module, RuleSet.of(rules.name, keep_broadcast_small, everything))
    refusals = [
        Refusal(op.signature, refusal_reason(rules, op) or "its lowering failed", op.source)
        for op in all_ops(module)
        if op.kind.dialect in SOURCE_DIALECTS
    ]
    if refusals:
        advice = "Change these lines, or leave them to the CPU with fallback=True (--fallback)."
        raise Unsupported(target, refusals, advice)
