"""The passes that need no target of their own, and the order in which a compile runs them."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import RewritePattern

from fxdsl.dialects import nn
from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.function import verify
from fxdsl.dialects.ir import KINDS
from fxdsl.driver.calibration import QUANTIZE
from fxdsl.driver.registry import as_pass, find_pass, find_target
from fxdsl.lowering.canonicalize import CANONICAL, PARTS
from fxdsl.lowering.conversion import decompose_for
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.layout import LAYOUT
from fxdsl.lowering.narrowing import NARROW_INTEGERS
from fxdsl.lowering.passes import Pass, define_pass, parse_pipeline, run_passes
from fxdsl.lowering.quantization.passes import FUSE_QUANTIZATION
from fxdsl.lowering.rules import Rule, RuleSet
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


@define_pass("lower-for")
def lower_for(module: ModuleOp, target: str) -> None:
    """Runs the whole pipeline of a compile for `target`."""
    run_passes(module, passes_for(find_target(target)))


def core_passes() -> list[Pass]:
    rule_passes = map(Pass.of_rules, (CANONICAL, *PARTS, LAYOUT))
    return [*rule_passes, cse, decompose, QUANTIZE, FUSE_QUANTIZATION, NARROW_INTEGERS, lower_for]


def passes_for(
    target: Target,
    quantize: Pass | None = None,
    rules: Sequence[Rules] = (),
    passes: Pipeline = (),
) -> list[Pass]:
    """A compile's pipeline. A user's `rules` join `canonicalize`, and their `passes` follow it."""
    layout = Pass.of_rules(LAYOUT)
    return [
        Pass.of_rules(RuleSet.of(CANONICAL.name, *rules, CANONICAL)),
        *resolve(passes),
        layout,
        *((*target.before_quantization(), quantize) if quantize else (FUSE_QUANTIZATION,)),
        NARROW_INTEGERS,
        decompose.with_options(target=target),
        layout,
        *target.lowering_passes(),
    ]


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
