"""The options that bring users' code and the workbench's tools to a pipeline."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fxdsl.cli.entry import Arguments, Parser
from fxdsl.dialects.files import check_writable

if TYPE_CHECKING:
    from fxdsl.lowering.passes import Pass
    from fxdsl.lowering.user_passes import Rules


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _placement(text: str) -> tuple[str, str]:
    place, _, passes = map(str.strip, text.partition("="))
    if not place or not passes:
        raise argparse.ArgumentTypeError(f"expected PASS=NAME, such as decompose=cse, not '{text}'")
    return place, passes


_SWITCH: dict[str, Any] = {"action": "store_true"}
_NAMES: dict[str, Any] = {"action": "extend", "type": _names, "default": []}
_FILE: dict[str, Any] = {"type": Path, "metavar": "FILE"}
# By the keyword that `Workbench` takes.
_TOOLS: dict[str, tuple[dict[str, Any], str]] = {
    "verify_numerics": (
        _SWITCH,
        "run the IR around each pass, and name the rule that changes results",
    ),
    "verify_each": (
        _SWITCH,
        "verify the IR after each pass (in fxdsl-opt, unless =false)",
    ),
    "explain": ({**_NAMES, "metavar": "RULE"}, "say where the rule nearly matched, and why not"),
    "trace": ({**_NAMES, "metavar": "RULE"}, "print each firing of the rule, and its near misses"),
    "print_pipeline": (_SWITCH, "print the passes that are about to run"),
    "print_before": ({**_NAMES, "metavar": "PASS"}, "print the IR before this pass, or 'all'"),
    "print_after": ({**_NAMES, "metavar": "PASS"}, "print the IR after this pass, or 'all'"),
    "print_changed": (_SWITCH, "print the IR after each pass that changes it"),
    "print_after_failure": (_SWITCH, "print the IR as a failing pass leaves it"),
    "timing": (_SWITCH, "print the time that each pass takes"),
    "statistics": (_SWITCH, "print how often each rule fires"),
    "report": (_FILE, "write an HTML page of the passes, the rules that fired and the graph"),
    "reproducer": (_FILE, "if a pass crashes, write its input here as a test"),
}
_MLIR_NAMES = {
    "print_pipeline": "--dump-pass-pipeline",
    "print_before": "--mlir-print-ir-before",
    "print_after": "--mlir-print-ir-after",
    "print_changed": "--mlir-print-ir-after-change",
    "print_after_failure": "--mlir-print-ir-after-failure",
    "timing": "--mlir-timing",
    "statistics": "--mlir-pass-statistics",
    "reproducer": "--mlir-pass-pipeline-crash-reproducer",
}


def add_load_option(parser: Parser) -> None:
    parser.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="FILE",
        help="run a Python file or module of your own rules, passes, ops or targets",
    )


def load_plugins(arguments: Arguments) -> "list[Rules]":
    """Loads the installed plugins and those of `--load`.

    Gives the rules that are to join `canonicalize`: those that the options place nowhere else.
    """
    from fxdsl.driver import plugins
    from fxdsl.lowering.passes import names_in
    from fxdsl.lowering.user_passes import dialects_of, name_of

    plugins.load_installed()
    rules = [rule for name in arguments.load for rule in plugins.load(name)]
    sides = (getattr(arguments, side, ()) for side in ("before", "after"))
    placed = names_in(",".join(text for side in sides for _, text in side))
    passes = getattr(arguments, "passes", None) or ()
    listed = names_in(passes if isinstance(passes, str) else ",".join(passes))

    def is_placed(rule: "Rules") -> bool:
        is_late = dialects_of(getattr(rule, "kinds", ())) - {"nn"}
        return name_of(rule) in placed or bool(is_late and name_of(rule) in listed)

    return [rule for rule in rules if not is_placed(rule)]


def add_pipeline_options(parser: Parser) -> None:
    group = parser.add_argument_group("pipeline (--print-pipeline lists the passes)")
    for side in ("before", "after"):
        group.add_argument(
            f"--{side}",
            action="append",
            default=[],
            type=_placement,
            metavar="PASS=NAME",
            help=f"run these passes or rules {side} each run of PASS; PASS#2 is its second",
        )
    help_ = "leave out this rule, pass or workaround"
    group.add_argument("--disable", **_NAMES, metavar="NAME", help=help_)


def pipeline_options(arguments: Arguments) -> dict[str, Any]:
    """`before`, `after` and `disable`, as `fxdsl.compile` takes them. Call it after loading."""
    from fxdsl.driver.pipeline import resolve

    options: dict[str, Any] = {"before": {}, "after": {}}
    for side, places in options.items():
        for place, text in getattr(arguments, side, ()):
            places.setdefault(place, []).extend(resolve(text))
    return options | {"disable": getattr(arguments, "disable", ())}


def custom_pipeline(arguments: Arguments, rules: "list[Rules]") -> "list[Pass]":
    """The passes of `-p`, with `rules` in `canonicalize` and as the pipeline options have them."""
    from fxdsl.driver.pipeline import Customization, resolve
    from fxdsl.lowering.disabling import disabling

    options = pipeline_options(arguments)
    with disabling(options.pop("disable")):
        return Customization(rules, **options).apply(resolve(arguments.passes))[0]


def add_workbench_options(parser: Parser) -> None:
    group = parser.add_argument_group("workbench (all text goes to standard error)")
    for name, (settings, help_) in _TOOLS.items():
        flags = filter(None, ("--" + name.replace("_", "-"), _MLIR_NAMES.get(name)))
        group.add_argument(*flags, help=help_, **settings)
    for value, action in (("true", "store_true"), ("false", "store_false")):
        flags = f"--verify-each={value}", f"--verify-each={int(value == 'true')}"
        group.add_argument(*flags, dest="verify_each", action=action, help=argparse.SUPPRESS)
    for side in ("before", "after"):
        group.add_argument(
            f"--mlir-print-ir-{side}-all",
            dest=f"print_{side}",
            action="append_const",
            const="all",
            help=f"the same as --print-{side} all",
        )


def workbench(arguments: Arguments, inputs: Any = None) -> AbstractContextManager[Any]:
    """The tools that the options switch on."""
    chosen = {name: value for name in _TOOLS if (value := getattr(arguments, name, None))}
    if not chosen:
        return nullcontext()
    from fxdsl.driver.catalog import check_rule_names, find_pass
    from fxdsl.workbench.session import Workbench

    check_rule_names([*chosen.get("explain", ()), *chosen.get("trace", ())])
    for name in {*chosen.get("print_before", ()), *chosen.get("print_after", ())} - {"all"}:
        find_pass(name)
    for path in filter(None, map(chosen.get, ("report", "reproducer"))):
        check_writable(path)
    return Workbench(**chosen, inputs=inputs, seed=arguments.seed)
