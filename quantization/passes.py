"""The quantization pass that needs no data."""

from fxdsl.lowering.passes import define_pass
from fxdsl.quantization.fusion import FUSION, fuse_quantization

FUSE_QUANTIZATION = define_pass(FUSION.name, FUSION)(fuse_quantization)
