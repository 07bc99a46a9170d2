"""The program on the CPU that calls a target for each part of a model."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import executorch.kernels.quantized  # noqa: F401  (defines the out variants of quantize ops)
import torch
from executorch import exir
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.delegate import executorch_call_delegate, get_lowered_module_name
from executorch.exir.lowered_backend_module import LoweredBackendModule
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.exir.tensor import TensorSpec, contiguous_stride_from_shape
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.function import function_named
from fxdsl.dialects.types import Array, TensorType
from fxdsl.driver.executorch.partitions import Part, Plan, computing_nodes
from fxdsl.frontend.tensors import TORCH_DTYPES, to_torch

Tensors = Sequence[torch.Tensor]


class Host(torch.nn.Module):
    """A functional program as a module on flat tensors, which has `call` run its parts.

    As in a compiled method, the new values of written inputs lead the outputs. `state` holds the
    mutable buffers, which the hosts of several methods share.
    """

    def __init__(
        self,
        program: ExportedProgram,
        state: Mapping[str, torch.Tensor],
        steps: Sequence[Node | Part] | None = None,
        call: Callable[[Part, Tensors], Tensors] = lambda part, operands: (),
    ) -> None:
        super().__init__()
        self.program, self.mutable, self.call = program, set(state), call
        self.steps = computing_nodes(program) if steps is None else steps
        placeholders = program.graph.find_nodes(op="placeholder")
        self.specs = dict(zip(placeholders, program.graph_signature.input_specs))
        delegated = {node for step in self.steps if isinstance(step, Part) for node in step.nodes}
        data = {**program.constants, **program.state_dict, **state}
        for node, spec in self.specs.items():
            if spec.target and (spec.target in state or not delegated.issuperset(node.users)):
                self.register_buffer(_flat(spec.target), data[spec.target].detach().contiguous())

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return self.finish(self.values(inputs))

    def values(self, inputs: Tensors) -> dict[Node, Any]:
        """Runs the steps, and gives the value of each node that the CPU sees."""
        interpreter, remaining = Interpreter(self.program.graph_module), iter(inputs)
        values = interpreter.env
        for node, spec in self.specs.items():
            if isinstance(spec.arg, ConstantArgument):
                values[node] = spec.arg.value
            elif spec.target is None:
                values[node] = next(remaining)
            elif (buffer := getattr(self, _flat(spec.target), None)) is not None:
                values[node] = buffer.clone() if spec.target in self.mutable else buffer
        for step in self.steps:
            if isinstance(step, Part):
                operands = [values[node] for node in step.inputs]
                values.update(zip(step.outputs, self.call(step, operands)))
            else:
                values[step] = interpreter.run_node(step)
        return values

    def finish(self, values: Mapping[Node, Any]) -> list[torch.Tensor]:
        """Writes the buffers, and gives the outputs."""
        results: Any = map_arg(self.program.graph.output_node().args[0], values.__getitem__)
        written, outputs = {}, []
        for spec, result in zip(self.program.graph_signature.output_specs, results):
            if spec.kind == OutputKind.BUFFER_MUTATION:
                getattr(self, _flat(str(spec.target))).copy_(result)
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                written[spec.target] = result
            elif not isinstance(spec.arg, ConstantArgument):
                outputs.append(result)
        return [*(written[node.name] for node in self.specs if node.name in written), *outputs]

    def record(self, samples: Iterable[Sequence[Array]], nodes: Sequence[Node]) -> list[Any]:
        """The values of `nodes` for each sample."""
        records = []
        for sample in samples:
            values = self.values([to_torch(array) for array in sample])
            records.append({node: values[node] for node in nodes})
            self.finish(values)
        return records

    def export(self, types: Sequence[TensorType]) -> ExportedProgram:
        examples = tuple(torch.zeros(t.shape, dtype=TORCH_DTYPES[t.dtype]) for t in types)
        return torch.export.export(self, examples)


def _flat(path: str) -> str:
    return "buffer_" + path.removeprefix("buffer_").replace(".", "__")


@torch.library.custom_op("fxdsl::call", mutates_args=())
def _call(operands: list[torch.Tensor], part: int, results: str) -> list[torch.Tensor]:
    """Holds the place of a delegate while ExecuTorch lowers the CPU's ops."""
    ports = json.loads(results)
    return [torch.empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in ports]


_call.register_fake(_call._init_fn)


def _carried(tensor: torch.Tensor, type_: TensorType) -> torch.Tensor:
    """`boundary.to_target`, in ops that every ExecuTorch runtime has."""
    if (quant := type_.quant) is not None and tensor.is_floating_point():
        steps = (tensor.float() * (1 / quant.scale.item())).round() + quant.zero_point.item()
        tensor = steps.clamp(quant.lowest, quant.highest)
    return tensor.to(TORCH_DTYPES[type_.storage]).reshape(type_.shape)


