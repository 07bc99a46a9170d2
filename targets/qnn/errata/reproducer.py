"""Reproducers: the smallest `nn` modules on which HTP shows an erratum."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import F16, F32, I32, U8, Array, DType, Quantization, Shape, tensor

Input = Shape | Array | Callable[[np.random.Generator], Array]
"""An array, a function that draws one, or a shape, which stands for normal noise."""


class Reproducer:
    """`build` makes `nn` ops of one value per input. Nothing is built or drawn until asked for."""

    def __init__(
        self,
        build: Callable[..., Value | Sequence[Value]],
        *inputs: Input,
        quantize: str | None = None,
        target: str = "qnn",
    ) -> None:
        self._build, self._inputs, self.quantize, self.target = build, inputs, quantize, target

    def inputs(self) -> list[Array]:
        random = np.random.default_rng(0)
        drawn = (normal(*x) if isinstance(x, tuple) else x for x in self._inputs)
        return [np.asarray(x(random) if callable(x) else x) for x in drawn]

    def module(self) -> ModuleOp:
        function = Function.create("forward", [tensor(x.shape, x.dtype) for x in self.inputs()])
        with Builder(function.block):
            results = self._build(*function.inputs)
        function.set_outputs([results] if isinstance(results, Value) else results)
        return ModuleOp([function.op])

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `fxdsl.compile`."""
        if self.quantize is None:
            return {"target": self.target}
        calibration = [tuple(self.inputs())]
        return {"target": self.target, "quantize": self.quantize, "calibration": calibration}


def normal(*shape: int, scale: float = 1, mean: float = 0) -> Callable[..., Array]:
    """Noise that float16 holds exactly, so that HTP starts from the reference's numbers."""
    return lambda random: random.normal(mean, scale, shape).astype(F16).astype(F32)


def integers(*shape: int, below: int, least: int = 0, dtype: DType = I32) -> Callable[..., Array]:
    return lambda random: random.integers(least, below, shape).astype(dtype)


def flags(*shape: int) -> Callable[..., Array]:
    return lambda random: random.random(shape) < 0.5


def floats(*values: float) -> Array:
    return np.array(values, F32)


def weights(*shape: int) -> Value:
    """A constant of noise, scaled so that a layer keeps the magnitude of its input."""
    scale = float(np.prod(shape[1:])) ** -0.5
    return nn.const(normal(*shape, scale=scale)(np.random.default_rng(shape)))


def rounded(x: Value, scale: float, zero_point: int = 0, storage: DType = U8) -> Value:
    """x quantized and dequantized, as in a model that brings its own scales."""
    return quant.dequantize(quant.quantize(x, quant=Quantization.of(storage, scale, zero_point)))


def channels_first(x: Value) -> Value:
    return nn.transpose(x, perm=(0, x.rank - 1, *range(1, x.rank - 1)))


def window(x: Value, **sizes: int | Shape) -> dict[str, Shape]:
    """The attributes of a window over x, with one number for all axes, and `pad` for both ends."""
    pad = sizes.pop("pad", 0)
    sizes = {"strides": 1, "before": pad, "after": pad, **sizes}
    return {name: (n,) * (x.rank - 2) if isinstance(n, int) else n for name, n in sizes.items()}


def conv(x: Value, outputs: int, kernel: int | Shape, groups: int = 1, **sizes: Any) -> Value:
    """A convolution with random weights. `sizes` are as in `window`."""
    attrs = window(x, kernel=kernel, **{"dilations": 1, **sizes})
    weight = weights(outputs, *attrs.pop("kernel"), x.shape[-1] // groups)
    return nn.conv(x, weight, weights(outputs), groups=groups, **attrs)
