"""Passes, rules and targets by name: the built-in ones, and those that users register."""

from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType

from fxdsl.dialects.errors import unknown_name
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import Rule, RuleSet
from fxdsl.targets.base import Target

# The module of each family of targets, by the start of their names.
_TARGET_MODULES = {
    "tosa": "fxdsl.targets.tosa.target",
    "qnn": "fxdsl.targets.qnn.target",
    "ethos-u": "fxdsl.targets.tosa.ethos_u.target",
    "vgf": "fxdsl.targets.tosa.vgf",
}
EXAMPLE_TARGETS = ("tosa", "qnn", "ethos-u55-128", "ethos-u65-256", "ethos-u85-256", "vgf")

_user_passes: dict[str, Pass] = {}
_user_targets: dict[str, Target] = {}


def register(*items: Pass | Rule | RuleSet | Target) -> None:
    """Makes each item known by its name, to pipelines or to `target=`."""
    for item in items:
        if isinstance(item, Target):
            _user_targets[item.name] = item
            register(*item.lowering_passes())
        else:
            _user_passes[item.name] = as_pass(item)


def as_pass(item: Pass | Rule | RuleSet) -> Pass:
    if isinstance(item, Rule):
        item = RuleSet.of(item.name, item, doc=item.doc)
    return item if isinstance(item, Pass) else Pass.of_rules(item)


def target_modules() -> Iterator[ModuleType]:
    """Imports the built-in targets one by one, which also defines their dialects."""
    return map(import_module, _TARGET_MODULES.values())


def find_target(name: str | Target) -> Target:
    if isinstance(name, Target):
        return name
    _load_installed_plugins()
    if name in _user_targets:
        return _user_targets[name]
    family, colon, variant = str(name).strip().partition(":")
    for prefix, module in _TARGET_MODULES.items():
        if family.lower() == prefix or (prefix == "ethos-u" and family.lower().startswith(prefix)):
            make_target: Callable[[str], Target] = import_module(module).make_target
            return make_target(family.lower() + colon + variant)
    raise unknown_name("target", str(name), (*EXAMPLE_TARGETS, *_user_targets))


def _load_installed_plugins() -> None:
    from fxdsl.driver.plugins import load_installed  # it imports this module

    load_installed()


def _pass_groups() -> Iterator[list[Pass]]:
    from fxdsl.driver.pipeline import core_passes

    _load_installed_plugins()
    yield [*_user_passes.values(), *core_passes()]
    for module in target_modules():
        yield module.PASSES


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
    for group in _pass_groups():
        for item in (*group, *(rule for step in group for rule in _rules_of(step))):
            if item.name == name:
                return as_pass(item)
    raise unknown_name("pass", name, (*all_passes(), *all_rules()))
