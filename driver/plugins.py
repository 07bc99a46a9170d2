"""Users' own rules, passes, ops and targets, from a Python file or an installed package."""

import inspect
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

from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from fxdsl.dialects.errors import CompileError, Location
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import Rule, RuleSet
from fxdsl.lowering.user_passes import PassLike, as_pass
from fxdsl.targets.base import Target

ENTRY_POINT_GROUP = "fxdsl.plugins"
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))

PASSES: dict[str, Pass] = {}
TARGETS: dict[str, Target] = {}


def register(*items: PassLike | Target) -> None:
    """Makes each item known by its name, to pipelines or to `target=`."""
    for item in items:
        if isinstance(item, Target):
            TARGETS[item.name] = item
            register(*item.lowering_passes())
        else:
            step = as_pass(item)
            PASSES[step.name] = step


def load(plugin: str | Path) -> list[Rule | RewritePattern]:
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


def _register(names: Mapping[str, Any]) -> list[Rule | RewritePattern]:
    kinds = Rule | RuleSet | Pass | Target | ModulePass | RewritePattern
    items = [item for item in names.values() if isinstance(item, kinds)]
    sets = [item if isinstance(item, RuleSet) else getattr(item, "rules", None) for item in items]
    members = RuleSet.of("", *(rules for rules in sets if isinstance(rules, RuleSet)))
    built_in = _built_in_objects()
    own = [item for item in items if id(item) not in built_in]
    instantiated = set(map(type, (*own, *members.xdsl_patterns)))
    classes = [cls for cls in _xdsl_classes(names) if cls not in instantiated]
    patterns = [cls() for cls in classes if issubclass(cls, RewritePattern) and _needs_nothing(cls)]
    xdsl_passes = [cls for cls in classes if issubclass(cls, ModulePass)]
    register(*own, *patterns, *xdsl_passes)
    # Beside a ModulePass, a pattern's class is most likely a part of that.
    has_pass = xdsl_passes or any(isinstance(item, ModulePass) for item in own)
    grouped = set(map(id, (*members.rules, *members.xdsl_patterns)))
    loose = [item for item in own if id(item) not in grouped] + ([] if has_pass else patterns)
    return [item for item in loose if isinstance(item, Rule | RewritePattern)]


def _xdsl_classes(names: Mapping[str, Any]) -> Iterator[type[Any]]:
    """The passes and patterns that the plugin itself defines."""
    for cls in names.values():
        is_own = isinstance(cls, type) and cls.__module__ == names["__name__"]
        if is_own and issubclass(cls, ModulePass | RewritePattern) and not inspect.isabstract(cls):
            yield cls


def _needs_nothing(cls: type[Any]) -> bool:
    parameters = inspect.signature(cls).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


def _built_in_objects() -> set[int]:
    """What a plugin may have only imported from fxdsl."""
    modules = [module for name, module in sys.modules.items() if name.startswith("fxdsl.")]
    return {id(value) for module in modules for value in vars(module).values()}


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
