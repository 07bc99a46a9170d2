"""The arguments of `fxdsl` and its commands."""

import argparse
import json
import shlex
from collections.abc import Sequence

from fxdsl.cli import extensions
from fxdsl.cli.entry import Parser, ShowVersion, add_input_options, execute

_MODEL = "a .pt2 file from torch.export.save, a file of IR, or - for IR on standard input"
_TARGET = "tosa, qnn, qnn:SM8750, ethos-u85-256, ethos-u55-128, vgf, ..."


def make_parser() -> Parser:
    parser = Parser(prog="fxdsl", description="Compiles PyTorch models for TOSA, Ethos-U and QNN.")
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: str, summary: str, model: str = _MODEL) -> Parser:
        added = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        added.set_defaults(run=run)
        added.add_argument("model", help=model)
        added.add_argument(
            "--size",
            action="append",
            default=[],
            type=_size,
            metavar="NAME=N",
            help="the size of a dynamic dimension, such as x_dim0=4; N,M gives a method for each",
        )
        extensions.add_load_option(added)
        return added

    _import(command("import", "subcommands:import_", "turn a model into nn IR"))
    _compile(command("compile", "subcommands:compile_", "compile a model for a target"))
    saved = "a .tosa, .pte or .bin file, a file of IR, or a .pt2 file"
    _run(command("run", "run_model:run", "run a compiled file on the vendor's tool, or IR", saved))
    _compare(command("compare", "subcommands:compare", "give a target's error layer by layer"))
    _reduce(command("reduce", "subcommands:reduce", "shrink a failing model to a small test"))
    listing = commands.add_parser("targets", help="list the targets and their options")
    listing.set_defaults(run="subcommands:targets")
    listing.add_argument("names", nargs="*", metavar="TARGET", help="(default: one of each kind)")
    extensions.add_load_option(listing)
    return parser


def _import(parser: Parser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        default="-",
        metavar="FILE",
        help="a .mlir file (default: standard output)",
    )


def _compile(parser: Parser) -> None:
    add = parser.add_argument
    _add_target_options(parser)
    add(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="its suffix names the format",
    )
    add("--fallback", action="store_true", help="leave what the target lacks to the CPU")
    add("-p", "--passes", action="append", default=[], help="more passes, after canonicalize")
    checking = parser.add_mutually_exclusive_group().add_argument
    checking("--check", action="store_true", help="print the proof, and run float TOSA too")
    checking("--no-check", action="store_true", help="neither run the result nor repair it")
    add("--choices", metavar="FILE", help="replay these choices, and skip the searches")
    add("--save-choices", metavar="FILE", help="write the precisions and lowerings as .json")
    add(
        "--constant",
        action="append",
        default=[],
        type=_constant,
        metavar="NAME=VALUE",
        help="add a method to the .pte that gives this JSON value, such as get_max_seq_len=128",
    )
    add("--summary", action="store_true", help="print op counts, memory and the vendor's figures")
    add_input_options(parser)
    extensions.add_pipeline_options(parser)
    extensions.add_workbench_options(parser)


def _run(parser: Parser) -> None:
    add = parser.add_argument
    add_input_options(parser)
    add("-o", "--output", metavar="FILE", help="save the outputs as .npz, or the only one as .npy")
    add("--method", help="(default: the first)")
    add("-t", "--target", help="run IR or a .pt2 file on this target, not on the interpreter")


def _compare(parser: Parser) -> None:
    _add_target_options(parser)
    add_input_options(parser)
    extensions.add_workbench_options(parser)


def _reduce(parser: Parser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the .mlir to write")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("-p", "--passes", help="keep an error or a change of results in these passes")
    add("-t", "--target", help="keep an error or a mismatch on this target")
    add(
        "--test",
        type=shlex.split,
        metavar="COMMAND",
        help="keep a non-zero exit of this command, which gets a .mlir file as its last argument",
    )
    add_input_options(parser)


def _add_target_options(parser: Parser) -> None:
    add = parser.add_argument
    add("-t", "--target", required=True, help=_TARGET)
    add(
        "-O",
        "--option",
        action="append",
        default=[],
        type=_option,
        metavar="KEY=VALUE",
        help="an option of the target; `fxdsl targets` lists them",
    )
    add("--min-snr", type=float, metavar="DB", help="the SQNR that each output must reach")
    add("--quantize", metavar="SCHEME", help="int8, a16w8 or a16w4")
    add(
        "--calibration",
        action="append",
        default=[],
        metavar="FILE",
        help="like --inputs, with many samples along the first axis of each array",
    )
    add(
        "--precision",
        action="append",
        default=[],
        type=_assignment,
        metavar="PATH=SCHEME",
        help="another scheme, or float, for the modules whose paths match",
    )


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = map(str.strip, text.rpartition("="))
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not '{text}'")
    return name, value


def _option(text: str) -> tuple[str, str]:
    name, _, value = map(str.strip, text.partition("="))  # a path may hold an equals sign too
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not '{text}'")
    return name, value


def _constant(text: str) -> tuple[str, object]:
    name, value = _option(text)
    try:
        return name, json.loads(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"the value of {name} must be JSON, not {value}") from None


def _size(text: str) -> tuple[str, list[int]]:
    name, value = _assignment(text)
    if not all(word.strip().isdecimal() for word in value.split(",")):
        raise argparse.ArgumentTypeError(f"the size of {name} must be a whole number, or several")
    return name, list(map(int, value.split(",")))


def main(argv: Sequence[str] | None = None) -> int:
    return execute(make_parser(), argv)
