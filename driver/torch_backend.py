"""`torch.compile(model, backend="fxdsl")`: rewrites each captured graph, and runs it in PyTorch."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.export.graph_signature import ConstantArgument, OutputKind

from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.driver.pipeline import Pipeline, run_pipeline
from fxdsl.driver.torch_fast_paths import write_out_fast_paths
from fxdsl.frontend.importer import import_program
from fxdsl.frontend.programs import as_program
from fxdsl.frontend.torch_module import to_torch

Compiled = Callable[..., Sequence[Any]]


def backend(
    graph: torch.fx.GraphModule, example_inputs: Any, options: Mapping[str, Any] | None = None
) -> Compiled:
    """`options={"passes": ...}` takes what `run_pipeline` does. The default is `canonicalize`."""
    for name in set(options or ()) - {"passes"}:
        raise unknown_name("option", name, ["passes"])
    passes = (options or {}).get("passes", "canonicalize")
    write_out_fast_paths(graph)
    # The examples may be symbolic, so each set of sizes is compiled when it is first met.
    by_sizes: dict[Hashable, Compiled] = {}

    def run(*inputs: Any) -> Sequence[Any]:
        sizes = tuple(x.shape if isinstance(x, Tensor) else x for x in inputs)
        with torch.no_grad():
            if sizes not in by_sizes:
                by_sizes[sizes] = _compile(graph, inputs, passes)
            outputs = by_sizes[sizes](*inputs)
        learned = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]
        if not (learned and torch.is_grad_enabled()):
            return outputs
        return [_InferenceOnly.apply([y], *learned) if _is_float(y) else y for y in outputs]

    return run


def _is_float(output: Any) -> bool:
    return isinstance(output, Tensor) and output.is_floating_point()


def _compile(graph: torch.fx.GraphModule, inputs: Sequence[Any], passes: Pipeline) -> Compiled:
    program = as_program(graph, tuple(x.detach() if isinstance(x, Tensor) else x for x in inputs))
    module = import_program(program)
    run_pipeline(module, passes)
    rewritten = to_torch(module)
    specs = program.graph_signature.output_specs
    outputs = [spec.arg for spec in specs if spec.kind == OutputKind.USER_OUTPUT]

    def run(*inputs: Any) -> Sequence[Any]:
        results = rewritten(*(x for x in inputs if isinstance(x, Tensor)))
        tensors = iter([results] if isinstance(results, Tensor) else results)
        return [y.value if isinstance(y, ConstantArgument) else next(tensors) for y in outputs]

    return run


class _InferenceOnly(torch.autograd.Function):
    """Makes a backward pass fail. The IR drops `detach`, so its gradients could be wrong."""

    @staticmethod
    def forward(ctx: Any, output: list[Tensor], *learned: Tensor) -> Tensor:
        return output[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise CompileError("the fxdsl backend is for inference: train with another backend")
