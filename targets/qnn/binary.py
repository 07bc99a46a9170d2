"""A model that HTP has compiled: its contexts, and the `.pte` methods that call them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import Array
from fxdsl.targets.base import Binary, Runner
from fxdsl.targets.dim_orders import ports_of
from fxdsl.targets.estimates import Estimate
from fxdsl.targets.flatbuffer import Bytes
from fxdsl.targets.pte import Call, Delegate, Method, Port, Update, write_pte
from fxdsl.targets.qnn import dialect as qnn
from fxdsl.targets.qnn.caches import write_rows
from fxdsl.targets.qnn.contexts import Graph, split
from fxdsl.targets.qnn.emitter import compile_context
from fxdsl.targets.qnn.estimates import Cycles, describe_cycles, is_modelled, nearest_modelled
from fxdsl.targets.qnn.htp import OpPackage
from fxdsl.targets.qnn.options import INFORMATION, QnnOptions, compile_spec
from fxdsl.targets.qnn.runner import Emulator, context_of, delegate_for
from fxdsl.targets.qnn.socs import Soc


class QnnBinary(Binary):
    def __init__(
        self,
        functions: Sequence[Function],
        target: str,
        soc: Soc,
        options: QnnOptions,
        packages: Sequence[OpPackage],
        shares_weights: bool,
    ) -> None:
        self.functions, self.target, self.soc = functions, target, soc
        self.options, self.packages, self.is_shared = options, packages, shares_weights
        self.delegates: list[Delegate] = []
        self.traffic = Counter[str]()
        self.cycles: dict[str, Cycles] = {}
        graphs = split(functions, options.context_mb << 20, shares_weights)
        for index in range(1 + max(graph.context for graph in graphs)):
            self._compile([graph for graph in graphs if graph.context == index])
        self.state = _initial_state(functions)
        self.methods = [self._method(f, [g for g in graphs if g.method is f]) for f in functions]

    def _compile(self, graphs: Sequence[Graph]) -> None:
        options = self.options
        if is_modelled(self.soc) and options.profiling == "off":
            options = replace(options, profiling="basic")  # which changes nothing in the binary
        spec = compile_spec(self.soc, options, self.packages, INFORMATION, self.is_shared)
        context = compile_context(graphs, spec, self.target)
        runtime_spec = compile_spec(self.soc, self.options, self.packages)
        self.delegates.append(delegate_for(context.binary, runtime_spec))
        self.sdk_version = context.sdk_version
        self.traffic.update(context.traffic)
        for name, cycles in context.cycles.items():
            earlier = self.cycles.get(name)
            self.cycles[name] = Cycles(*map(add, earlier, cycles)) if earlier else cycles

    def _method(self, function: Function, graphs: Sequence[Graph]) -> Method:
        inputs, outputs = ports_of(function)
        ports = dict(zip((*function.inputs, *function.outputs), (*inputs, *outputs)))
        for op in function.ops:
            if op.kind is qnn.read_state:
                ports[op.output] = Port(op.output.type, state=op.attrs["name"])
        calls = []
        for graph in graphs:
            # The runtime binds outputs in the order of the ops that make them.
            given = set(graph.outputs)
            results = [value for op in graph.ops for value in op.outputs if value in given]
            arguments = [ports.setdefault(v, Port(v.type)) for v in (*graph.inputs, *results)]
            calls.append(Call(self.delegates[graph.context], arguments))
        updates = [
            _update(op, [ports[value] for value in op.inputs])
            for op in function.ops
            if op.kind in (qnn.write_state, write_rows)
            and op.attrs["name"] in self.state
            and op.inputs[0].size
        ]
        return Method(function.name, inputs, outputs, calls, updates)

    @property
    def delegate(self) -> Delegate:  # pyright: ignore[reportIncompatibleVariableOverride]
        if len(self.delegates) > 1:
            raise CompileError(
                f"the model takes {len(self.delegates)} QNN contexts, which only a .pte file "
                "can hold; save that, or raise the option 'context_mb'"
            )
        return self.delegates[0]

    def serialize(self, suffix: str) -> Bytes:
        if suffix == ".bin":
            return context_of(self.delegate)
        return write_pte(self.methods, self.state)

    def load(self) -> Runner:
        """The emulator cannot load shared weights, so it gets the same graphs with their own."""
        binary = self._again(self.soc, shares_weights=False) if self.is_shared else self
        return Emulator(bytes(binary.serialize(".pte")), as_stored=True)

    def _again(self, soc: Soc, shares_weights: bool) -> "QnnBinary":
        return QnnBinary(
            self.functions, self.target, soc, self.options, self.packages, shares_weights
        )

    def figures(self) -> Mapping[str, Any]:
        if self.options.estimate and not self.cycles:
            self.cycles = self._again(nearest_modelled(self.soc), self.is_shared).cycles
        return {
            "qairt_version": self.sdk_version,
            "contexts": len(self.delegates),
            "context_bytes": sum(len(context_of(delegate)) for delegate in self.delegates),
            "ddr_bytes": dict(self.traffic),
            "delegate_output_bytes": {m.name: _output_bytes(m) for m in self.methods},
            **describe_cycles(self.cycles, self.soc),
        }

    def estimate(self) -> Estimate | None:
        return Estimate.total(c.estimate for c in self.cycles.values()) if self.cycles else None


def _initial_state(functions: Sequence[Function]) -> dict[str, Array]:
    """State that no method reads needs a place, but no value."""
    state: dict[str, Array] = {}
    for op in (op for function in functions for op in function.ops):
        if op.kind is qnn.read_state:
            state[op.attrs["name"]] = op.attrs["value"].array.copy()
        elif op.kind is qnn.write_state:
            (value,) = op.inputs
            state.setdefault(op.attrs["name"], np.zeros(value.shape, value.type.storage))
    return state


def _update(write: TensorOp, ports: Sequence[Port]) -> Update:
    if write.kind is write_rows:
        return Update(write.attrs["name"], ports[0], ports[1], write.attrs["axis"])
    return Update(write.attrs["name"], ports[0])


def _output_bytes(method: Method) -> int:
    """What the contexts write in one call: results, new state, and what they pass each other."""
    ports = {port for call in method.calls for port in call.arguments if not port.state}
    return sum(port.type.nbytes for port in ports.difference(method.inputs))
