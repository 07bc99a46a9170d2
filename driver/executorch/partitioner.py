"""fxdsl as a backend of ExecuTorch's `to_edge_transform_and_lower`."""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import torch
from executorch.exir.backend import partitioner as executorch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import function_named
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.shapes import inverse
from fxdsl.dialects.types import Array, Shape
from fxdsl.driver.artifact import Artifact
from fxdsl.driver.compilation import Compilation
from fxdsl.driver.executorch import internals
from fxdsl.driver.executorch.compile_specs import target_of
from fxdsl.driver.executorch.host import Buffer, Recording
from fxdsl.driver.executorch.partitions import Part, Plan, computing_nodes, written_buffers
from fxdsl.driver.executorch.reports import merged_proof
from fxdsl.driver.pipeline import passes_for
from fxdsl.driver.report import Report
from fxdsl.driver.request import Source, as_list, as_mapping, checked_snr
from fxdsl.frontend.eager import example_arrays
from fxdsl.frontend.importer import import_program
from fxdsl.frontend.sizes import user_inputs
from fxdsl.frontend.steps import nodes_in
from fxdsl.frontend.table import entry_for
from fxdsl.frontend.tensors import TORCH_DTYPES, to_numpy
from fxdsl.frontend.torch_internals import OpOverload, pytree, schema_of
from fxdsl.lowering.disabling import disabling
from fxdsl.lowering.passes import run_passes
from fxdsl.lowering.signatures import retype_input
from fxdsl.proof.errors import VendorError
from fxdsl.proof.inputs import Sample
from fxdsl.targets.base import Target
from fxdsl.targets.dim_orders import DimOrders, request_dim_orders
from fxdsl.targets.pte import Delegate

_RETYPING = "quantize-signatures"
"""The graph around a delegate is fixed, so a part is compiled without this pass."""
_POSITION = "fxdsl_position"
"""The key under which a node's place in its part goes along into the program of that part."""


