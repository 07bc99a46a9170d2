"""The ways in which a module can fail, as tests that `reduce` keeps true."""

import shlex
import subprocess
import tempfile
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import file_errors
from fxdsl.dialects.text.storage import save_module
from fxdsl.dialects.types import Array
from fxdsl.driver.execution import run_module
from fxdsl.driver.pipeline import Pipeline, resolve, run_pipeline
from fxdsl.driver.registry import find_target
from fxdsl.lowering.observers import observing
from fxdsl.proof.verifier import NumericMismatch, NumericVerifier
from fxdsl.targets.base import Target


class Failure(NamedTuple):
    """Failures of one fault have an equal `cause`, so a reduction cannot slip to another."""

    cause: Hashable
    text: str


@dataclass(frozen=True)
class Check:
    """Tries a module on inputs, and may not change it."""

    run: Callable[[ModuleOp, Sequence[Array]], Failure | None]
    command: str
    """The same as a test's command, in which %s is the IR file and %s.npz holds the inputs."""

    def __call__(self, module: ModuleOp, inputs: Sequence[Array]) -> Failure | None:
        with observing(alone=True):
            return self.run(module, inputs)


def failure_of(error: Exception) -> Failure:
    if isinstance(error, NumericMismatch):
        return Failure(error.rule or error.step, str(error))
    origin = traceback.extract_tb(error.__traceback__)[-1]
    crash = f"{type(error).__name__} at {origin.filename}:{origin.lineno}: {error}"
    text = str(error) if isinstance(error, CompileError) else crash
    return Failure((type(error), origin.filename, origin.lineno), text)


def pipeline_fails(pipeline: Pipeline) -> Check:
    """These passes end in an error, or change the numbers."""
    passes = resolve(pipeline)

    def run(module: ModuleOp, inputs: Sequence[Array]) -> Failure | None:
        try:
            with observing(NumericVerifier(inputs, run=run_module)):
                run_pipeline(module.clone(), passes)
        except Exception as error:  # a crash is a failure like any other
            return failure_of(error)
        return None

    text = shlex.quote(",".join(map(str, passes)))
    return Check(run, f"fxdsl-opt %s -p {text} --verify-numerics --inputs %s.npz")


def target_fails(target: str | Target, **options: Any) -> Check:
    """A compile with `options` ends in an error, or fails its proof before any repair."""
    from fxdsl.driver.compile import compile
    from fxdsl.driver.search.proving import SELF_REPAIR

    device = find_target(target)
    options |= {"target": device, "check": "always"}
    options["disable"] = [SELF_REPAIR, *options.get("disable", ())]

    def run(module: ModuleOp, inputs: Sequence[Array]) -> Failure | None:
        try:
            compile(module, samples=[inputs], **options)
        except Exception as error:  # a crash is a failure like any other
            return failure_of(error)
        return None

    flags = f"--target {shlex.quote(device.name)} --check --disable {SELF_REPAIR}"
    return Check(run, f"fxdsl compile %s {flags} --inputs %s.npz -o %s.out.mlir")


def command_fails(command: Sequence[str]) -> Check:
    """The command, with the path of an IR file after it, exits with an error."""

    def run(module: ModuleOp, _: Sequence[Array]) -> Failure | None:
        with tempfile.TemporaryDirectory(prefix="fxdsl-reduce-") as folder:
            save_module(module, path := Path(folder, "candidate.mlir"))
            with file_errors("run", command[0]):
                ended = subprocess.run(
                    [*command, path], stdin=subprocess.DEVNULL, capture_output=True
                )
        if ended.returncode == 0:
            return None
        last_lines = ended.stderr.decode(errors="replace").splitlines()[-5:]
        text = "\n".join([f"{command[0]} exits with {ended.returncode}", *last_lines])
        return Failure(ended.returncode, text)

    return Check(run, f"{shlex.join(command).replace('%', '%%')} %s")
