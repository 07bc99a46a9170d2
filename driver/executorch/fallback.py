"""Compiling a model that its target cannot run whole: the rest goes to ExecuTorch's CPU kernels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp, StringAttr

from fxdsl.dialects.errors import CompileError, Unsupported
from fxdsl.dialects.function import function_named, functions, methods
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.symbols import require_static
from fxdsl.dialects.types import Array, TensorType
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.calling_convention import Convention
from fxdsl.driver.executorch.partitions import Part, Plan, written_buffers
from fxdsl.driver.samples import calibration_samples
from fxdsl.frontend.importer import ProgramImporter, specializations
from fxdsl.frontend.mutation import functionalized
from fxdsl.frontend.tensors import to_numpy, to_torch
from fxdsl.quantization.precision import matching_patterns
from fxdsl.targets.base import Binary, Runner, Target
from fxdsl.targets.pte.c_header import Signature

State = dict[str, torch.Tensor]


def compile_with_fallback(
    compile: Callable[..., Artifact],
    programs: Mapping[str, ExportedProgram],
    target: Target,
    sizes: Any,
    calibration: Any,
    precision: Mapping[str, str] | None,
) -> Artifact:
    """`compile` has the remaining options. A model that it can compile whole stays whole."""
    calibration = _repeatable(calibration)
    try:
        return compile(programs, sizes=sizes, calibration=calibration, precision=precision)
    except Unsupported:
        target.require_backend()
    from fxdsl.driver.executorch.host import Host  # ExecuTorch is slow to import

    sources = specializations(programs, sizes)
    imported = ProgramImporter(programs, sizes).module
    require_static(imported)
    conventions = {f.name: Convention.of(f, sources[f.name][0]) for f in methods(imported)}
    types = {name: convention.input_types for name, convention in conventions.items()}
    plain = {name: _plain(program) for name, (program, _) in sources.items()}
    if sizes:
        state = _initial_state(plain)
        plain = {n: _plain(Host(p, state).export(types[n])) for n, p in plain.items()}
    state = _initial_state(plain)
    samples = calibration and calibration_samples(calibration, conventions)

    def plan_for(name: str) -> Plan:
        seen: list[dict[Any, torch.Tensor]] = []

        def compile_part(plan: Plan, part: Part, module: ModuleOp) -> Artifact:
            function_named(module).op.sym_name = StringAttr(name)  # QNN finds a graph by it
            if not samples:
                return compile(module)
            if not seen or not seen[0].keys() >= set(part.inputs):
                host = Host(plan.program, _initial_state(plain))
                seen[:] = host.record(samples[name], [n for p in plan.parts for n in p.inputs])
            inputs = [[values[node] for node in part.inputs] for values in seen]
            overrides = matching_patterns(module, precision or {})
            return compile(module, calibration=inputs, precision=overrides)

        return Plan(plain[name], target, compile_part, converts=True, state=state)

    plans = {name: plan_for(name) for name in plain}
    binary = _Program(target, plans, types, state)
    if binary.has_stock_kernels:
        binary.serialize(".pte")  # to refuse now what ExecuTorch cannot run
    return PartialArtifact(target, _parts_module(plans), binary, conventions)


def _plain(program: ExportedProgram) -> ExportedProgram:
    """A copy without in-place ops, and without assertions of types, which would cut parts."""
    program = functionalized(program)
    assertion = torch.ops.aten._assert_tensor_metadata.default
    for node in program.graph.find_nodes(op="call_function", target=assertion):
        program.graph.erase_node(node)
    return program


def _repeatable(calibration: Any) -> Any:
    if isinstance(calibration, Mapping):
        return {name: _repeatable(samples) for name, samples in calibration.items()}
    return list(calibration) if isinstance(calibration, Iterator) else calibration


def _initial_state(programs: Mapping[str, ExportedProgram]) -> State:
    return {
        name: {**program.constants, **program.state_dict}[name]
        .detach()
        .clone(memory_format=torch.contiguous_format)
        for program in programs.values()
        for name in written_buffers(program)
    }


def _parts_module(plans: Mapping[str, Plan]) -> ModuleOp:
    """The lowered IR of all parts, with a function such as `forward.0` for each."""
    module = ModuleOp([])
    for name, plan in plans.items():
        for index, part in enumerate(plan.parts):
            for function in functions(part.compiled.module.clone()):
                if not function.is_private:
                    function.op.sym_name = StringAttr(f"{name}.{index}")
                function.op.detach()
                module.body.block.add_op(function.op)
    return module


@dataclass
class _Program(Binary):
    target: Target
    plans: Mapping[str, Plan]
    types: Mapping[str, Sequence[TensorType]]
    state: State

    @cached_property
    def data(self) -> bytes:
        from fxdsl.driver.executorch.host import write_program

        return write_program(self.plans, self.types, self.state)

    @property
    def has_stock_kernels(self) -> bool:
        """Whether no op on the CPU needs a kernel that the user links in."""
        steps = (step for plan in self.plans.values() for step in plan.steps)
        ops = (getattr(step, "target", None) for step in steps)
        return all(op.namespace == "aten" for op in ops if isinstance(op, OpOverload))

    def serialize(self, suffix: str) -> bytes:
        if suffix != ".pte":
            raise CompileError("a model with ops on the CPU can only be saved as a .pte file")
        return self.data

    def load(self) -> Runner:
        runner = self.target.load_program(self.data) if self.has_stock_kernels else None
        return runner or _EagerHost(self)

    def figures(self) -> Mapping[str, Any]:
        parts = [part for plan in self.plans.values() for part in plan.parts]
        return {
            "partitions": len(parts),
            "delegates": [dict(part.compiled.binary.figures()) for part in parts],
            "cpu": [op for plan in self.plans.values() for op in plan.left_behind()],
        }


class _EagerHost(Runner):
    """Where the stock runtime lacks the backend or a kernel, PyTorch runs the CPU's ops."""

    def __init__(self, program: _Program) -> None:
        from fxdsl.driver.executorch.host import Host

        state = {name: buffer.clone() for name, buffer in program.state.items()}
        self.types = program.types
        self.hosts = {
            n: Host(p.program, state, p.steps, _run_part) for n, p in program.plans.items()
        }

    def input_types(self, method: str | None = None) -> Sequence[TensorType]:
        return self.types[method or next(iter(self.types))]

    def run(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        with torch.no_grad():
            outputs = self.hosts[method or next(iter(self.hosts))](*map(to_torch, inputs))
        return [to_numpy(torch.as_tensor(output)) for output in outputs]


def _run_part(part: Part, operands: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [to_torch(array) for array in part.compiled.run_arrays([*map(to_numpy, operands)])]


class PartialArtifact(Artifact):
    """An artifact with ops on the CPU. Its `module` holds only the target's parts."""

    def signature(self, method: str) -> Signature:
        return self.conventions[method].input_types, self.conventions[method].output_types

    def run_on(self, runner: Runner, inputs: Sequence[Array], method: str) -> list[Array]:
        check_inputs(inputs, self.conventions[method].input_types)
        return runner.run(inputs, method)