class Partitioner(executorch.Partitioner):
    """Gives `target` all that it can run, in as few delegates as possible, and proves each.

    Args:
        target: A target or its name, or the compile specs of ExecuTorch's Arm or Qualcomm backend.
        options: The target's own options. They take precedence over the compile specs.
        check: As in `fxdsl.compile`.
        samples: The model's input tuples to prove the delegates on, in place of export's examples.
            Each serves the methods whose inputs it fits.
        min_snr: The SQNR in dB that each output of each delegate must reach.
        disable: The names of rules and workarounds to switch off.
    """

    def __init__(
        self,
        target: Any,
        *,
        options: Mapping[str, Any] | None = None,
        check: bool | Literal["always"] = True,
        samples: Iterable[Any] | None = None,
        min_snr: float | None = None,
        disable: Iterable[str] | None = (),
    ) -> None:
        super().__init__()
        self.target: Target = target_of(target).with_options(as_mapping("options", options))
        self.target.require_backend()
        if getattr(self.target.options, "io", "model") != "model":
            raise CompileError("a partitioner cannot change the model's types: 'io' needs compile")
        self._disabled = [*as_list(disable), _RETYPING]
        self._part_target = self.target.in_one_delegate()
        self._check: bool | Literal["always"] = check
        self._min_snr = checked_snr(min_snr)
        self._samples = [] if samples is None else [*map(_flat_copy, samples)]
        self._examples: list[Sample] = []
        self._compiled: dict[str, Artifact] = {}
        self._cpu: list[dict[str, str]] = []
        self._state: set[str] = set()  # a buffer that one method writes is no constant in another
        self._kept: weakref.WeakKeyDictionary[ExportedProgram, list[OpOverload]]
        self._kept = weakref.WeakKeyDictionary()

    def report(self) -> Report:
        """The delegates that it has made, their proof, and the ops on the CPU with the reasons."""
        return Report(
            target=self.target.name,
            options=asdict(self.target.options),
            partitions=len(self._compiled),
            delegates=[dict(part.binary.figures()) for part in self._compiled.values()],
            cpu=list(self._cpu),
            proof=merged_proof(self._compiled),
        )

    def ops_to_not_decompose(self, ep: ExportedProgram) -> tuple[list[OpOverload], None]:
        """The composites that will be delegated wherever they stand: the CPU has no such kernels.

        Naming single nodes instead would make ExecuTorch trace the whole program once more.
        """
        self._state |= written_buffers(ep)
        if ep not in self._kept:
            if ep.dialect != "EDGE":  # `partition` gets a program without its examples
                self._examples.append(example_arrays(ep))
            kept = {node.target: None for node in ep.graph.nodes if _is_composite(node.target)}
            for step in self._plan(ep, self._try_part).steps if kept else ():
                kept.pop(getattr(step, "target", None), None)
            self._kept[ep] = list(kept)
        return self._kept[ep], None

    def partition(self, exported_program: ExportedProgram) -> executorch.PartitionResult:
        program, tags = exported_program, {}
        internals.restore_weights(program)
        internals.own_constants(program)
        recording = self._recording(program)

        def compile_part(plan: Plan, part: Part, module: ModuleOp) -> Artifact:
            calls = recording.inputs_of(part, plan)
            return self._proven(module, part.inputs, part.outputs, calls)

        plan = self._plan(program, compile_part)
        for part in plan.parts:
            tag = f"fxdsl_{len(self._compiled)}"
            self._compiled[tag] = part.compiled
            for position, node in enumerate(part.nodes):
                node.meta |= {"delegation_tag": tag, _POSITION: position}
                for weight in plan.weights.keys() & node.all_input_nodes:
                    weight.meta.setdefault("delegation_tag", tag)
            finish = partial(self._finish, tag, _Ports.of(part), recording.inputs_of(part, plan))
            specs = internals.PendingSpecs(self.target.backend, FxdslBackend, finish)
            tags[tag] = executorch.DelegationSpec(specs.backend, specs)
        self._cpu += plan.left_behind()
        written = written_buffers(program)
        for node, spec in zip(program.graph.nodes, program.graph_signature.input_specs):
            if spec.target in written:
                internals.keep_initial_value(node)
        return executorch.PartitionResult(program, tags)

    def _plan(self, program: ExportedProgram, compile_part: Any) -> Plan:
        converts = self.target.narrows_delegate_integers
        return Plan(program, self.target, compile_part, converts, self._state)

    def _try_part(self, plan: Plan, part: Part, module: ModuleOp) -> None:
        """Finds what the rules or the vendor's validator refuse. Other faults may be repaired."""
        with disabling(self._disabled), suppress(VendorError):
            run_passes(module, passes_for(self._part_target))
            self._part_target.emit(module)

    def _recording(self, program: ExportedProgram) -> Recording:
        """Methods reach `partition` in the order in which they reached `ops_to_not_decompose`."""
        calls = [sample for sample in self._samples if _fits(sample, program)]
        if self._samples and not calls:
            raise CompileError("none of the samples has the types and shapes of the model's inputs")
        while self._examples and not _fits(self._examples[0], program):
            del self._examples[0]
        example, self._examples[:1] = self._examples[:1], []
        data = {**program.constants, **program.state_dict}
        state = {name: Buffer.of(i, data[name]) for i, name in enumerate(written_buffers(program))}
        return Recording(program, state, calls or example, is_required=bool(calls))

    def _proven(
        self,
        module: ModuleOp,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        calls: Sequence[Sample],
    ) -> Artifact:
        function = function_named(module)
        taken, made = ([_dim_order(node) for node in side] for side in (inputs, outputs))
        if any(taken) and not self.target.narrows_delegate_integers:
            # The runtime passes each input with the model's sizes, and QNN insists on those.
            calls = [[*map(_in_memory_order, call, taken)] for call in calls]
            for argument, order in zip(function.inputs, taken):
                if order:
                    retype_input(function, argument, argument.type, partial(_from_memory, order))
            taken = [()] * len(taken)
        request_dim_orders(function, DimOrders(taken, made))
        given = {function.name: calls} if self._samples and calls else {}
        example = {function.name: calls[0]} if calls and not given else None
        return Compilation(
            Source.of_module(module, example),
            self._part_target,
            disable=self._disabled,
            min_snr=self._min_snr,
            check=self._check,
            samples=given,
        ).run()

    def _finish(
        self,
        tag: str,
        ports: "_Ports",
        calls: Sequence[Sample],
        program: ExportedProgram,
        method: str,
    ) -> Delegate:
        """Only now does ExecuTorch tell the method's name, and the order of the part's tensors."""
        names = user_inputs(program)
        inputs = [node for node in program.graph.nodes if node.name in names]
        outputs = list(nodes_in(program.graph.output_node().args))
        order = ports.order_in(program, inputs)
        places = [node.meta.get(_POSITION) for node in outputs]
        if (method, order, places) != ("forward", list(range(ports.input_count)), ports.outputs):
            reordered = [] if None in order else [[c[i] for i in order] for c in calls]
            module = import_program({method: program})
            self._compiled[tag] = self._proven(module, inputs, outputs, reordered)
        return self._compiled[tag].binary.delegate


