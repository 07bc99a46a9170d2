"""What a compile made: op counts, memory and the vendor's cost figures."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import Function, all_ops, methods
from fxdsl.dialects.ir import Value


class Report(dict[str, Any]):
    """Plain data, ready for JSON, that prints as an outline."""

    def __str__(self) -> str:
        return "\n".join(_outline(self, ""))


def _outline(data: Mapping[Any, Any], indent: str) -> Iterator[str]:
    for key, value in data.items():
        if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield f"{indent}{key}:"
            yield from _outline(value, indent + "  ")
        else:
            yield f"{indent}{key}: " + (f"{value:,}" if type(value) is int else str(value))


def describe(module: ModuleOp) -> Report:
    ops = list(all_ops(module))
    constants = {op.attrs["value"]: op.output.type.nbytes for op in ops if op.kind.is_constant}
    return Report(
        ops=dict(Counter(op.name for op in ops if not op.kind.is_constant).most_common()),
        weight_bytes=sum(constants.values()),
        peak_activation_bytes=max(map(_peak_activation_bytes, methods(module)), default=0),
        methods={
            method.name: {
                "inputs": [_port(value) for value in method.inputs],
                "outputs": [_port(value) for value in method.outputs],
            }
            for method in methods(module)
        },
    )


def _port(value: Value) -> dict[str, Any]:
    port = {"shape": list(value.shape), "dtype": value.type.storage.name}
    if (quant := value.quant) is not None:
        port |= {"scale": quant.scale.tolist(), "zero_point": quant.zero_point.tolist()}
    return port


def _peak_activation_bytes(function: Function) -> int:
    """The most bytes that are alive at once if the ops run in order and none is fused."""
    alive = {value for value in function.outputs if value.constant is None}
    peak = total = sum(value.type.nbytes for value in alive)
    for op in reversed(function.ops):
        needed = {value for value in op.inputs if value.constant is None} - alive
        alive |= needed
        total += sum(value.type.nbytes for value in needed)
        peak = max(peak, total)
        total -= sum(value.type.nbytes for value in op.outputs if value in alive)
    return peak
