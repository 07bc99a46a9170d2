"""Running `nn` and `quant` IR on torch tensors."""

from fxdsl.frontend.kernels.interpreter import TorchInterpreter
from fxdsl.frontend.kernels.ops import KERNELS, rounded_to, run_op
from fxdsl.frontend.kernels.quantized import dequantize, fake_quantize, quantize

__all__ = [
    "KERNELS",
    "TorchInterpreter",
    "dequantize",
    "fake_quantize",
    "quantize",
    "rounded_to",
    "run_op",
]
