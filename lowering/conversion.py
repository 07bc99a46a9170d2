"""Lowering `nn` to a target's dialect. The target's rules alone say what it supports."""

from collections.abc import Iterator
from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import current_builder
from fxdsl.dialects.constants import LARGE, Constant, compact
from fxdsl.dialects.errors import Refusal, Unsupported
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.symbols import require_static
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.disabling import disabled_names
from fxdsl.lowering.dry_run import REFUSALS, Probe
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.matching import computes_on_integers
from fxdsl.lowering.rules import RuleSet, rule
from fxdsl.lowering.simplify.cleanup import CLEANUP

SOURCE_DIALECTS = frozenset({"nn", "quant"})


def refusal_reason(rules: RuleSet, op: TensorOp, quick: bool = True) -> str | None:
    """Why no rule takes `op`, or None if one does. The IR is left as it is."""
    reasons: list[str] = []
    is_quantized, disabled = computes_on_integers(op), disabled_names.get()
    with Probe(op) as probe:
        for candidate in rules.starting_at(op.kind):
            if (is_quantized and not candidate.quantized) or candidate.name in disabled:
                continue
            for arguments in candidate.arguments(op):
                try:
                    if probe.accepts(candidate, arguments, quick):
                        return None
                except REFUSALS as refusal:
                    reasons.append(str(refusal))
    return "; ".join(dict.fromkeys(reasons)) or "the target has no such op for these types"


def _spanning(rules: RuleSet) -> RuleSet:
    """The rules that take several ops at once."""
    return RuleSet(rules.name, rules=[r for r in rules.rules if r.spans_several_ops]).enabled()


def _spanned_ops(module: ModuleOp, rules: RuleSet) -> Iterator[TensorOp]:
    """The ops that a rule will take together with others."""
    spanning = _spanning(rules)
    for op in all_ops(module) if spanning.rules else ():
        for candidate in spanning.starting_at(op.kind):
            match = candidate.match_at(op)
            for arguments in candidate.arguments(op, match):
                with Probe(op) as probe, suppress(*REFUSALS):
                    if probe.accepts(candidate, arguments):
                        yield from (*match.roots, *(inner for inner, _ in match.ops))


def decompose_for(module: ModuleOp, rules: RuleSet) -> None:
    """Decomposes each op that a target's `rules` refuse, until they take it or nothing is left."""
    require_static(module)
    spanned = set(_spanned_ops(module, rules))

    def is_refused(op: TensorOp) -> bool:
        return op not in spanned and refusal_reason(rules, op) is not None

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

    Rules that span several ops go first, before any of those is lowered alone. A rule may build
    `nn` ops. Views and constants go last, so that the reshapes and transposes around target ops
    first merge, cancel and fold like any others.
    """
    require_static(module)
    if any(_spanned_ops(module, rules)):
        apply_rules(module, _spanning(rules), merge=False)
    everything = rules + DECOMPOSITIONS
    early = (CLEANUP + everything).enabled()
    for kind in early.by_kind:
        if kind.is_view or kind.is_constant:
            early.by_kind[kind] = [r for r in early.by_kind[kind] if r in CLEANUP.by_kind[kind]]
    apply_rules(module, early)
    apply_rules(module, RuleSet.of(rules.name, keep_broadcast_small, everything))
    refusals = [
        Refusal(op.signature, refusal_reason(rules, op, False) or "its lowering failed", op.source)
        for op in all_ops(module)
        if op.kind.dialect in SOURCE_DIALECTS
    ]
    if refusals:
        raise Unsupported(target, refusals, "Change these lines, or add a rule for these ops.")
