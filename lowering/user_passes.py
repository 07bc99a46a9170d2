"""Making a `Pass` of whatever a user may put in a pipeline."""

import dataclasses
import inspect
import typing
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import KINDS
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.text.parser import make_context
from fxdsl.lowering.engine import apply_rules, erase_dead
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import Rule, RuleSet

Rules = Rule | RuleSet | RewritePattern
PassLike = Pass | Rules | ModulePass | type[ModulePass]


def as_pass(item: PassLike) -> Pass:
    if isinstance(item, Pass):
        return item
    if isinstance(item, ModulePass) or (isinstance(item, type) and issubclass(item, ModulePass)):
        return _of_xdsl_pass(item)
    if not isinstance(item, Rules):
        expected = "a pass's name, a pass, a rule, a RuleSet, a ModulePass or a RewritePattern"
        raise CompileError(f"a pipeline cannot hold {item!r}: expected {expected}")
    doc = (
        inspect.cleandoc(type(item).__doc__ or "") if isinstance(item, RewritePattern) else item.doc
    )
    return with_rules(Pass.of_rules(RuleSet(name_of(item), doc)), [item])


def name_of(item: Rules) -> str:
    return type(item).__name__ if isinstance(item, RewritePattern) else item.name


def with_rules(step: Pass, added: Sequence[Rules]) -> Pass:
    """A pass of rules, with the user's ahead of its own. They must be able to fire there."""
    assert step.rules is not None
    rules = RuleSet.of(step.name, *added, step.rules, doc=step.doc)

    def apply(module: ModuleOp) -> None:
        present = dialects_of({op.kind for op in all_ops(module)})
        _check_dialects(present, added, step.name)
        apply_rules(module, rules)
        for pattern in rules.enabled().xdsl_patterns:
            PatternRewriteWalker(_OnStructure(pattern)).rewrite_module(module)
        if len(present) == 1 and "nn" not in present:
            _lower_constants(module, min(present))

    return Pass(step.name, apply, step.doc, rules=rules)


@dataclasses.dataclass
class _OnStructure(RewritePattern):
    """Shows a pattern the functions and their terminators, which the engine does not visit."""

    pattern: RewritePattern

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        try:
            if isinstance(op, FuncOp | ReturnOp):
                self.pattern.match_and_rewrite(op, rewriter)
        except AttributeError as error:
            if error.obj is not op:  # a pattern that reads `op.kind` is for tensor ops alone
                raise


def dialects_of(kinds: Iterable[OpKind]) -> set[str]:
    """The stages that such ops belong to: "nn", or the dialect of a target.

    A target's dialect has a constant op of its own. Others, such as `quant`, live beside `nn`.
    """
    stages = {kind.dialect for kind in KINDS.values() if kind.is_constant}
    return {kind.dialect if kind.dialect in stages else "nn" for kind in kinds}


def _lower_constants(module: ModuleOp, dialect: str) -> None:
    """An array that a late rule gives as an operand is built as an `nn.constant`, like any."""
    constant = next(k for k in KINDS.values() if k.is_constant and k.dialect == dialect)
    for op in all_ops(module):
        if op.kind is nn.constant:
            with Builder(op):
                op.output.replace_all_uses_with(constant(**op.attrs, out=op.output.type))
            erase_dead([op])


def _check_dialects(present: set[str], added: Sequence[Rules], place: str) -> None:
    for item in added:
        rules = RuleSet.of("", item)
        wanted = dialects_of(kind for rule in rules.rules for kind in rule.kinds)
        if present and wanted and not rules.xdsl_patterns and wanted.isdisjoint(present):
            raise CompileError(_misplaced(name_of(item), min(wanted), min(present), place))


def _misplaced(name: str, wanted: str, present: str, place: str) -> str:
    where = "where it stands" if place == name else f"in {place}"
    side, lowering = ("before", present) if wanted == "nn" else ("after", wanted)
    return (
        f"rule {name} can never fire {where}: it matches {wanted} ops, and there the IR has only "
        f"{present} ops. Run it {side} the lowering to {lowering}, as with "
        f"--{side} lower-to-{lowering}={name} or {side}={{'lower-to-{lowering}': [...]}}"
    )


def _of_xdsl_pass(item: ModulePass | type[ModulePass]) -> Pass:
    """The fields of a class, which is a dataclass, become the options."""
    cls = item if isinstance(item, type) else type(item)

    def apply(module: ModuleOp, **options: Any) -> None:
        instance = item(**options) if isinstance(item, type) else item
        instance.apply(make_context(), module)

    fields = dataclasses.fields(item) if isinstance(item, type) else ()
    signature = inspect.signature(cls) if fields else inspect.Signature()
    types = typing.get_type_hints(cls) if fields else {}
    options = [p.replace(annotation=types.get(p.name)) for p in signature.parameters.values()]
    first = inspect.Parameter("module", inspect.Parameter.POSITIONAL_ONLY)
    apply.__signature__ = inspect.Signature([first, *options])  # pyright: ignore
    return Pass(getattr(cls, "name", cls.__name__), apply, inspect.cleandoc(cls.__doc__ or ""))
