"""An op with no torch kernel, run on its NumPy reference implementation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from fxdsl.dialects.evaluation import evaluate_all
from fxdsl.dialects.ir import TensorOp
from fxdsl.dialects.types import F32, tensor
from fxdsl.frontend.tensors import to_numpy, to_torch


def run_reference(
    op: TensorOp, tensors: Sequence[Tensor], attrs: Mapping[str, Any]
) -> list[Tensor]:
    """The op's results before they are quantized. No gradient passes through."""
    arrays = [to_numpy(x.detach()) for x in tensors]
    given = [tensor(array.shape, array.dtype) for array in arrays]
    types = [tensor(v.shape, F32 if v.quant else v.dtype) for v in op.outputs]
    return [to_torch(np.array(x)) for x in evaluate_all(op.kind, arrays, given, types, attrs)]
