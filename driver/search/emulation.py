"""Running a binary on the vendor's tool, for the proof."""

from collections.abc import Sequence
from multiprocessing.pool import ThreadPool

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.function import Function, all_ops, function_named, methods
from fxdsl.dialects.types import F32, FLOATS, I32, I64, Array
from fxdsl.driver.io.port_types import model_outputs, stored_inputs
from fxdsl.lowering.extraction import count_ops
from fxdsl.proof.calls import Results, named_results
from fxdsl.proof.errors import NotRunnable
from fxdsl.proof.inputs import Sample
from fxdsl.targets.base import Binary, Runner

_FEW_OPS, _MOST_DOUBLED_BYTES = 24, 1 << 30


class Emulation:
    """Takes and gives arrays of the types in `module`, the `nn` IR that was `lowered`."""

    def __init__(self, binary: Binary, module: ModuleOp, lowered: ModuleOp) -> None:
        self.binary, self.module, self.lowered = binary, module, lowered
        self._runner: Runner | None = None

    def run(self, method: str, calls: Sequence[Sample]) -> list[Results]:
        """The calls in order, from the initial state."""
        source, carried = function_named(self.module, method), function_named(self.lowered, method)
        takes, gives = ([value.type for value in side] for side in (source.inputs, source.outputs))

        def call(runner: Runner, inputs: Sample) -> Sequence[Array]:
            outputs = runner.run(stored_inputs(inputs, takes, carried), method)
            return model_outputs(outputs, gives, carried)

        runner = self._runner or self._load()
        is_stateful = any(op.kind is nn.write_state for op in source.ops)
        self._runner = None if is_stateful else runner
        if len(calls) == 2 and not is_stateful and self._is_worth_two_runners():
            with ThreadPool(2) as pool:  # each thread only waits for its runner's process
                outputs = pool.starmap(call, zip((runner, self._load()), calls))
        else:
            outputs = [call(runner, inputs) for inputs in calls]
        states = [*[{}] * (len(calls) - 1), _state(runner, source)]
        return [named_results(source, *pair) for pair in zip(outputs, states)]

    def _load(self) -> Runner:
        try:
            return self.binary.load()
        except NotImplementedError:
            raise NotRunnable("the target has no tool that runs its binaries") from None

    def _is_worth_two_runners(self) -> bool:
        """One runner also shows what a first call leaves behind, so small models stay on one."""
        values = [value for op in all_ops(self.module) for value in op.outputs]
        weights = sum(value.type.nbytes for value in values if value.constant)
        is_long = count_ops(self.module) > _FEW_OPS
        return is_long and weights < _MOST_DOUBLED_BYTES and len(methods(self.module)) == 1


def _state(runner: Runner, source: Function) -> dict[str, Array]:
    """The numbers in each buffer that the tool shows in a form that the IR accounts for."""
    types = {op.attrs["name"]: op.inputs[0].type for op in source.ops if op.kind is nn.write_state}
    shown = runner.read_state() if types else {}
    state = {}
    for name in types.keys() & shown.keys():
        array, type_ = shown[name], types[name]
        if array.size != type_.size:
            continue
        if array.dtype == type_.storage:
            state[name] = real_values(array.reshape(type_.shape), type_)
        elif array.dtype in FLOATS and type_.dtype in FLOATS:
            state[name] = array.reshape(type_.shape).astype(F32)
        elif (array.dtype, type_.dtype) == (I32, I64):
            state[name] = array.reshape(type_.shape).astype(I64)
    return state
