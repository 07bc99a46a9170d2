"""Rounding a weight so that the errors cancel on typical inputs.

This is GPTQ's idea (Frantar et al., 2022): round some columns, and let the later ones make up for
the error. Here the inputs' covariance is a few rows and a diagonal, never a full matrix, so time
and memory stay linear in the size of the weight.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import F32, Array, Quantization

_RANK = 64
_ROWS_PER_SAMPLE = 256
_BATCHES = 24
"""The columns are rounded in this many steps."""
_CHANNELS_AT_ONCE = 256
"""Enough for fast matrix products, and few enough for the cache."""


def is_matrix_product(op: TensorOp) -> bool:
    return op.kind is nn.linear or (op.kind is nn.conv and op.attrs["groups"] == 1)


class InputSketch:
    """A few rows whose covariance is, on average, that of all rows that a weight has met."""

    def __init__(self, inputs: int) -> None:
        self.rows = np.zeros((_RANK, inputs), F32)
        self.count = 0
        self.random = np.random.default_rng(0)

    def add(self, op: TensorOp, x: Array) -> None:
        """Takes in a sample of the rows, or windows, that `op` multiplies by its weight."""
        places = op.output.shape[:-1]
        if op.kind is nn.conv:
            x = _windows(x, op)
        total = math.prod(places)
        chosen = self.random.choice(total, min(total, _ROWS_PER_SAMPLE), replace=False)
        rows = x[np.unravel_index(chosen, places)] if places else x
        mixing = np.zeros((_RANK, len(chosen)), F32)
        columns = np.arange(len(chosen))
        mixing[(self.count + columns) % _RANK, columns] = self.random.choice((-1, 1), len(chosen))
        self.rows += mixing @ rows.reshape(len(chosen), self.rows.shape[1]).astype(F32, copy=False)
        self.count += len(chosen)


def _windows(x: Array, conv: TensorOp) -> Array:
    """A view of a convolution's input as [batch, *result space, *kernel, channels]."""
    attrs, space = conv.attrs, tuple(range(1, x.ndim - 1))
    padded = np.pad(x, [(0, 0), *zip(attrs["before"], attrs["after"]), (0, 0)])
    reach = nn.reach(conv.inputs[1].shape[1:-1], attrs["dilations"])
    windows = np.moveaxis(sliding_window_view(padded, reach, space), x.ndim - 1, -1)  # pyright: ignore
    return windows[:, *(slice(None, None, n) for n in attrs["strides"] + attrs["dilations"])]


def round_with_feedback(weight: Array, quantization: Quantization, sketch: InputSketch) -> Array:
    """The stored integers of a weight whose first axis has the output channels."""
    matrix = weight.reshape(len(weight), -1)
    scales = quantization.scale.astype(F32).reshape(len(matrix), -1)
    block = matrix.shape[1] // scales.shape[1]
    stored, batches = np.empty(matrix.shape, quantization.storage), _batches(sketch.rows)
    for start in range(0, len(matrix), _CHANNELS_AT_ONCE):
        channels = slice(start, start + _CHANNELS_AT_ONCE)
        columns, scale = (np.array(a[channels].T, F32, order="C") for a in (matrix, scales))
        error = np.zeros((_RANK, columns.shape[1]), F32)
        for batch, inputs, gains in batches:
            wanted, step = columns[batch], scale[batch // block] if len(scale) > 1 else scale
            steps = np.rint((wanted - gains @ error) / step)
            columns[batch] = np.clip(steps, quantization.lowest, quantization.highest, out=steps)
            error += inputs @ (steps * step - wanted)
        stored[channels] = columns.astype(stored.dtype).T
    return stored.reshape(weight.shape)


def _batches(rows: Array) -> list[tuple[Array, Array, Array]]:
    """Columns from the strongest inputs down, those inputs, and how each answers the error."""
    energy = np.square(rows, dtype=float).sum(0)
    # As much again as a typical input counts as unrelated noise, so that a few rows do not overfit.
    damping = np.median(energy) + 1e-4 * energy.mean() + 1e-30
    covariance, batches = damping * np.eye(_RANK), []
    for batch in np.array_split(np.argsort(energy), min(_BATCHES, len(energy))):
        inputs = rows[:, batch]
        covariance += inputs.astype(float) @ inputs.T
        batches.append((batch, inputs, np.linalg.solve(covariance, inputs).T.astype(F32)))
    return batches[::-1]
