"""How an erratum is written down: a function whose name switches it off, with a reproducer.

The function's docstring has two paragraphs, which the docs show: the fault, and the workaround.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.disabling import disabled_names
from fxdsl.lowering.rules import Rule, RuleSet, require
from fxdsl.targets.qnn.errata.reproducer import Reproducer

SDK = "2.53"
"""The version of QAIRT in onnxruntime-qnn 2.9.0, unless an erratum names another."""

_Define = Callable[[Callable[..., Any]], Rule]


@dataclass(frozen=True)
class Erratum:
    name: str
    """`compile(disable=[name])` switches the workaround off."""
    fault: str
    workaround: str
    reproducer: Reproducer
    """HTP fails on it, or gives wrong numbers, unless the workaround is on."""
    sdk: str = SDK
    """The version of QAIRT whose compiler and emulator show the fault."""


@dataclass
class Errata:
    """Errata and their rules, by the place that these have in the lowering. Groups add up."""

    listed: list[Erratum] = field(default_factory=list)
    preparations: RuleSet = field(default_factory=lambda: RuleSet("prepare-around-errata"))
    rewrites: RuleSet = field(default_factory=lambda: RuleSet("work-around-errata"))
    vetoes: RuleSet = field(default_factory=lambda: RuleSet("veto-errata"))

    def __add__(self, other: Self) -> "Errata":
        return Errata(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    def rewrite(self, *patterns: Any, on: Reproducer, sdk: str = SDK, **options: Any) -> _Define:
        """Defines a rule that is tried before the plain lowering of the same op."""
        return self._define(self.rewrites.rule(*patterns, **options), on, sdk)

    def prepare(self, *patterns: Any, on: Reproducer, sdk: str = SDK) -> _Define:
        """Defines a rule on quantized ops that is tried before their encodings are fitted."""
        return self._define(self.preparations.rule(*patterns, quantized=True), on, sdk)

    def veto(self, *kinds: Any, on: Reproducer, sdk: str = SDK) -> _Define:
        """Defines a test. Where it holds, the plain lowering refuses, and the op is decomposed."""
        return self._define(self.vetoes.rule(*kinds), on, sdk)

    def guard(self, plain: RuleSet) -> RuleSet:
        """The plain lowering rules, refusing what is vetoed."""
        kinds = self.vetoes.by_kind.keys()
        guarded = plain.guarded(self._require_no_veto).rules
        pairs = zip(plain.rules, guarded)
        return RuleSet.of(plain.name, *(new if kinds & old.kinds else old for old, new in pairs))

    def _require_no_veto(self, op: TensorOp) -> bool:
        for veto in self.vetoes.by_kind.get(op.kind, ()):
            if veto.name not in disabled_names.get():
                (arguments,) = veto.arguments(op)
                if veto.body(*arguments):
                    require(False, _paragraphs(veto)[0].removesuffix("."))
        return True

    def _define(self, define_rule: _Define, reproducer: Reproducer, sdk: str) -> _Define:
        def define(body: Callable[..., Any]) -> Rule:
            defined = define_rule(body)
            fault, workaround = _paragraphs(defined)
            self.listed.append(Erratum(defined.name, fault, workaround, reproducer, sdk))
            return defined

        return define


def _paragraphs(defined: Rule) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in defined.doc.split("\n\n")]
