"""What all commands share: reading arguments, and ending with one message and an exit status."""

import argparse
import gc
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

from fxdsl.cli.diagnostics import render
from fxdsl.cli.interrupts import Interrupts
from fxdsl.dialects.errors import CompileError, unknown_name

Arguments = argparse.Namespace
FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


class Failed(CompileError):
    """Ends a command that has already said why."""


class Misused(CompileError):
    """Wrong arguments, found after parsing them."""


class ShowVersion(argparse.Action):
    """Unlike argparse's own, it looks the version up only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("fxdsl"))
        parser.exit()


class Parser(argparse.ArgumentParser):
    """Answers a mistake with one line, and a misspelt word with the nearest one."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings
        )

    def error(self, message: str) -> NoReturn:
        self.exit(MISUSED, f"error: {message} (see {self.prog} --help)\n")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            self.error(unknown_name(action.dest, value, action.choices).message)

    def _parse_optional(self, arg_string: str) -> Any:
        known, name = self._option_string_actions, arg_string.partition("=")[0]
        is_option = name.startswith("--") and name != "--" and " " not in name
        if is_option and name not in known and self._subparsers is None:
            self.error(unknown_name("option", name, known).message)
        return super()._parse_optional(arg_string)


def add_input_options(parser: Parser) -> None:
    parser.add_argument(
        "-i",
        "--inputs",
        action="append",
        default=[],
        metavar="FILE",
        help="the model's inputs as one .npz file; or repeat it, with a .npy file for each",
    )
    parser.add_argument("--seed", type=_seed, default=0, help="of the inputs, when none are given")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not '{text}'")
    return int(text)


def execute(parser: Parser, argv: Sequence[str] | None) -> int:
    """Runs the "module:function" that `parser` sets as `run`, and gives the exit status.

    It is imported only now, so that help and mistakes are answered at once.
    """
    try:
        with Interrupts() if argv is None else nullcontext():
            arguments = parser.parse_args(argv)
            pkgutil.resolve_name(f"fxdsl.cli.{arguments.run}")(arguments)
            sys.stdout.flush()
        return 0
    except SystemExit as exit_:
        return int(exit_.code or 0)
    except Failed:
        return FAILED
    except BrokenPipeError:
        _discard_output()
        return PIPE_CLOSED
    except KeyboardInterrupt:
        print("error: interrupted", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("FXDSL_TRACEBACK"):
            raise
        print(render(_explained(error)), file=sys.stderr)
        return MISUSED if isinstance(error, Misused) else FAILED
    finally:
        # The process ends here, and need not search its objects for cycles first. But Triton, which
        # CUDA builds of torch load, would then list all of its own as leaks.
        if argv is None and "triton" not in sys.modules:
            gc.freeze()


def _explained(error: Exception) -> CompileError:
    if isinstance(error, CompileError):
        return error
    if isinstance(error, MemoryError):
        return CompileError(f"out of memory. {error}".rstrip())
    if isinstance(error, OSError):
        _discard_output()
        return CompileError(
            f"{error.filename or 'input or output failed'}: {error.strerror or error}"
        )
    from fxdsl.driver.plugins import describe, user_frame

    place, advice = user_frame(error), "Set FXDSL_TRACEBACK=1 to see the calls that led here."
    return CompileError(f"{'' if place else 'internal error: '}{describe(error)}\n{advice}", place)


def _discard_output() -> None:
    """If standard output has failed, keeps Python from trying it again, loudly, as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
