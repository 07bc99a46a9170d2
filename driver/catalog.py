"""Passes and rules by name: the users' first, then the built-in ones."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fxdsl.dialects.errors import CompileError
from fxdsl.driver import plugins
from fxdsl.driver.passes import core_passes
from fxdsl.driver.registry import target_modules
from fxdsl.lowering.disabling import SWITCHES
from fxdsl.lowering.passes import Pass, walk
from fxdsl.lowering.rules import Rule
from fxdsl.lowering.user_passes import as_pass

XDSL_PREFIX = "xdsl."
"""Names one of xDSL's own passes, some of which are called as ours are."""


def _pass_groups() -> Iterator[list[Pass]]:
    """Lazily, so that a pipeline that needs no target imports none."""
    plugins.load_installed()
    yield [*_with_steps(plugins.PASSES.values()), *core_passes()]
    for module in target_modules():
        yield _with_steps(module.PASSES)


def _with_steps(passes: Iterable[Pass]) -> list[Pass]:
    return [step for step, _ in walk(passes)]


def all_passes() -> dict[str, Pass]:
    passes: dict[str, Pass] = {}
    for group in _pass_groups():
        for step in group:
            passes.setdefault(step.name, step)
    return passes


def all_rules() -> dict[str, Rule]:
    return {rule.name: rule for step in all_passes().values() for rule in _rules_of(step)}


def _rules_of(step: Pass) -> list[Rule]:
    return step.rules.rules if step.rules else []


def find_pass(name: str) -> Pass:
    """The pass called `name`, or one that runs just the rule of that name."""
    if name.startswith(XDSL_PREFIX):
        return _xdsl_pass(name)
    for group in _pass_groups():
        for item in (*group, *(rule for step in group for rule in _rules_of(step))):
            if item.name == name:
                return as_pass(item)
    listing = "fxdsl-opt --help lists the passes"
    raise not_among("pass", name, (*all_passes(), *all_rules()), listing)


def check_rule_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in SWITCHES and name not in {*all_rules(), *SWITCHES}:
            raise not_among("rule", name, SWITCHES, "--statistics lists the rules that fire")


def _xdsl_pass(name: str) -> Pass:
    from xdsl.transforms import get_all_passes

    known = {XDSL_PREFIX + own: load for own, load in get_all_passes().items()}
    if name not in known:
        raise not_among("pass", name, known, "xdsl-opt --help lists xDSL's passes")
    return replace(as_pass(known[name]()), name=name)


def not_among(what: str, name: str, known: Iterable[str], listing: str) -> CompileError:
    """The error for a name that is not one of hundreds: the nearest few, or where to look."""
    names, wanted = sorted(set(known)), name.lower().replace("_", "-")
    containing = sorted((other for other in names if wanted and wanted in other), key=len)
    nearest = [*difflib.get_close_matches(wanted, names, n=3, cutoff=0.85), *containing]
    nearest = nearest or difflib.get_close_matches(wanted, names, n=3, cutoff=0.6)
    shown = " or ".join(f"'{other}'" for other in list(dict.fromkeys(nearest))[:3])
    return CompileError(
        f"unknown {what} '{name}'; {f'did you mean {shown}?' if shown else listing}"
    )
