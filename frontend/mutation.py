"""In-place ops. A write that no view can see is just the functional op, with a new name."""

import copy
import operator
import warnings
from collections import defaultdict
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.frontend.expansion import is_composite
from fxdsl.frontend.steps import FlatGraph, Step, nodes_in
from fxdsl.frontend.table import entry_for

_HIDDEN_VIEWS = ("dropout", "type_as", "unsafe")
"""In the names of the ops that have an entry and give a view that their schema does not declare."""


class Writes:
    """What the in-place ops of a graph change.

    `are_plain` is false if a write may be seen through another view of the same memory. PyTorch
    must then functionalize the graph.
    """

    def __init__(self, graph: FlatGraph) -> None:
        self.original: dict[Node, Node] = {}
        """For each in-place op, the node that first made the tensor that it writes."""
        self.are_plain = all(_writes_only_its_own(body) for body in graph.bodies())
        if any(step.is_mutable for step in graph.steps):
            self.are_plain &= self._follow(graph)

    def _follow(self, graph: FlatGraph) -> bool:
        last_read = {node: i for i, step in enumerate(graph.steps) for node in step.inputs}
        last_read |= dict.fromkeys(
            [*graph.placeholders, *nodes_in(graph.outputs)], len(graph.steps)
        )
        # For each node, all nodes so far that may share its memory.
        sharing: dict[Node, set[Node]] = defaultdict(set)
        for index, step in enumerate(graph.steps):
            if step.is_mutable:
                if functional_form(step.op) is None or not isinstance(step.args[0], Node):
                    return False
                written = self.original.get(step.args[0], step.args[0])
                self.original[step.node] = written
                others = sharing[written] - {written}
                if any(last_read.get(other, 0) > index for other in others):
                    return False
                sharing[written] -= others
                last_read[written] = max(last_read[written], last_read.get(step.node, 0))
            elif _may_alias(step):
                group = {step.node}
                for node in (self.original.get(node, node) for node in step.inputs):
                    # Growing the larger set keeps a long chain of views linear.
                    smaller, group = sorted((group, sharing[node] or {node}), key=len)
                    group |= smaller
                    sharing.update(dict.fromkeys([*smaller, node, step.node], group))
        return True


def _writes_only_its_own(body: FlatGraph) -> bool:
    writes = Writes(body)
    return writes.are_plain and set(writes.original.values()).isdisjoint(body.placeholders)


def _may_alias(step: Step) -> bool:
    if not isinstance(step.op, OpOverload):
        return step.op is operator.getitem
    schema = step.op._schema
    if any(result.alias_info is not None for result in schema.returns):
        return True
    return _is_unknown_composite(step.op) or any(word in schema.name for word in _HIDDEN_VIEWS)


def _is_unknown_composite(op: Any) -> bool:
    """Such an op may give back a view, as `einsum` does, without its schema saying so."""
    return isinstance(op, OpOverload) and is_composite(op) and entry_for(op) is None


def functionalized(program: ExportedProgram) -> ExportedProgram:
    """A copy without in-place ops, which takes a second trace.

    PyTorch loses a write to a view that no schema declares, so those are made plain first.
    """
    module, defaults = copy.deepcopy(program.graph_module), torch.export.default_decompositions()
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
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # PyTorch's own
            return program._update(module, program.graph_signature).run_decompositions(
                decompositions
            )
    except Exception as error:  # tracing runs the user's own ops
        reason = first_line(error)
        raise CompileError(f"PyTorch cannot remove the model's in-place ops: {reason}") from error


def _gives_back_its_operand(node: Any) -> bool:
    if node.target is torch.ops.aten.type_as.default:
        return node.meta["val"].dtype == node.args[0].meta["val"].dtype
    is_dropout = isinstance(node.target, OpOverload) and "dropout" in node.target._schema.name
    return is_dropout and is_composite(node.target) and not (node.args[1] and node.args[2])


@cache
def functional_form(op: OpOverload) -> OpOverload | None:
    """`add` for `add_`: the op that gives what `op` writes into its first argument."""
    namespace, name = op._schema.name.split("::")
    written = [a.alias_info is not None and a.alias_info.is_write for a in op._schema.arguments]
    if not name.endswith("_") or any(written[1:]):
        return None
    name = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
    packet = getattr(getattr(torch.ops, namespace), name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return next((other for other in overloads if _takes(other) == _takes(op)), None)


def _takes(op: OpOverload) -> list[tuple[str, bool]]:
    return [(str(argument.type), argument.kwarg_only) for argument in op._schema.arguments]
