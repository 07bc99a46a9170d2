"""Rounding a weight so that the errors cancel on typical inputs.

This is GPTQ (Frantar et al., 2022) in the LDL form of QuIP (Chee et al., 2023, section 3.1): round
one column at a time, and let the later ones make up for the error so far.
"""

import math

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from fxdsl.dialects import nn
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import F32, Array, Quantization
from fxdsl.frontend.tensors import TORCH_DTYPES, to_torch

_MOST_INPUTS = 1536
"""More inputs than this are rounded in independent parts, so that time and memory stay linear."""
_ROWS_PER_SAMPLE = 256
_ROWS_AT_ONCE = 1024
_FEWEST_ROWS_FOR_MEAN = 16
_COLUMNS_AT_ONCE, _CHANNELS_AT_ONCE = 8, 2048


class InputMoments:
    """The mean and the second moments of the rows that a weight has met, by convolution group."""

    def __init__(self, groups: int, inputs: int) -> None:
        count = -(-inputs // _MOST_INPUTS)
        self.parts = [slice(i * inputs // count, (i + 1) * inputs // count) for i in range(count)]
        self.sums = np.zeros((groups, inputs))
        self.count = 0
        self._squares: list[Tensor | float] = [0.0] * count
        self._pending: list[Tensor] = []
        """Rows, which take less memory than their squares while they are few."""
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
        rows = np.array(rows, F32, order="C").reshape(groups, len(chosen), -1)
        self._pending.append(torch.from_numpy(rows))
        self.sums += rows.sum(1)
        self.count += len(chosen)
        if sum(rows.shape[1] for rows in self._pending) >= min(_ROWS_AT_ONCE, self.sums.shape[1]):
            self._squares = [*map(self._all_squares, range(len(self.parts)))]
            self._pending = []

    def _all_squares(self, index: int) -> Tensor:
        if not self._pending:
            return torch.as_tensor(self._squares[index]).clone()
        rows = torch.cat([rows[..., self.parts[index]] for rows in self._pending], 1)
        return (rows.mT @ rows).add_(self._squares[index])

    def mean(self) -> Array | None:
        return self.sums / self.count if self.count >= _FEWEST_ROWS_FOR_MEAN else None

    def hessian(self, index: int, mean: Array | None) -> Tensor:
        """One part's damped second moments about `mean`, as [groups, inputs, inputs]."""
        hessian = self._all_squares(index).div_(self.count)
        size = hessian.shape[-1]
        diagonal = hessian.diagonal(dim1=1, dim2=2).numpy()
        noise = 1e-4 * diagonal  # of float32, which centering lays bare
        if mean is not None:
            center = torch.from_numpy(mean[:, None, self.parts[index]].astype(F32))
            hessian.baddbmm_(center.mT, center, alpha=-1)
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
    weight: Array, quantization: Quantization, moments: InputMoments, has_bias: bool
) -> tuple[Array, Array | None]:
    """The stored integers of a weight whose first axis has the output channels.

    If a bias can take it, the mean error of each channel is left over, and is the second result
    (bias correction: Nagel et al., 2019, section 4.2).
    """
    (groups, inputs), mean = moments.sums.shape, moments.mean() if has_bias else None
    matrix = to_torch(weight).reshape(groups, -1, inputs)
    scales = torch.from_numpy(quantization.scale.astype(F32)).reshape(*matrix.shape[:2], -1)
    block, stored = inputs // scales.shape[2], np.empty(matrix.shape, quantization.storage)
    offset = torch.zeros(groups, 1, matrix.shape[1])
    for index, part in enumerate(moments.parts):
        order, feedback = _feedback(moments.hessian(index, mean))
        for start in range(0, matrix.shape[1], _CHANNELS_AT_ONCE):
            channels = slice(start, start + _CHANNELS_AT_ONCE)
            columns = _rows(matrix[:, channels, part].mT, order).float()
            scale = _rows(scales[:, channels].mT, (order + part.start) // block)
            levels = _round_in_order(columns, scale, feedback, quantization)
            to_torch(stored)[:, channels, part] = _rows(levels, order.argsort()).mT
            if mean is not None:
                means = torch.from_numpy(mean[:, part]).float().gather(1, order)
                offset[..., channels] -= means[:, None] @ columns
    return stored.reshape(weight.shape), None if mean is None else offset.numpy().ravel()


def _rows(matrices: Tensor, indices: Tensor) -> Tensor:
    """Some rows of each matrix, in a new tensor."""
    starts = torch.arange(len(matrices))[:, None] * matrices.shape[1]
    rows = matrices.flatten(0, 1).contiguous().index_select(0, (indices + starts).flatten())
    return rows.unflatten(0, indices.shape)


def _feedback(hessian: Tensor) -> tuple[Tensor, Tensor]:
    """The inputs from the strongest down, and how much each one answers the earlier errors."""
    rising = hessian.diagonal(dim1=1, dim2=2).argsort(stable=True)
    permuted = _rows(hessian, rising).gather(2, rising[:, None].expand_as(hessian))
    lower, failures = torch.linalg.cholesky_ex(permuted)
    if failures.any():  # the squares overflowed
        return rising, torch.zeros_like(hessian)
    feedback = (lower.mT / lower.diagonal(dim1=1, dim2=2)[..., None]).nan_to_num_()
    return rising.flip(1), feedback.flip(1, 2)


def _round_in_order(
    columns: Tensor, scale: Tensor, feedback: Tensor, limits: Quantization
) -> Tensor:
    """All are [groups, inputs, ...]. `columns` is overwritten with the rounding errors."""
    wanted = columns.clone()
    # NumPy takes less time than torch to start an op on one row.
    levels, errors, steps, answers = (x.numpy() for x in (wanted, columns, scale, feedback))
    has_zeros = not errors.all()
    for k in range(columns.shape[1]):
        level, error, step = levels[:, k], errors[:, k], steps[:, k]
        if recent := k % _COLUMNS_AT_ONCE:
            done = slice(k - recent, k)
            level += np.einsum("gi,gic->gc", answers[:, k, done], errors[:, done])
        elif k:  # as in a binary tree, each half answers the one before it in one large product
            size = k & -k
            done, coming = slice(k - size, k), slice(k, k + size)
            wanted[:, coming].baddbmm_(feedback[:, coming, done], columns[:, done])
        np.rint(np.divide(level, step, out=level), out=level)
        if has_zeros:  # a pruned weight stays sparse
            level *= error != 0
        np.minimum(np.maximum(level, limits.lowest, out=level), limits.highest, out=level)
        error -= level * step
    return wanted.to(TORCH_DTYPES[limits.storage])
