"""Targets by name: the built-in ones, and those that users register."""

from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType

from fxdsl.dialects.errors import unknown_name
from fxdsl.driver import plugins
from fxdsl.targets.base import Target

# The module of each family of targets, by the start of their names.
_TARGET_MODULES = {
    "tosa": "fxdsl.targets.tosa.target",
    "qnn": "fxdsl.targets.qnn.target",
    "ethos-u": "fxdsl.targets.tosa.ethos_u.target",
    "vgf": "fxdsl.targets.tosa.vgf",
}
EXAMPLE_TARGETS = ("tosa", "qnn", "ethos-u55-128", "ethos-u65-256", "ethos-u85-256", "vgf")


def target_modules() -> Iterator[ModuleType]:
    """Imports the built-in targets one by one, which also defines their dialects."""
    return map(import_module, _TARGET_MODULES.values())


def find_target(name: str | Target) -> Target:
    """The target that `target=` means by `name`, built in or loaded."""
    if isinstance(name, Target):
        return name
    plugins.load_installed()
    if name in plugins.TARGETS:
        return plugins.TARGETS[name]
    family, colon, variant = str(name).strip().partition(":")
    for prefix, module in _TARGET_MODULES.items():
        if family.lower() == prefix or (prefix == "ethos-u" and family.lower().startswith(prefix)):
            make_target: Callable[[str], Target] = import_module(module).make_target
            return make_target(family.lower() + colon + variant)
    raise unknown_name("target", str(name), (*EXAMPLE_TARGETS, *plugins.TARGETS))
