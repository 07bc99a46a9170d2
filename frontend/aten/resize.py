"""Interpolation. PyTorch itself tells where each mode samples, by resizing a probe."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.dialects.nn.windows import sample_points
from fxdsl.dialects.types import F32, F64, Array, TensorType
from fxdsl.frontend.aten.windows import channels_last, mix_along
from fxdsl.frontend.operands import cast
from fxdsl.frontend.table import imports, refuse_unless

_MODES = {
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": "upsample_nearest2d",
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": (
        "_upsample_nearest_exact2d"
    ),
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": "upsample_bilinear2d",
    "upsample_bicubic2d": "upsample_bicubic2d",
    "_upsample_bilinear2d_aa": "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa": "_upsample_bicubic2d_aa",
}
"""Each family of ops, and its member for two dimensions."""

Probe = Callable[[Array], Array]


def upsample(name: str, x: Value, _: Any, *options: Any, out: TensorType) -> Value:
    is_nearest, count = "nearest" in name, x.rank - 2
    refuse_unless(x.is_float or is_nearest, "only floats can be interpolated")
    aligned, scales = ((), options) if is_nearest else (options[:1], options[1:])
    scales = scales[0] if scales and isinstance(scales[0], list | tuple) else scales
    axes = list(zip(range(2, x.rank), [*scales, *[None] * count]))

    def probe(axis: int, scale: float | None, rows: Array) -> Array:
        image, size = torch.from_numpy(rows)[None, :, None], [1, out.shape[axis]]
        return getattr(torch.ops.aten, name)(image, size, *aligned, None, scale)[0, :, 0].numpy()

    probes = {axis: partial(probe, axis, scale) for axis, scale in axes}
    mode = "nearest" if is_nearest else "aligned" if any(aligned) else "linear"
    if x.is_float and "cubic" not in name and "_aa" not in name:
        is_plain = (_samples_as(mode, probes[axis], x.shape[axis]) for axis in probes)
        if all(is_plain):
            return channels_last(x, count, partial(nn.resize, space=out.shape[2:], mode=mode))
    for axis, resized in probes.items():
        if is_nearest:
            x = nn.gather(x, nn.const(_places(resized, x.shape[axis]).astype(int)), axis=axis)
        else:
            x = mix_along(x, axis, resized(np.eye(x.shape[axis], dtype=F32)))
    return cast(x, out.dtype)


def _places(resized: Probe, size: int, dtype: Any = F32) -> Array:
    return resized(np.arange(size, dtype=dtype)[None])[0]


def _samples_as(mode: str, resized: Probe, size: int) -> bool:
    """Whether `nn.resize` samples the same places, which a given scale factor may shift."""
    places = _places(resized, size, F32 if mode == "nearest" else F64)
    first, second, weight = sample_points(size, len(places), mode)
    return np.allclose(places, first + (second - first) * weight, rtol=0, atol=1e-6)


for _names, _name in _MODES.items():
    imports(_names)(partial(upsample, _name))
