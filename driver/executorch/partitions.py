"""Dividing a functional FX graph between a target and the CPU.

Nothing here knows which ops a target has. Each part goes through the compiler, and the nodes
behind its refusals move to the CPU, until every part compiles.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import (
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import is_noop
from fxdsl.dialects.errors import CompileError, Unsupported
from fxdsl.dialects.function import Function, function_named
from fxdsl.dialects.types import FLOATS, I8, TensorType
from fxdsl.driver.pipeline import passes_for
from fxdsl.frontend.importer import ProgramImporter
from fxdsl.frontend.locations import location_of_node, node_at
from fxdsl.frontend.sizes import Sizes
from fxdsl.lowering.passes import run_passes
from fxdsl.targets.base import Target

_TOO_WIDE = (torch.float64, torch.complex64, torch.complex128)


@dataclass(eq=False)
class Part:
    """The nodes of one call of the target. Weights are not among its inputs."""

    nodes: tuple[Node, ...]
    inputs: list[Node]
    outputs: list[Node]
    compiled: Any = None


def computing_nodes(program: ExportedProgram) -> list[Node]:
    return [node for node in program.graph.nodes if node.op not in ("placeholder", "output")]


def written_buffers(program: ExportedProgram) -> set[str]:
    specs = program.graph_signature.output_specs
    return {spec.target for spec in specs if spec.kind == OutputKind.BUFFER_MUTATION}  # pyright: ignore


class Plan:
    """The fewest parts that hold all that the target can run, and why the rest is on the CPU.

    `compile_part` gets a part's `nn` IR, and returns its `compiled` or raises `Unsupported`.
    `converts` says whether the CPU will convert a tensor that the target takes in another dtype.
    """

    def __init__(
        self,
        program: ExportedProgram,
        target: Target,
        compile_part: Callable[["Plan", Part, ModuleOp], Any],
        converts: bool,
        state: Collection[str] = (),
    ) -> None:
        self.program, self.target, self.converts = program, target, converts
        self.state_dict = dict(program.state_dict)
        placeholders = program.graph.find_nodes(op="placeholder")
        state = {*state, *written_buffers(program)}
        self.weights: dict[Node, InputSpec] = {
            node: spec
            for node, spec in zip(placeholders, program.graph_signature.input_specs)
            if spec.kind != InputKind.USER_INPUT and spec.target not in state
        }
        self.nodes = computing_nodes(program)
        self.reasons: dict[Node, str] = {}
        self._lowered_type = cache(self._lowered_type)
        compiled: dict[tuple[Node, ...], Any] = {}
        while True:
            count = len(self.reasons)
            self._divide()
            if len(self.reasons) > count:
                continue
            for part in self.parts:
                key = (*part.nodes, *part.outputs)
                if key not in compiled:
                    compiled[key] = self._compile(part, compile_part)
                part.compiled = compiled[key]
            if len(self.reasons) == count:
                return

    def left_behind(self) -> list[dict[str, str]]:
        """The ops on the CPU, for a report."""
        return [
            {
                "op": str(getattr(node.target, "__name__", node.target)),
                "source": str(location_of_node(node)),
                "reason": self.reasons.get(node, "it computes a constant for an op on the CPU"),
            }
            for node in self.steps
            if isinstance(node, Node) and node.op == "call_function" and node is _producer(node)
        ]

    def _leave(self, node: Node, reason: str) -> None:
        self.reasons.setdefault(_producer(node), reason)

    def _divide(self) -> None:
        """Sets `parts`, and `steps`: those and the CPU's nodes in an order that they can run in."""
        by_stage: dict[int, list[Node]] = defaultdict(list)
        stages = self._stages()
        for node in self.nodes:
            by_stage[stages[node]].append(node)
        self.steps: list[Node | Part] = []
        for stage, nodes in sorted(by_stage.items()):
            self.steps += [self._part(nodes)] if stage % 2 else nodes
        self.parts = [step for step in self.steps if isinstance(step, Part)]

    def _stages(self) -> dict[Node, int]:
        """Even stages are the CPU's, and odd ones the target's.

        Each node takes the earliest stage that it can, which gives the fewest. Constants and
        dequantizations then join their first user, into which they fold.
        """
        stages: dict[Node, int] = {}
        constants = set(self.weights)
        for node in self.nodes:
            sources = node.all_input_nodes
            if _producer(node) not in self.reasons and constants.issuperset(sources):
                constants.add(node)
                continue
            if reason := self._evident_reason(node):
                self._leave(node, reason)
            earliest = max((stages.get(source, 0) for source in sources), default=0)
            stages[node] = earliest + (earliest + (_producer(node) not in self.reasons)) % 2
        last = max((stage for stage in stages.values() if stage % 2), default=0)
        for node in reversed(self.nodes):
            first_use = min((stages.get(user, last) for user in node.users), default=last)
            follows = _is_dequantize(node) and node not in self.reasons and first_use % 2
            if node in constants or (follows and first_use > stages[node]):
                stages[node] = first_use
        return {node: stages[_producer(node)] for node in self.nodes}

    def _evident_reason(self, node: Node) -> str | None:
        """What compiling would find only one node at a time."""
        for value in (node, *node.all_input_nodes):
            if isinstance(example := value.meta.get("val"), torch.Tensor):
                if example.dtype in _TOO_WIDE:
                    return f"the target has no {example.dtype}"
                if has_free_symbols(example):
                    return "a shape is dynamic, but the target is static"
                if example.dtype == torch.int64 and _producer(value) in self.reasons:
                    return "it reads an int64 from the CPU, which may not fit the target's int32"
        return None

    def _part(self, nodes: list[Node]) -> Part:
        inside, inputs, outputs = set(nodes), {}, []
        for node in nodes:
            crossing = [
                n for n in node.all_input_nodes if n not in inside and n not in self.weights
            ]
            inputs.update(dict.fromkeys(crossing))
            if not inside.issuperset(node.users):
                outputs.append(node)
                crossing.append(node)
            for value in crossing:
                if not self._can_cross(value.meta.get("val")):
                    self._leave(node, f"the target cannot take or give '{value.name}' in its type")
        return Part(tuple(nodes), list(inputs), outputs)

    def _can_cross(self, example: Any) -> bool:
        if not isinstance(example, torch.Tensor) or not example.numel():
            return False
        try:
            type_ = Sizes().type_of(example)
            if type_.dtype in FLOATS and not self.target.integers.has_float:
                type_ = TensorType(type_.shape, I8)  # it is quantized, or its ops are refused
            return self._lowered_type(type_).storage == type_.storage or self.converts
        except CompileError:
            return False

    def _lowered_type(self, type_: TensorType) -> TensorType:
        function = Function.create("forward", [type_])
        function.set_outputs(function.inputs)
        run_passes(module := ModuleOp([function.op]), passes_for(self.target))
        return function_named(module).inputs[0].type

    def _compile(self, part: Part, compile_part: Callable[["Plan", Part, ModuleOp], Any]) -> Any:
        program, originals = self._extract(part)
        importer = ProgramImporter(program)
        refused = {node: refusal.reason for node, refusal in importer.refusals.items()}
        if not refused and not _has_work(function_named(importer.module), bool(self.reasons)):
            for node in part.nodes:
                self._leave(node, "on its own, it gives the target nothing to compute")
            return None
        try:
            if not refused:
                return compile_part(self, part, importer.module)
        except Unsupported as error:
            refused = {node_at(r.location): r.reason for r in error.refusals}
            if originals.keys().isdisjoint(refused):
                raise
        for node, reason in refused.items():
            if node is not None and node in originals:
                self._leave(originals[node], reason)
        return None

    def _extract(self, part: Part) -> tuple[ExportedProgram, dict[Node, Node]]:
        """A part as a program, and the part's node for each of that program's."""
        graph, copies, originals, specs = Graph(), {}, {}, []
        weights = {
            n: None for node in part.nodes for n in node.all_input_nodes if n in self.weights
        }
        for node in (*weights, *part.inputs):
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = dict(node.meta)
            argument = TensorArgument(copies[node].name)
            specs.append(self.weights.get(node) or InputSpec(InputKind.USER_INPUT, argument, None))
        for node in part.nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            originals |= dict.fromkeys([copies[node], *_nodes_within(node)], node)
        graph.output(outputs := tuple(copies[node] for node in part.outputs))
        results = [
            OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(n.name), None) for n in outputs
        ]
        program = ExportedProgram(
            root=self.program.graph_module,
            graph=graph,
            graph_signature=ExportGraphSignature(specs, results),
            state_dict=self.state_dict,
            range_constraints={},
            module_call_graph=[],
            constants=self.program.constants,
            verifiers=self.program.verifiers,
        )
        return program, originals


def _producer(node: Node) -> Node:
    """The op behind a node, which for one of several results is not the node itself."""
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _is_dequantize(node: Node) -> bool:
    return "dequantize_" in getattr(node.target, "__name__", "")


def _nodes_within(node: Node) -> Iterator[Node]:
    """The nodes of the branches or loop bodies that `node` calls."""
    for source in node.all_input_nodes:
        if source.op == "get_attr":
            body = operator.attrgetter(str(source.target))(node.graph.owning_module)
            for inner in body.graph.nodes if isinstance(body, GraphModule) else ():
                yield from (inner, *_nodes_within(inner))


def _has_work(function: Function, beside_cpu: bool) -> bool:
    """Whether an op computes on an input. Beside ops on the CPU, views are not worth a call."""
    varying = set(function.inputs)
    for op in function.ops:
        if not varying.isdisjoint(op.inputs):
            idle = op.kind is nn.reshape or (beside_cpu and op.kind.is_view)
            if not idle and not is_noop(op.kind, op.inputs, [v.type for v in op.outputs], op.attrs):
                return True
            varying.update(op.outputs)
    return False
