"""The dim orders that ExecuTorch would give a program's inputs and outputs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.fx import Node
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import Function, methods
from fxdsl.dialects.types import Shape
from fxdsl.frontend.sizes import user_inputs
from fxdsl.targets.dim_orders import DimOrders, request_dim_orders

CHANNELS_LAST = 0, 2, 3, 1


def keep_channels_last(module: ModuleOp, programs: Mapping[str, ExportedProgram]) -> None:
    for function in methods(module):
        if function.name in programs:
            request_dim_orders(function, exported_dim_orders(function, programs[function.name]))


def exported_dim_orders(function: Function, program: ExportedProgram) -> DimOrders:
    """A method that was exported with channels-last images takes them so, as in ExecuTorch.

    It then also gives channels-last the outputs that PyTorch does.
    """
    specs = program.graph_signature.input_specs
    fixed = {spec.arg.name for spec in specs if isinstance(spec.arg, ConstantArgument)}
    inputs = [_dim_order(x) for name, x in user_inputs(program).items() if name not in fixed]
    results = [_dim_order(x) if any(inputs) else () for x in _user_outputs(program)]
    return DimOrders(inputs, [*(inputs[index] for index in function.written_inputs), *results])


def _user_outputs(program: ExportedProgram) -> list[Any]:
    results: Any = program.graph.output_node().args[0]
    return [
        result.meta.get("val") if isinstance(result, Node) else result
        for result, spec in zip(results, program.graph_signature.output_specs)
        if spec.kind == OutputKind.USER_OUTPUT and not isinstance(spec.arg, ConstantArgument)
    ]


def _dim_order(example: Any) -> Shape:
    """Read from the strides, because `is_contiguous` would put guards on dynamic sizes."""
    if not isinstance(example, torch.Tensor) or example.dim() != len(CHANNELS_LAST):
        return ()
    shape, strides = (
        [n.node.hint if isinstance(n, torch.SymInt) else n for n in numbers]
        for numbers in (example.shape, example.stride())
    )
    if None in (*shape, *strides):  # a size that depends on data
        return ()
    like = torch.empty_strided(shape, strides, device="meta")
    is_last = like.is_contiguous(memory_format=torch.channels_last) and not like.is_contiguous()
    return CHANNELS_LAST if is_last else ()