class _Ports(NamedTuple):
    """A part's inputs and outputs by the places of its nodes, which outlast ExecuTorch's copies."""

    input_count: int
    operands: list[list[int | None]]
    """For each operand of each node, the input that it is."""
    outputs: list[int]

    @classmethod
    def of(cls, part: Part) -> Self:
        inputs, nodes = ({n: i for i, n in enumerate(side)} for side in (part.inputs, part.nodes))
        operands = [[*map(inputs.get, node.all_input_nodes)] for node in part.nodes]
        return cls(len(inputs), operands, [nodes[node] for node in part.outputs])

    def order_in(self, program: ExportedProgram, inputs: Sequence[Node]) -> list[Any]:
        """Which of the part's inputs each of `inputs` is, or None."""
        found: dict[Node, int | None] = {}
        for node in computing_nodes(program):
            if (position := node.meta.get(_POSITION)) is not None:
                found.update(zip(node.all_input_nodes, self.operands[position]))
        return [*map(found.get, inputs)]


class FxdslBackend(BackendDetails):
    """What ExecuTorch calls for the delegate of each part that a `Partitioner` has marked."""

    @staticmethod
    def preprocess(
        edge_program: ExportedProgram, compile_specs: list[CompileSpec], method: str = "forward"
    ) -> PreprocessResult:
        assert isinstance(compile_specs, internals.PendingSpecs)
        return PreprocessResult(bytes(compile_specs.settle(edge_program, method).blob))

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


def _is_composite(op: object) -> bool:
    if not isinstance(op, OpOverload) or torch.Tag.core in op.tags or entry_for(op) is None:
        return False
    results = schema_of(op).returns
    return op.namespace == "aten" and len(results) == 1 and results[0].alias_info is None


def _dim_order(node: Node) -> Shape:
    example = node.meta["val"]
    return () if example.is_contiguous() else tuple(example.dim_order())


def _in_memory_order(array: Array, order: Shape) -> Array:
    return array.transpose(order).reshape(array.shape) if order else array


def _from_memory(order: Shape, value: Value) -> Value:
    stored = nn.reshape(value, shape=tuple(value.shape[axis] for axis in order))
    return nn.transpose(stored, perm=inverse(order))


def _flat_copy(sample: Any) -> Sample:
    """An iterator may reuse its buffers."""
    leaves = pytree.tree_leaves(sample)
    return [to_numpy(torch.as_tensor(x)).copy() for x in leaves if hasattr(x, "shape")]


def _fits(sample: Sample, program: ExportedProgram) -> bool:
    """A dynamic size takes any number."""
    examples = [x for x in user_inputs(program).values() if isinstance(x, torch.Tensor)]
    return len(sample) == len(examples) and all(
        (TORCH_DTYPES[array.dtype], array.ndim) == (example.dtype, example.dim())
        and all(isinstance(n, torch.SymInt) or n == m for n, m in zip(example.shape, array.shape))
        for array, example in zip(sample, examples)
    )
