"""Arm's `tosa-opt`, which turns upstream's custom syntax into the generic form."""

import re
import subprocess
import sys

from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.literals import quote

# The console script, which need not be on the PATH.
COMMAND = (
    sys.executable,
    "-c",
    "from tosa_tools_cli.binary_entry_points import tosa_opt; raise SystemExit(tosa_opt())",
)
_GENERIC = ("--allow-unregistered-dialect", "--mlir-print-op-generic")
# Our readable syntax has neither function types nor symbols after an op's name.
_CUSTOM_SYNTAX = re.compile(r'^[^"\n/]*\btosa\.\w+ (?:@|[^\n]*: \()', re.MULTILINE)
# torch-mlir leaves a few of these, and tosa-opt reads a dialect that it lacks only in generic form.
_ARITH_CONSTANT = re.compile(r"= arith\.constant (dense\w*<[^<>\n]*>) : (tensor<[^<>\n]*>)")
_ERROR = re.compile(r"(?:<stdin>:(\d+):(\d+): )?error: (.*)", re.IGNORECASE)


def from_custom_syntax(text: str, name: str) -> str | None:
    if _CUSTOM_SYNTAX.search(text) is None:
        return None
    text = _ARITH_CONSTANT.sub(r'= "arith.constant"() <{value = \1 : \2}> : () -> \2', text)
    generic = run(text, name, "--mlir-print-debuginfo", "--mlir-print-local-scope")
    return generic.replace('"<stdin>"', quote(name))


def run(text: str, name: str, *flags: str) -> str:
    """What `tosa-opt` prints for `text`. Its first error is raised, at its place in `name`."""
    command = [*COMMAND, *_GENERIC, *flags]
    done = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode == 0:
        return done.stdout
    if (error := _ERROR.search(done.stderr)) is None:
        reason = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[0]
        raise CompileError(f"tosa-opt cannot read {name}: {reason}")
    place = Location(name, int(error[1]), int(error[2])) if error[1] else Location(module=name)
    raise CompileError(f"tosa-opt: {error[3]}", place)
