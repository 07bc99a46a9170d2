"""What `fxdsl run` does with its arguments."""

from importlib import import_module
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
from fxdsl.dialects.types import FLOATS, I32, I64, INTEGERS, Array, TensorType, tensor
from fxdsl.driver.arrays import SUFFIXES, read_arrays, write_arrays
from fxdsl.driver.io_types import to_target
from fxdsl.driver.registry import find_target
from fxdsl.proof.inputs import seeded_inputs
from fxdsl.targets.base import Runner

_TOSA, _QNN = "fxdsl.targets.tosa.target", "fxdsl.targets.qnn.target"
_LOADERS = {".tosa": _TOSA, ".pte": _QNN, ".bin": _QNN}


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
    if (suffix := path.suffix.lower()) in _LOADERS:
        with file_errors("read", path):
            data = path.read_bytes()
        try:
            runner = import_module(_LOADERS[suffix]).load(data, suffix)
        except CompileError as error:
            raise CompileError(f"cannot load {path}: {error}") from error
        return _run_saved(runner, arguments)
    if suffix == ".vgf":
        raise CompileError("a .vgf file runs on a Vulkan device: compile to .tosa to run it here")
    target = find_target(arguments.target) if arguments.target else None
    with opened_model(arguments) as model:
        lowered = {op.kind.dialect for op in all_ops(model.module)} & {"tosa", "qnn"}
        if lowered:
            return _run_saved(
                (target or find_target(lowered.pop())).emit(model.module).load(), arguments
            )
        if target is None:
            return Interpreter(model.module).run(model.inputs, arguments.method)
        artifact = fxdsl.compile(model.given, target=target, sizes=model.sizes, rules=rules)
        return artifact.run_arrays(model.inputs, arguments.method)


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
