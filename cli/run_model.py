"""What `fxdsl run` does with its arguments."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fxdsl
from fxdsl.cli.entry import Arguments
from fxdsl.cli.extensions import load_plugins
from fxdsl.cli.models import check_output, opened_model
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.files import file_errors
from fxdsl.dialects.function import Function, all_ops
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.dialects.registry import DECODERS
from fxdsl.dialects.types import FLOATS, I32, I64, INTEGERS, Array, TensorType, tensor
from fxdsl.driver.io.arrays import SUFFIXES, read_arrays, write_arrays
from fxdsl.driver.io.port_types import to_target
from fxdsl.driver.registry import EXAMPLE_TARGETS, find_target
from fxdsl.proof.inputs import seeded_inputs
from fxdsl.targets.base import Runner, Target


def run(arguments: Arguments) -> None:
    if arguments.output:
        check_output(arguments.output, SUFFIXES)
    outputs = _outputs(arguments)
    if arguments.output:
        write_arrays(arguments.output, outputs)
        return
    for index, array in enumerate(outputs):
        print(f"output {index}: {tensor(array.shape, array.dtype)}")
        print(np.array2string(array, threshold=64))


def _outputs(arguments: Arguments) -> list[Array]:
    rules, path = load_plugins(arguments), Path(arguments.model)
    target = find_target(arguments.target) if arguments.target else None
    is_recompiled = target is not None and path.suffix.lower() in DECODERS
    if not is_recompiled and (runner := _saved_model(path, target)):
        return _run_saved(runner, arguments)
    with opened_model(arguments) as model:
        dialects = {op.kind.dialect for op in all_ops(model.module)} - {"nn", "quant"}
        candidates = [target] if target else _candidates(None) if dialects else []
        if native := next((t for t in candidates if t.dialect in dialects), None):
            return _run_saved(native.emit(model.module).load(), arguments)
        if target is None:
            return Interpreter(model.module).run(model.inputs, arguments.method)
        artifact = fxdsl.compile(model.given, target=target, sizes=model.sizes, rules=rules)
        return artifact.run_arrays(model.inputs, arguments.method)


def _candidates(chosen: Target | None) -> Iterator[Target]:
    """The chosen target, and then the built-in ones, each imported only if it is reached."""
    yield from [chosen] if chosen else []
    yield from map(find_target, EXAMPLE_TARGETS)


def _saved_model(path: Path, chosen: Target | None) -> Runner | None:
    """A runner for a file that some target saves, or None for a model that is yet to compile."""
    if (suffix := path.suffix.lower()) in ("", ".mlir", ".pt2"):
        return None
    savers: list[Target] = []
    for target in _candidates(chosen):
        if suffix in target.suffixes:
            with file_errors("read", path):
                data = path.read_bytes()
            try:
                if runner := target.load(data, suffix):
                    return runner
            except CompileError as error:
                raise CompileError(f"cannot load {path}: {error}") from error
            savers.append(target)
    if savers:
        others = [s for s in savers[0].suffixes if s in DECODERS] or savers[0].suffixes[:1]
        raise CompileError(
            f"a {suffix} file runs on a device: compile to {others[0]} to run it here"
        )
    return None


def _run_saved(runner: Runner, arguments: Arguments) -> list[Array]:
    types = runner.input_types(arguments.method)
    if arguments.inputs:
        arrays = list(read_arrays(arguments.inputs).values())
        given = [*map(_as_given, arrays, types), *types[len(arrays) :]]
        return runner.run(to_target(arrays, given, types), arguments.method)
    arrays = seeded_inputs(Function.create("inputs", types), arguments.seed)
    # The file does not say what its integers mean, but 0 and 1 suit both indices and masks.
    arrays = [np.asarray(a & 1) if t.dtype in INTEGERS else a for a, t in zip(arrays, types)]
    return runner.run(arrays, arguments.method)


def _as_given(array: Array, type_: TensorType) -> TensorType:
    """The type to check `array` against: the model's own, where the file carries another."""
    narrowed = (array.dtype, type_.storage) == (I64, I32)
    quantized = type_.quant is not None and array.dtype in FLOATS
    return tensor(type_.shape, array.dtype) if narrowed or quantized else type_
