"""Users' own rules, passes, ops and targets, from a Python file or an installed package."""

import runpy
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from fxdsl.dialects.errors import CompileError, Location
from fxdsl.driver.registry import register
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import Rule, RuleSet
from fxdsl.targets.base import Target

ENTRY_POINT_GROUP = "fxdsl.plugins"
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def load(plugin: str | Path) -> list[Rule]:
    """Runs a Python file (or imports a module), and registers what its top level defines.

    Gives the rules that belong to no set, which are those to pass as `rules=` to a compile.
    """
    name = str(plugin)
    is_module = all(map(str.isidentifier, name.split("."))) and not name.endswith(".py")
    if not is_module and not Path(name).is_file():
        raise CompileError(f"cannot load {name}: there is no such file")
    with _loading(name):
        return _register(vars(import_module(name)) if is_module else runpy.run_path(name))


@cache
def load_installed() -> None:
    """Loads the modules that installed packages name in the `fxdsl.plugins` entry point group."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        load(entry.module)


def _register(names: Mapping[str, Any]) -> list[Rule]:
    items = [item for item in names.values() if isinstance(item, Rule | RuleSet | Pass | Target)]
    sets = [item if isinstance(item, RuleSet) else getattr(item, "rules", None) for item in items]
    grouped = {rule for rules in sets if rules for rule in rules.rules}
    own = [item for item in items if not _is_built_in(item)]
    register(*own)
    return [item for item in own if isinstance(item, Rule) and item not in grouped]


def _is_built_in(item: Rule | RuleSet | Pass | Target) -> bool:
    """Whether the plugin has only imported `item` from fxdsl."""
    modules = [module for name, module in sys.modules.items() if name.startswith("fxdsl.")]
    return any(item is value for module in modules for value in vars(module).values())


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        place = Location(error.filename or name, error.lineno or 0, error.offset or 0)
        raise CompileError(f"cannot load {name}: {error.msg}", place) from error
    except Exception as error:
        raise CompileError(f"cannot load {name}: {describe(error)}", user_frame(error)) from error


def describe(error: Exception) -> str:
    return error.message if isinstance(error, CompileError) else f"{type(error).__name__}: {error}"


def user_frame(error: BaseException) -> Location | None:
    """The innermost line of the traceback that is neither fxdsl's nor an installed library's."""
    place = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if not module.startswith("fxdsl.") and not file.startswith(("<", *_LIBRARIES)):
            place = Location(file, line)
    return place
