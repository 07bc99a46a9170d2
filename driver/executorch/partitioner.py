"""fxdsl as a backend of ExecuTorch's `to_edge_transform_and_lower`."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from executorch.exir.backend import partitioner as executorch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import function_named, verify
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.driver.executorch.partitions import Plan, written_buffers
from fxdsl.driver.pipeline import passes_for
from fxdsl.driver.registry import find_target
from fxdsl.driver.report import Report
from fxdsl.frontend.importer import import_program
from fxdsl.frontend.sizes import user_inputs
from fxdsl.frontend.steps import nodes_in
from fxdsl.frontend.table import entry_for
from fxdsl.lowering.passes import run_passes
from fxdsl.lowering.signatures import retype_input
from fxdsl.targets.base import Target
from fxdsl.targets.pte import Delegate


class Partitioner(executorch.Partitioner):
    """Gives `target` all that it can run, in as few delegates as possible."""

    def __init__(self, target: str | Target) -> None:
        super().__init__()
        self.target = find_target(target)
        self.target.require_backend()
        self._reports: list[dict[str, Any]] = []
        self._state: set[str] = set()  # a buffer that one method writes is no constant in another
        self._kept: weakref.WeakKeyDictionary[ExportedProgram, list[OpOverload]]
        self._kept = weakref.WeakKeyDictionary()

    def report(self) -> Report:
        """How many delegates it has made, and which ops it left to the CPU and why."""
        return Report(
            target=self.target.name,
            partitions=sum(report["partitions"] for report in self._reports),
            cpu=[op for report in self._reports for op in report["cpu"]],
        )

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[OpOverload], None]:
        """The composites that will be delegated wherever they stand: the CPU has no such kernels.

        Naming single nodes instead would make ExecuTorch trace the whole program once more.
        """
        self._state |= written_buffers(ep)
        if ep not in self._kept:
            kept = {node.target: None for node in ep.graph.nodes if _is_composite(node.target)}
            for step in self._plan(ep).steps if kept else ():
                kept.pop(getattr(step, "target", None), None)
            self._kept[ep] = list(kept)
        return self._kept[ep], None

    def partition(self, exported_program: ExportedProgram) -> executorch.PartitionResult:
        plan, tags = self._plan(exported_program), {}
        for index, part in enumerate(plan.parts):
            tag = f"fxdsl_{len(self._reports)}_{index}"
            for node in part.nodes:
                node.meta["delegation_tag"] = tag
                for weight in plan.weights.keys() & node.all_input_nodes:
                    weight.meta.setdefault("delegation_tag", tag)
            specs = _Specs(self.target)
            tags[tag] = executorch.DelegationSpec(specs.backend, specs)
        self._reports.append({"partitions": len(plan.parts), "cpu": plan.left_behind()})
        # ExecuTorch removes delegated constants from this dict, which is still the caller's own.
        exported_program._constants = dict(exported_program.constants)
        return executorch.PartitionResult(exported_program, tags)

    def _plan(self, program: ExportedProgram) -> Plan:
        converts = self.target.narrows_delegate_integers
        weights = _real_weights(program)
        return Plan(program, self.target, self._probe, converts, self._state, weights)

    def _probe(self, plan: Plan, part: object, module: ModuleOp) -> None:
        _lower(module, self.target)


def _is_composite(op: object) -> bool:
    if not isinstance(op, OpOverload) or torch.Tag.core in op.tags or entry_for(op) is None:
        return False
    results = op._schema.returns
    return op.namespace == "aten" and len(results) == 1 and results[0].alias_info is None


def _real_weights(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """ExecuTorch shows a partitioner fake weights, but scales and small constants decide things."""
    real = {}
    fakes = [weight for weight in program.state_dict.values() if isinstance(weight, FakeTensor)]
    for converter in {fake.fake_mode.fake_tensor_converter for fake in fakes}:
        for source, key in converter.meta_converter.describer.lookup_tensor.items():
            real[id(converter.tensor_memo.get(key))] = source
    return {name: real.get(id(weight), weight) for name, weight in program.state_dict.items()}


def _lower(module: ModuleOp, target: Target) -> None:
    """The graph around a delegate is fixed, so a float input or output must stay one."""
    run_passes(module, [step for step in passes_for(target) if step.name != "quantize-signatures"])
    verify(module)


def _compile(method: str, program: ExportedProgram, target: Target) -> Delegate:
    module = import_program({method: program})
    function = function_named(module)
    # A delegate sees only memory, in which a channels-last tensor is a transposed one.
    for argument, example in zip(function.inputs, user_inputs(program).values()):
        if not example.is_contiguous():
            order = example.dim_order()
            stored = argument.type.with_shape(argument.shape[axis] for axis in order)
            retype_input(function, argument, stored, partial(nn.transpose, perm=inverse(order)))
    examples = [node.meta["val"] for node in nodes_in(program.graph.output_node().args)]
    with Builder(function.terminator):
        function.set_outputs(
            [
                value if example.is_contiguous() else nn.transpose(value, perm=example.dim_order())
                for value, example in zip(function.outputs, examples)
            ]
        )
    _lower(module, target)
    return target.emit(module).delegate


class FxdslBackend(BackendDetails):
    """What ExecuTorch calls to compile each part that a `Partitioner` has marked."""

    @staticmethod
    def preprocess(
        edge_program: ExportedProgram, compile_specs: list[CompileSpec], method: str = "forward"
    ) -> PreprocessResult:
        assert isinstance(compile_specs, _Specs)
        delegate = _compile(method, edge_program, compile_specs.target)
        compile_specs.settle(delegate)
        return PreprocessResult(bytes(delegate.blob))

    @classmethod
    def preprocess_multimethod(
        cls,
        edge_programs: dict[str, list[ExportedProgram]],
        compile_specs: dict[str, list[list[CompileSpec]]],
    ) -> dict[str, list[PreprocessResult]]:
        """QNN's runtime finds a graph by the name of the method that calls it."""
        return {
            method: [cls.preprocess(*part, method) for part in zip(parts, compile_specs[method])]
            for method, parts in edge_programs.items()
        }


class _BackendId(str):
    """The runtime's name for a backend, such as `QnnBackend`.

    ExecuTorch also finds the class that compiles a part by this name, and its own backends have
    taken those. So until the part is compiled, the name is found as that of `FxdslBackend`.
    """

    is_compiled = False

    def __eq__(self, other: object) -> bool:
        if self.is_compiled or isinstance(other, _BackendId):
            return super().__eq__(other)
        return other == FxdslBackend.__name__

    def __hash__(self) -> int:
        return super().__hash__() if self.is_compiled else hash(FxdslBackend.__name__)


class _Specs(list[CompileSpec]):
    """A part's compile specs. They carry the target there, and the runtime's options back."""

    def __init__(self, target: Target) -> None:
        self.target, self.backend = target, _BackendId(target.backend)

    def settle(self, delegate: Delegate) -> None:
        self[:] = [CompileSpec(key, value) for key, value in delegate.specs.items()]
        self.backend.is_compiled = True

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return list, (list(self),)
