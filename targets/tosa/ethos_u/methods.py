"""One method of a model, compiled by Vela and ready for a `.pte` file."""

from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import Function, functions
from fxdsl.targets.pte import Delegate, Method
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.boundary import settle_boundaries
from fxdsl.targets.tosa.ethos_u.costs import describe_costs
from fxdsl.targets.tosa.ethos_u.npus import Npu
from fxdsl.targets.tosa.ethos_u.payload import write_payload
from fxdsl.targets.tosa.ethos_u.vela import run_vela
from fxdsl.targets.tosa.writer import write


class CompiledMethod(NamedTuple):
    method: Method
    costs: dict[str, Any]


def _pass_state_through(module: ModuleOp) -> tuple[list[str], list[str]]:
    """Makes variables the last inputs and outputs: the backend keeps nothing between calls."""
    (function,) = functions(module)
    reads, writes = {}, {}
    for op in function.ops:
        if op.kind is tosa.variable_read:
            reads[op.attrs["name"]] = function.block.insert_arg(op.output.type, len(function.inputs))
            op.output.replace_all_uses_with(reads[op.attrs["name"]])
        elif op.kind is tosa.variable_write:
            writes[op.attrs["name"]] = op
    function = Function(function.op)
    function.set_outputs([*function.outputs, *(op.inputs[0] for op in writes.values())])
    for op in function.ops:
        if op.kind in (tosa.variable, tosa.variable_read, tosa.variable_write):
            function.block.erase_op(op)
    settle_boundaries(module)
    return list(reads), list(writes)


def compile_method(function: Function, file: memoryview, npu: Npu) -> CompiledMethod:
    """`file` is the whole model's TOSA. Vela gets it as it is if it holds nothing else."""
    inputs, outputs = ([v.type for v in side] for side in (function.inputs, function.outputs))
    module, reads, writes = function.op.parent_op(), [], []
    assert isinstance(module, ModuleOp)
    if len(functions(module)) > 1 or any(op.kind.has_effect for op in function.ops):
        module = ModuleOp([function.op.clone()])
        reads, writes = _pass_state_through(module)
        file = write(module)
    (graph,) = functions(module)
    compiled = run_vela(file, npu)
    delegate = Delegate("EthosUBackend", write_payload(compiled, graph))
    method = Method(function.name, delegate, inputs, outputs, reads, writes)
    return CompiledMethod(method, describe_costs(compiled, module))
