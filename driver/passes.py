"""The passes that belong to no target, and the order in which a compile runs them."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.ir import KINDS
from fxdsl.driver import quantize_passes
from fxdsl.driver.registry import find_target
from fxdsl.driver.search.choices import APPLY_ALTERNATIVE, APPLY_CHOICES
from fxdsl.lowering.canonicalize import CANONICAL, PARTS
from fxdsl.lowering.conversion import decompose_for, refusal_reason
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.decompose.control_flow import CONTROL_FLOW, inline_control_flow
from fxdsl.lowering.decompose.narrowing import NARROW_INTEGERS
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass, define_pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.simplify.layout import LAYOUT
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.passes import FUSE_QUANTIZATION
from fxdsl.targets.base import Target

CANONICALIZE = Pass.of_rules(CANONICAL)


@define_pass("cse")
def cse(module: ModuleOp) -> None:
    """Merges equal ops and removes unused ones."""
    apply_rules(module, RuleSet("cse"))


@define_pass("dce")
def dce(module: ModuleOp) -> None:
    """Removes unused ops."""
    apply_rules(module, RuleSet("dce"), merge=False)


@define_pass("decompose", DECOMPOSITIONS)
def decompose(module: ModuleOp, target: str | Target = "", ops: str = "") -> None:
    """Decomposes what `target` lacks, or the `ops` that are listed, or else every composite."""
    if target:
        decompose_for(module, find_target(target).rules)
        return
    names = ["nn." + name.removeprefix("nn.") for name in ops.split(",") if name]
    known = [kind.name for kind in DECOMPOSITIONS.by_kind]
    for name in set(names).difference(known):
        raise unknown_name("op to decompose", name, known)
    kinds = {KINDS[name] for name in names}
    rules = COMPOSITES + DECOMPOSITIONS if kinds else COMPOSITES
    # A mean has a decomposition, for targets without one, but it reads as a primitive.
    wanted = kinds or COMPOSITES.by_kind.keys() - {nn.mean}
    apply_rules(module, rules, where=lambda op: op.kind in wanted)


@define_pass(CONTROL_FLOW.name, CONTROL_FLOW)
def INLINE_CONTROL_FLOW(module: ModuleOp, target: str | Target = "") -> None:
    """Turns branches into selects and unrolls loops: those that `target` lacks, or else all."""
    rules = find_target(target).rules if target else RuleSet("none")
    inline_control_flow(module, lambda op: refusal_reason(rules, op) is not None)


class Stages(NamedTuple):
    """A compile's pipeline, cut where alternatives are chosen."""

    legalization: list[Pass]
    """To `nn` ops that the target has."""
    lowering: list[Pass]
    """From those to the target's dialect."""


def default_stages(
    target: Target,
    quantization: Sequence[Pass] = (),
    samples: Samples | None = None,
    after_canonicalize: Sequence[Pass] = (),
) -> Stages:
    layout = Pass.of_rules(LAYOUT)
    legalization = [
        INLINE_CONTROL_FLOW.with_options(target=target),
        CANONICALIZE,
        *after_canonicalize,
        layout,
        *((*target.before_quantization(), *quantization) if quantization else (FUSE_QUANTIZATION,)),
        *(target.fit_to_samples(samples) if samples else ()),
        NARROW_INTEGERS,
        decompose.with_options(target=target),
        layout,
        *target.after_legalization(),
    ]
    return Stages(legalization, list(target.lowering_passes()))


def _whole_pipeline(module: None, target: str) -> list[Pass]:
    return [step for stage in default_stages(find_target(target)) for step in stage]


lower_for = Pass(
    "lower-for",
    _whole_pipeline,
    "Runs the whole pipeline of a compile for `target`.",
    is_sequence=True,
)


def core_passes() -> list[Pass]:
    rule_passes = [CANONICALIZE, *map(Pass.of_rules, (*PARTS, LAYOUT))]
    return [
        *rule_passes,
        cse,
        dce,
        decompose,
        INLINE_CONTROL_FLOW,
        *quantize_passes.PASSES,
        FUSE_QUANTIZATION,
        NARROW_INTEGERS,
        APPLY_CHOICES,
        APPLY_ALTERNATIVE,
        lower_for,
    ]