def _restored(tensor: torch.Tensor, type_: TensorType, like: torch.Tensor) -> torch.Tensor:
    if (quant := type_.quant) is not None and like.is_floating_point():
        tensor = (tensor.float() - quant.zero_point.item()) * quant.scale.item()
    return tensor.to(like.dtype).reshape(like.shape)


def _trace_call(parts: Sequence[Part], part: Part, operands: Tensors) -> Tensors:
    lowered = function_named(part.compiled.module)
    carried = [_carried(tensor, value.type) for tensor, value in zip(operands, lowered.inputs)]
    ports = [(value.shape, value.type.storage.name) for value in lowered.outputs]
    results = zip(_call(carried, parts.index(part), json.dumps(ports)), lowered.outputs)
    return [_restored(t, v.type, n.meta["val"]) for (t, v), n in zip(results, part.outputs)]


class _Signature(torch.nn.Module):
    """What ExecuTorch traces to learn a delegate's result types."""

    def __init__(self, results: str) -> None:
        super().__init__()
        self.results = results

    def forward(self, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_call(list(operands), 0, self.results))


def _delegate_calls(program: ExportedProgram, parts: Sequence[Part]) -> None:
    graph = program.graph
    for node in list(graph.nodes):
        if getattr(node.target, "_op", node.target) is not torch.ops.fxdsl.call.default:
            continue
        operands, index, results = node.args
        delegate = parts[index].compiled.binary.delegate
        examples = (torch.empty(x.meta["val"].shape, dtype=x.meta["val"].dtype) for x in operands)
        signature = torch.export.export(_Signature(results), tuple(examples))
        specs = [CompileSpec(key, value) for key, value in delegate.specs.items()]
        lowered = LoweredBackendModule(signature, delegate.backend, bytes(delegate.blob), specs)
        with graph.inserting_before(node):
            holder = graph.get_attr(get_lowered_module_name(program.graph_module, lowered))
        node.target, node.args = executorch_call_delegate, (holder, *operands)
    program.graph_module.recompile()


class _RowMajorPlanning(MemoryPlanningPass):
    """Lays every tensor out as delegates and the CPU's kernels assume, whatever PyTorch chose."""

    def run(self, graph_module: GraphModule, graph_signature: Any = None) -> Any:
        for body in (m for m in graph_module.modules() if isinstance(m, GraphModule)):
            for node in body.graph.nodes:
                for spec in tree_leaves(node.meta.get("spec")):
                    if isinstance(spec, TensorSpec):
                        spec.dim_order = tuple(range(len(spec.shape)))  # pyright: ignore
                        spec.stride = contiguous_stride_from_shape(torch.Size(spec.shape))
                if order := node.kwargs.get("dim_order"):
                    node.update_kwarg("dim_order", sorted(order))
        return super().run(graph_module, graph_signature)


def write_program(
    plans: Mapping[str, Plan],
    input_types: Mapping[str, Sequence[TensorType]],
    state: Mapping[str, torch.Tensor],
) -> bytes:
    """A `.pte` with a method for each plan: ExecuTorch's kernels, and a delegate for each part."""
    hosts = {
        name: Host(plan.program, state, plan.steps, partial(_trace_call, plan.parts))
        for name, plan in plans.items()
    }
    shared = len(plans) > 1 and bool(state)
    config = exir.ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass([_flat("")])],
        memory_planning_pass=_RowMajorPlanning(share_mutable_buffers=shared),
        emit_mutable_buffer_names=shared,
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            programs = {name: host.export(input_types[name]) for name, host in hosts.items()}
            edge = exir.to_edge(
                programs, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False)
            )
            for name, plan in plans.items():
                _delegate_calls(edge.exported_program(name), plan.parts)
            program = edge.to_executorch(config)
    except Exception as error:  # ExecuTorch has no error type of its own
        reason = first_line(error.__cause__ or error)
        raise CompileError(f"ExecuTorch cannot run the ops left to the CPU: {reason}") from error
    _require_kernels(program.executorch_program.execution_plan)
    return program.buffer


def _require_kernels(methods: Sequence[Any]) -> None:
    """An ATen op that the stock runtime lacks would fail only when the file is loaded."""
    from executorch.extension.pybindings import portable_lib as runtime

    used = {f"{op.name}.{op.overload}".rstrip(".") for plan in methods for op in plan.operators}
    missing = {name for name in used if name.startswith("aten::")}
    if missing := missing.difference(runtime._get_operator_names()):
        names = ", ".join(sorted(missing))
        raise CompileError(f"neither the target nor ExecuTorch's CPU kernels have {names}")
