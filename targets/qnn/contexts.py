"""Splitting a large model over several QNN contexts, which HTP compiles one at a time.

A context has at most one graph of each method, because the runtime finds a graph by the name of
the method that calls it. A method that outgrows one context goes on in another.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from fxdsl.dialects.constants import LARGE
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.signature import graph_inputs, graph_outputs
from fxdsl.targets.qnn.tensors import is_four_bit

Weights = dict[Hashable, int]
"""The bytes that HTP stores for each large constant."""


@dataclass(eq=False)
class Graph:
    """Consecutive op wrappers of a method."""

    method: Function
    ops: Sequence[TensorOp]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    context: int


@dataclass
class _Context:
    weights: Weights = field(default_factory=dict)
    size: int = 0


def split(methods: Sequence[Function], limit: int, share_weights: bool) -> list[Graph]:
    """The graphs of each method in the order that they run in, with `limit` bytes a context."""
    contexts, graphs = [_Context()], []
    for method in methods:
        ops = [op for op in method.ops if op.kind in qnn.PACKAGES]
        owner = None if share_weights else method.name
        visited, cuts, previous, crossing = [], [0], 0, None
        for place, op in enumerate(ops):
            if not (weights := _weights(op, owner)):
                continue
            if (chosen := _placed(weights, contexts, visited, limit)) not in visited:
                if visited:
                    crossing = crossing or _crossing_bytes(ops)
                    cuts.append(min(range(previous + 1, place + 1), key=crossing.__getitem__))
                visited.append(chosen)
            previous = place
        spans = zip(pairwise([*cuts, len(ops)]), visited or [0])
        graphs += [_graph(method, ops[start:stop], context) for (start, stop), context in spans]
    return graphs


def have_common_weights(methods: Sequence[Function]) -> bool:
    uses = Counter(
        weight
        for method in methods
        for weight in {op.attrs["value"] for op in method.ops if op.kind.is_constant}
    )
    return any(count > 1 and weight.size >= LARGE for weight, count in uses.items())


def _weights(op: TensorOp, owner: str | None) -> Weights:
    """None for an op on constants alone, with which no graph can begin."""
    if all(value.constant is not None for value in op.inputs):
        return {}
    large = [value for value in op.inputs if value.constant is not None and value.size >= LARGE]
    return {(value.constant, value.type, owner): _stored_bytes(value) for value in large}


def _stored_bytes(weight: Value) -> int:
    if weight.quant is not None and is_four_bit(weight.quant):
        return weight.size // 2
    return 2 * weight.size if weight.is_float and weight.quant is None else weight.type.nbytes


def _placed(weights: Weights, contexts: list[_Context], visited: Sequence[int], limit: int) -> int:
    """Puts weights in a context that the method is in or can enter, by choice one that has them."""

    def missing(index: int) -> int:
        return sum(size for key, size in weights.items() if key not in contexts[index].weights)

    reachable = [*visited[-1:], *(i for i in range(len(contexts)) if i not in visited)]
    having = [i for i in reachable if not missing(i)]
    roomy = [i for i in reachable if contexts[i].size + missing(i) <= limit or not contexts[i].size]
    if (index := [*having, *roomy, len(contexts)][0]) == len(contexts):
        contexts.append(_Context())
    contexts[index].size += missing(index)
    contexts[index].weights |= weights
    return index


def _crossing_bytes(ops: Sequence[TensorOp]) -> list[int]:
    """For each op, the bytes that would go from one graph to the next if one began with it."""
    last_use = {value: place for place, op in enumerate(ops) for value in op.inputs}
    changes = [0] * (len(ops) + 1)
    for place, op in enumerate(ops):
        for value in op.outputs:
            changes[place + 1] += value.type.nbytes
            changes[last_use.get(value, place) + 1] -= value.type.nbytes
    return list(accumulate(changes))


def _graph(method: Function, ops: Sequence[TensorOp], context: int) -> Graph:
    inside, made = set(ops), [value for op in ops for value in op.outputs]
    used = dict.fromkeys(value for op in ops for value in op.inputs if value.constant is None)
    own = [value for value in graph_inputs(method) if value in used]
    known = {*own, *made}
    results = [value for value in graph_outputs(method) if value.kind and value.producer in inside]
    passed_on = [value for value in made if not inside.issuperset(value.users)]
    inputs = [*own, *(value for value in used if value not in known)]
    return Graph(method, ops, inputs, list(dict.fromkeys([*results, *passed_on])), context)
