"""The options that bring users' code and the workbench's tools to a pipeline."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fxdsl.cli.entry import Arguments, Parser
from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.files import check_writable

if TYPE_CHECKING:
    from fxdsl.lowering.rules import Rule


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


_SWITCH: dict[str, Any] = {"action": "store_true"}
_NAMES: dict[str, Any] = {"action": "extend", "type": _names, "default": []}
_FILE: dict[str, Any] = {"type": Path, "metavar": "FILE"}
# By the keyword that `Workbench` takes.
_TOOLS: dict[str, tuple[dict[str, Any], str]] = {
    "verify_numerics": (
        _SWITCH,
        "interpret around each pass, and name the rule that changes results",
    ),
    "explain": ({**_NAMES, "metavar": "RULE"}, "say where the rule nearly matched, and why not"),
    "print_before": ({**_NAMES, "metavar": "PASS"}, "print the IR before this pass, or 'all'"),
    "print_after": ({**_NAMES, "metavar": "PASS"}, "print the IR after this pass, or 'all'"),
    "print_changed": (_SWITCH, "print the IR after each pass that changes it"),
    "timing": (_SWITCH, "print the time that each pass takes"),
    "statistics": (_SWITCH, "print how often each rule fires"),
    "report": (_FILE, "write an HTML page of the passes, their changes and the graph"),
    "reproducer": (_FILE, "if a pass crashes, write its input here as a test"),
}


def add_load_option(parser: Parser) -> None:
    parser.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="FILE",
        help="run a Python file or module of your own rules, passes, ops or targets",
    )


def load_plugins(arguments: Arguments) -> "list[Rule]":
    """Loads the installed plugins and those of `--load`, whose rules join `canonicalize`."""
    from fxdsl.driver import plugins, registry
    from fxdsl.lowering.canonicalize import CANONICAL
    from fxdsl.lowering.rules import RuleSet

    plugins.load_installed()
    rules = [rule for name in arguments.load for rule in plugins.load(name)]
    if rules:
        registry.register(RuleSet.of(CANONICAL.name, *rules, CANONICAL, doc=CANONICAL.doc))
    return rules


def add_workbench_options(parser: Parser) -> None:
    group = parser.add_argument_group("workbench (all text goes to standard error)")
    for name, (settings, help_) in _TOOLS.items():
        group.add_argument("--" + name.replace("_", "-"), help=help_, **settings)


def workbench(arguments: Arguments, inputs: Any = None) -> AbstractContextManager[Any]:
    """The tools that the options switch on."""
    chosen = {name: value for name in _TOOLS if (value := getattr(arguments, name, None))}
    if not chosen:
        return nullcontext()
    from fxdsl.driver.registry import all_rules, find_pass
    from fxdsl.workbench.session import Workbench

    for name in chosen.get("explain", ()):
        if name not in all_rules():
            raise unknown_name("rule", name, all_rules())
    for name in {*chosen.get("print_before", ()), *chosen.get("print_after", ())} - {"all"}:
        find_pass(name)
    for path in filter(None, map(chosen.get, ("report", "reproducer"))):
        check_writable(path)
    return Workbench(**chosen, inputs=inputs, seed=arguments.seed)
