"""The second half of a compile, which the search runs many times: from legal `nn` to a binary."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.function import Function, function_named, verify
from fxdsl.dialects.types import F32, FLOATS, I32, I64, Array
from fxdsl.driver.io_types import model_outputs, stored_inputs
from fxdsl.lowering.alternatives import apply_choices
from fxdsl.lowering.disabling import disabled_names, disabling
from fxdsl.lowering.passes import Pass, run_passes, walk
from fxdsl.lowering.rules import RuleSet
from fxdsl.lowering.search import Choices
from fxdsl.proof.calls import Results, named_results
from fxdsl.proof.errors import NotRunnable
from fxdsl.proof.inputs import Sample
from fxdsl.targets.base import Binary, Runner, Target


@dataclass(frozen=True)
class Backend:
    target: Target
    passes: Sequence[Pass]
    """Those of the pipeline that follow the choice of alternatives."""
    alternatives: RuleSet
    """Every rule that a choice may name: the user's, the target's and the repairs."""

    @property
    def name(self) -> str:
        return self.target.name

    def lower(self, module: ModuleOp, choices: Choices) -> ModuleOp:
        """A copy of `module` in the target's dialect."""
        lowered = module.clone()
        choosing = partial(apply_choices, alternatives=self.alternatives, choices=choices)
        passes = _enabled(self.passes)
        run_passes(lowered, [Pass("apply-choices", choosing), *passes] if choices else passes)
        verify(lowered)
        return lowered

    def run(self, module: ModuleOp, choices: Choices, calls: Sequence[Sample]) -> list[Results]:
        """Compiles a module, and runs its first method on the vendor's tool."""
        lowered = self.lower(module, choices)
        runner = load(self.target.emit(lowered))
        return run_method(runner, function_named(module), lowered, calls)

    def extensions(self) -> list[str]:
        """The names of the rules and passes here that are not fxdsl's own."""
        own = {step.name for step, _ in walk(self.target.lowering_passes())}
        rules = (*self.target.rules.rules, *self.alternatives.rules)
        names = [rule.name for rule in rules if not rule.is_built_in]
        return [*names, *(step.name for step, _ in walk(self.passes) if step.name not in own)]

    def without_each_extension(self) -> Iterator[tuple[str, AbstractContextManager[None]]]:
        return ((name, disabling([name])) for name in self.extensions())


def _enabled(passes: Sequence[Pass]) -> Sequence[Pass]:
    if not (names := disabled_names.get()):
        return passes
    kept = (step for step in passes if step.name not in names)
    return [step.with_steps(_enabled(step.steps)) if step.is_sequence else step for step in kept]


def load(binary: Binary) -> Runner:
    try:
        return binary.load()
    except NotImplementedError:
        raise NotRunnable("the target has no tool that runs its binaries") from None


def run_method(
    runner: Runner, source: Function, lowered: ModuleOp, calls: Sequence[Sample]
) -> list[Results]:
    """Runs the lowered form of `source`, on arrays of the types that `source` has."""
    carried = function_named(lowered, source.name)
    takes, gives = ([value.type for value in side] for side in (source.inputs, source.outputs))
    raw = runner.run_all([stored_inputs(call, takes, carried) for call in calls], source.name)
    outputs = [model_outputs(arrays, gives, carried) for arrays in raw]
    states = [*[{}] * (len(calls) - 1), _state(runner, source)]
    return [named_results(source, *pair) for pair in zip(outputs, states)]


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
