"""In-place ops. A write that no view can see is just the functional op, with a new name."""

import copy
import operator
import warnings
from collections import defaultdict
from functools import cache
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.frontend.expansion import is_composite
from fxdsl.frontend.steps import FlatGraph, Step, nodes_in
from fxdsl.frontend.table import entry_for
from fxdsl.frontend.torch_internals import (
    OpOverload,
    is_vmap_marker,
    schema_of,
    tracing_lock,
    with_graph,
)

_CONVERSIONS = ("aten::to", "aten::type_as")


class Writes:
    """What the in-place ops of a graph change.

    `are_plain` is false if a write may be seen through another view of the same memory. PyTorch
    must then functionalize the graph. That second trace also resolves a `vmap`.
    """

    def __init__(self, graph: FlatGraph) -> None:
        self.original: dict[Node, Node] = {}
        """For each node that is an earlier tensor under a new name, the node that first made it."""
        self.written: set[Node] = set()
        self.are_plain = all(_writes_only_its_own(body) for body in graph.bodies())
        self.are_plain &= not any(is_vmap_marker(step.op) for step in graph.steps)
        if any(step.is_mutable for step in graph.steps):
            self.are_plain &= self._follow(graph)

    def _follow(self, graph: FlatGraph) -> bool:
        for step in graph.steps:
            if step.is_mutable and not _is_plain_write(step):
                return False
            if step.is_mutable or _gives_back_its_operand(step.node):
                self.original[step.node] = self._first(step.args[0])
        last_read = {self._first(n): i for i, step in enumerate(graph.steps) for n in step.inputs}
        for node in (*graph.placeholders, *nodes_in(graph.outputs)):
            last_read[self._first(node)] = len(graph.steps)
        # For each node, all nodes so far that may share its memory.
        sharing: dict[Node, set[Node]] = defaultdict(set)
        for index, step in enumerate(graph.steps):
            if step.is_mutable:
                self.written.add(written := self._first(step.node))
                others = sharing[written] - {written}
                if any(last_read.get(other, 0) > index for other in others):
                    return False
                sharing[written] -= others
            elif step.node not in self.original and _may_alias(step):
                group = {step.node}
                for node in map(self._first, step.inputs):
                    # Growing the larger set keeps a long chain of views linear.
                    smaller, group = sorted((group, sharing[node] or {node}), key=len)
                    group |= smaller
                    sharing.update(dict.fromkeys([*smaller, node, step.node], group))
        return True

    def _first(self, node: Node) -> Node:
        return self.original.get(node, node)


def _is_plain_write(step: Step) -> bool:
    reshapes = (
        torch.Tag.inplace_view in step.op.tags and step.op is not torch.ops.aten.detach_.default
    )
    return not reshapes and functional_form(step.op) is not None and isinstance(step.args[0], Node)


def _writes_only_its_own(body: FlatGraph) -> bool:
    writes = Writes(body)
    return writes.are_plain and writes.written.isdisjoint(body.placeholders)


def _may_alias(step: Step) -> bool:
    if not isinstance(step.op, OpOverload):
        return step.op is operator.getitem
    schema = schema_of(step.op)
    if schema.name in _CONVERSIONS and _changes_dtype(step.node):
        return False
    is_declared = any(result.alias_info is not None for result in schema.returns)
    return is_declared or "unsafe" in schema.name or _is_unknown_composite(step.op)


def _is_unknown_composite(op: Any) -> bool:
    """Such an op may give back a view, as `einsum` does, without its schema saying so."""
    return isinstance(op, OpOverload) and is_composite(op) and entry_for(op) is None


def functionalized(program: ExportedProgram) -> ExportedProgram:
    """A copy without in-place ops, which takes a second trace.

    PyTorch loses a write to a view that no schema declares, so those are made plain first.
    """
    module, defaults = copy.deepcopy(program.graph_module), torch.export.default_decompositions()
    for old, new in zip(program.graph.nodes, module.graph.nodes):
        new.name = old.name  # copying renames a node called `input`, which the signature knows
    decompositions = {}
    for body in (body for body in module.modules() if isinstance(body, GraphModule)):
        for node in body.graph.nodes:
            if _gives_back_its_operand(node):
                node.target, node.args, node.kwargs = (
                    torch.ops.aten.alias.default,
                    node.args[:1],
                    {},
                )
            elif _is_unknown_composite(node.target) and node.target in defaults:
                decompositions[node.target] = defaults[node.target]
        body.recompile()
    signature = copy.deepcopy(program.graph_signature)
    for spec in signature.input_specs:  # PyTorch can write back to buffers only
        if spec.kind == InputKind.CONSTANT_TENSOR:
            spec.kind, spec.persistent = InputKind.BUFFER, False
    try:
        with tracing_lock, warnings.catch_warnings(action="ignore", category=FutureWarning):
            return with_graph(program, module, signature).run_decompositions(decompositions)
    except Exception as error:  # tracing runs the user's own ops
        reason = first_line(error)
        raise CompileError(f"PyTorch cannot remove the model's in-place ops: {reason}") from error


def _changes_dtype(node: Any) -> bool:
    return node.meta["val"].dtype != node.args[0].meta["val"].dtype


def _gives_back_its_operand(node: Any) -> bool:
    if not isinstance(op := node.target, OpOverload) or schema_of(op).is_mutable:
        return False
    name = schema_of(op).name
    if name in _CONVERSIONS:
        given = dict(zip((a.name for a in schema_of(op).arguments), node.args)) | node.kwargs
        return not (given.get("copy") or given.get("memory_format") or _changes_dtype(node))
    if "dropout" in name and is_composite(op):
        return not (node.args[1] and node.args[2])
    return name in ("aten::alias", "aten::detach")


@cache
def functional_form(op: OpOverload) -> OpOverload | None:
    """`add` for `add_`: the op that gives what `op` writes into its first argument."""
    namespace, name = schema_of(op).name.split("::")
    written = [a.alias_info is not None and a.alias_info.is_write for a in schema_of(op).arguments]
    if not name.endswith("_") or any(written[1:]):
        return None
    name = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
    packet = getattr(getattr(torch.ops, namespace), name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return next((other for other in overloads if _takes(other) == _takes(op)), None)


def _takes(op: OpOverload) -> list[tuple[str, bool]]:
    return [(str(argument.type), argument.kwarg_only) for argument in schema_of(op).arguments]
