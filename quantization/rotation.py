"""Rotating a transformer's residual stream, which spreads its outlier channels over all others.

An RMS norm without a scale commutes with any orthogonal matrix, so the matrix folds into the layers
that write and read the stream (QuaRot: Ashkboos et al., 2024, section 4). A layer norm is an RMS
norm once the writers subtract the mean (SliceGPT: Ashkboos et al., 2024, section 3.2).
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.fft import rfft
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant, by_rows
from fxdsl.dialects.evaluation import real_values
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import F32, Array
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.constants import real_array
from fxdsl.quantization.datasets import Dataset
from fxdsl.quantization.execution import Executor
from fxdsl.quantization.roles import floats
from fxdsl.quantization.spilling import kept

_SAMPLES = 2
_LEAST_CREST = 6.0
"""Normal noise stays below this ratio of peak to RMS, and gains nothing from a rotation."""
_NORMS_PER_ADAPTER = 3
"""An adapter is an extra layer, where the stream meets an op that cannot absorb the rotation."""
_NORMS = (nn.layer_norm, nn.rms_norm)


def _keeps_channels(op: object) -> bool:
    """Whether `op` is linear and treats all channels, which are on the last axis, alike."""
    if not isinstance(op, TensorOp) or not op.inputs or not op.outputs or not op.output.is_float:
        return False
    x, last = op.inputs[0], op.inputs[0].rank - 1
    if any(value.shape[-1:] != op.output.shape[-1:] for value in _carried(op)):
        return False
    if op.kind in (nn.slice, nn.concat, nn.gather, nn.reverse):
        return op.attrs["axis"] != last
    if op.kind in (nn.mean, nn.sum):
        return last not in op.attrs["axes"]
    if op.kind is nn.mul:
        return len(_carried(op)) == 1
    is_view = op.kind in (nn.reshape, nn.broadcast) or op.attrs.get("perm", ())[-1:] == (last,)
    return x.is_float and (is_view or op.kind in (nn.add, nn.sub))


def _carried(op: TensorOp) -> list[Value]:
    return [v for v in floats(op.inputs) if op.kind is not nn.mul or v.shape[-1:] > (1,)]


def _is_dense_layer(op: object) -> bool:
    if not isinstance(op, TensorOp) or op.kind not in (nn.linear, nn.conv):
        return False
    return op.attrs.get("groups", 1) == 1 and all(v.constant for v in tuple(op.inputs)[1:])


def _is_norm(op: object) -> bool:
    if not isinstance(op, TensorOp) or op.kind not in _NORMS or op.is_quantized:
        return False
    is_last = op.attrs["axes"] == (op.output.rank - 1,)
    return is_last and all(value.constant for value in tuple(op.inputs)[1:])


def _readers(value: Value) -> list[TensorOp] | None:
    """The linear layers that read `value`, perhaps after views, if nothing else does."""
    found: list[TensorOp] = []
    for user in value.users:
        if not isinstance(user, TensorOp):
            return None
        if user.kind is nn.linear and _is_dense_layer(user):
            found.append(user)
        elif user.kind.is_view and _keeps_channels(user) and (more := _readers(user.output)):
            found += more
        else:
            return None
    return found


@dataclass
class _Stream:
    """Values joined by sums and views. They are all rotated, or none."""

    values: dict[Value, None] = field(default_factory=dict)
    inner: dict[TensorOp, None] = field(default_factory=dict)
    norms: list[TensorOp] = field(default_factory=list)
    leaks: int = 0
    """How many users need the stream as it is."""

    @classmethod
    def around(cls, start: Value) -> "_Stream":
        stream, pending = cls(), [start]
        while pending:
            if (value := pending.pop()) in stream.values or value.constant:
                continue
            stream.values[value] = None
            for op in (*value.users, *([value.producer] if value.kind else [])):
                is_user = value not in op.results
                if isinstance(op, TensorOp) and _keeps_channels(op):
                    stream.inner[op] = None
                    pending += [*_carried(op), op.output]
                elif isinstance(op, TensorOp) and is_user and _is_norm(op):
                    stream.norms.append(op)
                else:
                    stream.leaks += is_user
        return stream

    @property
    def entries(self) -> list[Value]:
        return [v for v in self.values if v.kind is None or v.producer not in self.inner]

    @property
    def can_rotate(self) -> bool:
        adapters = sum(not (v.kind and _is_dense_layer(v.producer)) for v in self.entries)
        adapters += sum(_readers(norm.output) is None for norm in self.norms)
        is_alike = len({norm.kind for norm in self.norms}) == 1
        return is_alike and not self.leaks and adapters * _NORMS_PER_ADAPTER <= len(self.norms)


def _streams(module: ModuleOp) -> Iterator[_Stream]:
    seen: set[Value] = set()
    for op in all_ops(module):
        if _is_norm(op) and op.inputs[0] not in seen and not op.inputs[0].constant:
            stream = _Stream.around(op.inputs[0])
            seen.update(stream.values)
            if stream.can_rotate:
                yield stream


def rotate_residuals(module: ModuleOp, data: Dataset) -> None:
    if not (streams := list(_streams(module))):
        return
    crests = {norm.inputs[0]: 0.0 for stream in streams for norm in stream.norms}

    def watch(value: Value, x: Tensor) -> None:
        if value in crests and value.size:
            squares = x.float().square()
            ratios = (squares.amax(-1) / squares.mean(-1)).nan_to_num(0)
            crests[value] = max(crests[value], float(ratios.max().sqrt()))

    executor, folded = Executor(module), {}
    for method, _, sample in executor.calls(data.at_most(_SAMPLES), "looking for outliers in"):
        executor.forward(method, sample, watch)
    # By width, so that the methods of one model agree, and keep sharing their weights.
    sizes = {
        stream.norms[0].output.shape[-1]
        for stream in streams
        if np.mean([crests[norm.inputs[0]] for norm in stream.norms]) > _LEAST_CREST
    }
    for stream in streams:
        if stream.norms[0].output.shape[-1] in sizes:
            _Rotation(stream, folded).apply()
    apply_rules(module, RuleSet("remove-unrotated-weights"), merge=False)


def _hartley(x: Array) -> Array:
    """Rotates a last axis of any size, by a matrix that like Hadamard's has no large entry."""
    size = x.shape[-1]
    signs = np.random.default_rng(0).choice(np.array([-1, 1], F32), size)
    half = np.asarray(rfft(x * signs, norm="ortho", workers=-1))
    mirrored = half[..., (size - 1) // 2 : 0 : -1]
    return np.concatenate([half.real - half.imag, mirrored.real + mirrored.imag], -1)


class _Rotation:
    """Makes a stream hold `_hartley(x)` in place of `x`."""

    def __init__(self, stream: _Stream, folded: dict[Hashable, Constant]) -> None:
        self.stream, self.folded = stream, folded
        self.centers = stream.norms[0].kind is nn.layer_norm

    def _into(self, x: Array) -> Array:
        return _hartley(x - x.mean(-1, keepdims=True) if self.centers else x)

    def _outputs_into(self, weight: Array) -> Array:
        return np.ascontiguousarray(self._into(weight.T).T)

    def apply(self) -> None:
        for op in self.stream.inner:
            with Builder(op):
                carried = [value for value in _carried(op) if value.constant]
                op.operands = [self._rows(v) if v in carried else v for v in op.inputs]
        for value in self.stream.entries:
            self._rotate_entry(value)
        for norm in self.stream.norms:
            self._rotate_exit(norm)

    def _fold(
        self, role: str, sources: list[Value], compute: Callable[..., Array], rowwise: bool = True
    ) -> Value:
        """If `rowwise`, `compute` is given a few rows of the first source at a time."""
        key = role, self.centers, *(value.constant for value in sources)
        if key not in self.folded:
            first, others = sources[0], [*map(real_array, sources[1:])]
            whole = first.array

            def part(rows: slice) -> Array:
                return compute(real_values(whole[rows], first.type), *others).astype(first.dtype)

            array = by_rows(part, first.shape) if rowwise and first.rank > 1 else part(slice(None))
            self.folded[key] = Constant(kept(array), first.attrs["value"].name)
        return nn.const(self.folded[key])

    def _rows(self, constant: Value) -> Value:
        return self._fold("rows", [constant], self._into)

    def _rotate_entry(self, value: Value) -> None:
        if value.kind and _is_dense_layer(layer := value.producer):
            x, weight, *bias = layer.inputs
            with Builder(layer):
                weight = self._fold("writer", [weight], self._outputs_into, rowwise=False)
                layer.operands = [x, weight, *map(self._rows, bias)]
            return
        uses = list(value.uses)
        after = value.producer.next_op if value.kind else value.owner.first_op  # pyright: ignore
        assert after is not None
        with Builder(after):
            rotated = nn.linear(value, self._outputs_into(np.eye(value.shape[-1], dtype=F32)))
        for use in uses:
            use.operation.operands[use.index] = rotated

    def _rotate_exit(self, norm: TensorOp) -> None:
        x, *parameters = norm.inputs
        readers = _readers(norm.output)
        with Builder(norm):
            result = nn.rms_norm(x, **norm.attrs)
            if readers is None:
                identity = nn.const(np.eye(x.shape[-1]), x.dtype)
                result = nn.linear(result, *self._absorbing(identity, [], parameters))
        norm.output.replace_all_uses_with(result)
        for layer in readers or ():
            source, weight, *bias = layer.inputs
            with Builder(layer):
                layer.operands = [source, *self._absorbing(weight, bias, parameters)]

    def _absorbing(self, weight: Value, bias: list[Value], parameters: list[Value]) -> list[Value]:
        """A layer's weight and bias, with a norm's parameters and the inverse rotation."""
        scale, shift = parameters[:1], parameters[1:]
        if shift:
            sources = [weight, *shift, *bias]
            bias = [self._fold("bias", sources, lambda w, s, b=0: w @ s + b, rowwise=False)]
        return [self._fold("reader", [weight, *scale], lambda w, s=1: _hartley(w * s)), *bias]
