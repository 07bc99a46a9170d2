"""The arguments of `fxdsl-opt`."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from fxdsl.cli import extensions
from fxdsl.cli.entry import Parser, ShowVersion, add_input_options, execute

_EPILOG = """Each pass is also a flag: --canonicalize --decompose="ops=gelu,silu".
Flags and -p run in the order in which they are given."""


class _OptParser(Parser):
    """Takes an option that it does not know for a pass, since those may come from `--load`."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # pyright: ignore
        words, flags = list(sys.argv[1:] if args is None else args), []
        for index, word in enumerate(words[: words.index("--")] if "--" in words else words):
            words[index] = word = self._with_two_dashes(word)
            name, _, options = word.partition("=")
            if re.fullmatch(r"--[\w.-]+", name) and name not in self._option_string_actions:
                words[index] = f"--passes={name[2:]}{{{options}}}"
                flags.append(name)
        arguments, rest = super().parse_known_args(words, namespace)
        arguments.pass_flags, arguments.known_flags = flags, list(self._option_string_actions)
        return arguments, rest

    def _with_two_dashes(self, word: str) -> str:
        """LLVM's tools take `-canonicalize` too. `-oout.mlir` is still the short option."""
        name, known = word.partition("=")[0], self._option_string_actions
        is_long = f"-{name}" in known or name[:2] not in known or re.fullmatch(r"(-\w+){2,}", name)
        return f"-{word}" if is_long and re.fullmatch(r"-[a-z][\w.-]+", name) else word


def make_parser() -> Parser:
    description = "Reads IR, runs passes on it and prints it."
    parser = _OptParser(prog="fxdsl-opt", description=description, epilog=_EPILOG, add_help=False)
    parser.set_defaults(run="run_passes:optimize")
    add = parser.add_argument
    add("input", nargs="?", default="-", help="a file of IR (default: standard input)")
    # The list of passes has to wait for --load.
    add("-h", "--help", action="store_const", const=parser.format_help, help="show this text")
    add("--version", action=ShowVersion, nargs=0, help="show the version")
    add("--show-dialects", action="store_true", help="list the dialects and their ops")
    add(
        "-p",
        "--passes",
        "--pass-pipeline",
        action="append",
        default=[],
        help="passes or single rules, in order: 'canonicalize,decompose{ops=gelu,silu}'",
    )
    add("-o", "--output", default="-", metavar="FILE", help="(default: standard output)")
    add("--split-input-file", action="store_true", help="treat the parts between '// -----' apart")
    add(
        "--verify-diagnostics",
        action="store_true",
        help="succeed only if the errors are those of the '// expected-error {{text}}' comments",
    )
    add("--no-locations", action="store_true", help="leave out loc(...)")
    add("--no-weights", action="store_true", help="leave out the data of large constants")
    add(
        "--mlir-print-op-generic",
        action="store_true",
        help="print MLIR's generic form, which other MLIR tools read",
    )
    add(
        "--allow-unregistered-dialect",
        "--mlir-print-debuginfo",
        "--mlir-disable-threading",
        action="store_true",
        help="accepted as in mlir-opt, with no effect",
    )
    extensions.add_load_option(parser)
    add_input_options(parser)
    extensions.add_pipeline_options(parser)
    extensions.add_workbench_options(parser)
    parser.set_defaults(verify_each=True)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return execute(make_parser(), argv)
