"""The arguments of `fxdsl-opt`."""

from collections.abc import Sequence

from fxdsl.cli import extensions
from fxdsl.cli.entry import Parser, add_input_options, execute


def make_parser() -> Parser:
    description = "Reads IR, runs passes on it and prints it."
    parser = Parser(prog="fxdsl-opt", description=description, add_help=False)
    parser.set_defaults(run="run_passes:optimize")
    add = parser.add_argument
    add("input", nargs="?", default="-", help="a file of IR (default: standard input)")
    # The list of passes has to wait for --load.
    add("-h", "--help", action="store_const", const=parser.format_help, help="show this text")
    add(
        "-p",
        "--passes",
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
    extensions.add_load_option(parser)
    add_input_options(parser)
    extensions.add_workbench_options(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return execute(make_parser(), argv)
