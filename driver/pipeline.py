"""The passes that need no target of their own, and the order in which a compile runs them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import RewritePattern

from fxdsl.dialects import nn
from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.function import methods, verify
from fxdsl.dialects.ir import KINDS
from fxdsl.driver.registry import as_pass, find_pass, find_target
from fxdsl.lowering.canonicalize import CANONICAL, PARTS
from fxdsl.lowering.conversion import decompose_for
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.decompose.narrowing import NARROW_INTEGERS
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.passes import Pass, define_pass, parse_pipeline, run_passes
from fxdsl.lowering.rules import Rule, RuleSet
from fxdsl.lowering.simplify.layout import LAYOUT
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.calibration import Quantizer
from fxdsl.quantization.passes import FUSE_QUANTIZATION
from fxdsl.targets.base import Target

Rules = Rule | RuleSet | RewritePattern
Pipeline = str | Iterable[str | Pass | Rule | RuleSet]


@define_pass("cse")
def cse(module: ModuleOp) -> None:
    """Merges equal ops and removes unused ones."""
    apply_rules(module, RuleSet("cse"))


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


@define_pass("quantize")
def QUANTIZE(
    module: ModuleOp, calibration: str, scheme: str = "int8", target: str = "", precision: str = ""
) -> None:
    """Quantizes with ranges from an .npz file. `precision` lists PATTERN=SCHEME, with commas."""
    from fxdsl.driver.calling_convention import Convention  # these two import torch
    from fxdsl.driver.samples import calibration_samples

    conventions = {function.name: Convention.of(function, None) for function in methods(module)}
    items = (item.partition("=") for item in precision.split(",") if item)
    pinned = {pattern: name for pattern, _, name in items}
    device = find_target(target) if target else None
    samples = calibration_samples(calibration, conventions)
    for step in Quantizer(scheme, samples, device, pinned).passes():
        step(module)


@define_pass("lower-for")
def lower_for(module: ModuleOp, target: str) -> None:
    """Runs the whole pipeline of a compile for `target`."""
    run_passes(module, passes_for(find_target(target)))


def core_passes() -> list[Pass]:
    rule_passes = map(Pass.of_rules, (CANONICAL, *PARTS, LAYOUT))
    return [*rule_passes, cse, decompose, QUANTIZE, FUSE_QUANTIZATION, NARROW_INTEGERS, lower_for]


@dataclass(frozen=True)
class Customization:
    """What the user adds to a compile's pipeline."""

    rules: Sequence[Rules] = ()
    """They join `canonicalize`."""
    passes: Pipeline = ()
    """They follow `canonicalize`."""
    before: Mapping[str, Pipeline] = field(default_factory=dict)
    after: Mapping[str, Pipeline] = field(default_factory=dict)


class Stages(NamedTuple):
    """A compile's pipeline, cut where alternatives are chosen."""

    legalization: list[Pass]
    """To `nn` ops that the target has."""
    lowering: list[Pass]
    """From those to the target's dialect."""


def stages_for(
    target: Target,
    quantization: Sequence[Pass] = (),
    custom: Customization | None = None,
    samples: Samples | None = None,
) -> Stages:
    custom, layout = custom or Customization(), Pass.of_rules(LAYOUT)
    legalization = [
        Pass.of_rules(RuleSet.of(CANONICAL.name, *custom.rules, CANONICAL)),
        *resolve(custom.passes),
        layout,
        *((*target.before_quantization(), *quantization) if quantization else (FUSE_QUANTIZATION,)),
        *(target.fit_to_samples(samples) if samples else ()),
        NARROW_INTEGERS,
        decompose.with_options(target=target),
        layout,
    ]

    def customized(steps: Sequence[Pass]) -> list[Pass]:
        return resolve(
            item
            for step in steps
            for item in (
                *resolve(custom.before.get(step.name, ())),
                step,
                *resolve(custom.after.get(step.name, ())),
            )
        )

    return Stages(customized(legalization), customized(target.lowering_passes()))


def passes_for(target: Target, quantization: Sequence[Pass] = ()) -> list[Pass]:
    """A compile's whole pipeline, with no alternatives chosen."""
    return [step for stage in stages_for(target, quantization) for step in stage]


def resolve(pipeline: Pipeline) -> list[Pass]:
    return [
        step
        for item in ([pipeline] if isinstance(pipeline, str) else pipeline)
        for step in (parse_pipeline(item, find_pass) if isinstance(item, str) else [as_pass(item)])
    ]


def run_pipeline(module: ModuleOp, pipeline: Pipeline) -> None:
    """Runs passes on `module` in place: `"canonicalize,cse"`, or a list of passes and rules."""
    run_passes(module, resolve(pipeline))
    verify(module)
