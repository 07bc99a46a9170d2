"""Rounding a weight so that the errors cancel on typical inputs.

This is GPTQ (Frantar et al., 2022) in the LDL form of QuIP (Chee et al., 2023, section 3.1): round
one column at a time, and let the later ones make up for the error so far.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import F32, Array, Quantization

_MOST_INPUTS = 1536
"""More inputs than this are rounded in independent parts, so that time and memory stay linear."""
_ROWS_PER_SAMPLE = 256
_ROWS_AT_ONCE = 1024
_FEWEST_ROWS_FOR_MEAN = 16
_COLUMNS_AT_ONCE, _CHANNELS_AT_ONCE = 32, 4096


class InputMoments:
    """The mean and the second moments of the rows that a weight has met, by convolution group."""

    def __init__(self, groups: int, inputs: int) -> None:
        count = -(-inputs // _MOST_INPUTS)
        self.parts = [slice(i * inputs // count, (i + 1) * inputs // count) for i in range(count)]
        self.sums = np.zeros((groups, inputs))
        self.count = 0
        self._squares: list[Array | float] = [0.0] * count
        self._pending: list[Array] = []
        self._random = np.random.default_rng(0)

    def add(self, op: TensorOp, x: Array) -> None:
        """Takes in a sample of the rows, or windows, that `op` multiplies by its weight."""
        places, groups = op.output.shape[:-1], len(self.sums)
        if op.kind is nn.conv:
            x = _windows(x, op)
        total = math.prod(places)
        chosen = self._random.choice(total, min(total, _ROWS_PER_SAMPLE), replace=False)
        rows = x[np.unravel_index(chosen, places)] if places else x
        rows = rows.reshape(len(chosen), -1, groups, op.inputs[1].shape[-1]).transpose(2, 0, 1, 3)
        self._pending.append(np.array(rows, F32, order="C").reshape(groups, len(chosen), -1))
        self.count += len(chosen)
        if sum(rows.shape[1] for rows in self._pending) >= min(_ROWS_AT_ONCE, self.sums.shape[1]):
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            rows, self._pending = np.concatenate(self._pending, 1), []
            self.sums += rows.sum(1)
            for index, part in enumerate(self.parts):
                self._squares[index] += rows[..., part].swapaxes(1, 2) @ rows[..., part]

    def mean(self) -> Array | None:
        self._flush()
        return self.sums / self.count if self.count >= _FEWEST_ROWS_FOR_MEAN else None

    def hessian(self, index: int, centered: bool) -> Array:
        """The damped second moments of one part of the inputs, as [groups, inputs, inputs]."""
        mean = self.mean()
        hessian = np.asarray(self._squares[index] / self.count)
        size = hessian.shape[-1]
        diagonal = hessian.reshape(len(hessian), -1)[:, :: size + 1]
        noise = 1e-4 * diagonal  # of float32, which centering lays bare
        if centered and mean is not None:
            mean = mean[:, self.parts[index]].astype(F32)
            hessian -= mean[:, :, None] * mean[:, None]
        # With few rows, most of the correlations are chance.
        shrinkage = 0.02 + min(0.5 * size / self.count, 1)
        variance = np.maximum(diagonal, 0)
        typical = np.median(variance, -1, keepdims=True) + 0.01 * variance.mean(-1, keepdims=True)
        diagonal += 0.01 * variance + shrinkage * typical + noise + 1e-30
        return hessian


def _windows(x: Array, conv: TensorOp) -> Array:
    """A view of a convolution's input as [batch, *result space, *kernel, channels]."""
    attrs, space = conv.attrs, tuple(range(1, x.ndim - 1))
    if any((*attrs["before"], *attrs["after"])):
        x = np.pad(x, [(0, 0), *zip(attrs["before"], attrs["after"]), (0, 0)])
    kernel = zip(conv.inputs[1].shape[1:-1], attrs["dilations"])
    field = [(size - 1) * dilation + 1 for size, dilation in kernel]
    windows = np.moveaxis(sliding_window_view(x, field, space), x.ndim - 1, -1)  # pyright: ignore
    return windows[:, *(slice(None, None, n) for n in attrs["strides"] + attrs["dilations"])]


def round_with_feedback(
    weight: Array, quantization: Quantization, moments: InputMoments, centered: bool
) -> Array:
    """The stored integers of a weight whose first axis has the output channels.

    With `centered`, the mean error is left for the bias to take.
    """
    groups, inputs = moments.sums.shape
    matrix = weight.reshape(groups, -1, inputs).swapaxes(1, 2)
    scales = quantization.scale.astype(F32).reshape(groups, matrix.shape[2], -1).swapaxes(1, 2)
    block, stored = inputs // scales.shape[1], np.empty(matrix.shape, quantization.storage)
    group = np.arange(groups)[:, None]
    for index, part in enumerate(moments.parts):
        order, feedback = _feedback(moments.hessian(index, centered))
        order += part.start
        for start in range(0, matrix.shape[2], _CHANNELS_AT_ONCE):
            channels = slice(start, start + _CHANNELS_AT_ONCE)
            columns, scale = matrix[group, order, channels], scales[..., channels]
            scale = scale[group, order // block] if block < inputs else scale
            scale = np.broadcast_to(scale, columns.shape)
            stored[group, order, channels] = _round_in_order(columns, scale, feedback, quantization)
    return np.ascontiguousarray(stored.swapaxes(1, 2)).reshape(weight.shape)


def _feedback(hessian: Array) -> tuple[Array, Array]:
    """The inputs from the strongest down, and how much each one answers the earlier errors."""
    rising = np.argsort(np.diagonal(hessian, axis1=1, axis2=2))
    group = np.arange(len(hessian))[:, None, None]
    try:
        lower = np.linalg.cholesky(hessian[group, rising[:, :, None], rising[:, None]])
    except np.linalg.LinAlgError:  # the squares overflowed
        return rising, np.zeros_like(hessian)
    lower = np.nan_to_num(lower / np.diagonal(lower, axis1=1, axis2=2)[:, None], copy=False)
    return rising[:, ::-1].copy(), np.ascontiguousarray(lower[:, ::-1, ::-1].swapaxes(1, 2))


def _round_in_order(columns: Array, scale: Array, feedback: Array, limits: Quantization) -> Array:
    """All are [groups, inputs, ...]. `columns` is overwritten with the rounding errors."""
    stored, has_zeros = np.empty(columns.shape, limits.storage), not columns.all()
    for start in range(0, columns.shape[1], _COLUMNS_AT_ONCE):
        batch = slice(start, start + _COLUMNS_AT_ONCE)
        wanted = columns[:, batch] + feedback[:, batch, :start] @ columns[:, :start]
        for k in range(start, start + wanted.shape[1]):
            recent = feedback[:, k : k + 1, start:k] @ columns[:, start:k]
            levels = np.rint((wanted[:, k - start] + recent[:, 0]) / scale[:, k])
            if has_zeros:  # a pruned weight stays sparse
                levels *= columns[:, k] != 0
            stored[:, k] = np.minimum(np.maximum(levels, limits.lowest), limits.highest, out=levels)
            columns[:, k] -= levels * scale[:, k]
    return stored
