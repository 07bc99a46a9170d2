"""A model's methods, each divided between a target and the CPU."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch.export import ExportedProgram

from fxdsl.dialects.types import TensorType
from fxdsl.driver.executorch.host import Buffer, State
from fxdsl.driver.executorch.partitions import Plan
from fxdsl.frontend.methods import Method, States
from fxdsl.frontend.mutation import functionalized
from fxdsl.frontend.tensors import to_numpy
from fxdsl.targets.dim_orders import DimOrders


class SplitMethod(NamedTuple):
    plan: Plan
    state: State
    input_types: Sequence[TensorType]
    dim_orders: DimOrders


def plain_program(program: ExportedProgram) -> ExportedProgram:
    """A copy without in-place ops, and without assertions of types, which would cut parts."""
    program = functionalized(program)
    assertion = torch.ops.aten._assert_tensor_metadata.default
    for node in program.graph.find_nodes(op="call_function", target=assertion):
        program.graph.erase_node(node)
    return program


def initial_states(programs: Mapping[str, ExportedProgram]) -> dict[str, State]:
    """The buffers of each method that some method writes, shared as the importer shares them."""
    methods = {name: Method(program) for name, program in programs.items()}
    states, buffers, found = States(methods), {}, {name: {} for name in methods}
    for name, method in methods.items():
        for spec in method.inputs.values():
            data = method.data(spec)
            if torch.is_tensor(data) and (
                state := states.find(method, to_numpy(data), spec.target or "")
            ):
                if state.name not in buffers:
                    buffers[state.name] = Buffer.of(len(buffers), data)
                found[name][spec.target] = buffers[state.name]
    return {**found}
