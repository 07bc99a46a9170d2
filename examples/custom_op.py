"""A custom PyTorch op, from the importer to both targets.

python examples/custom_op.py  # writes snake.pt2
fxdsl compile snake.pt2 --load examples/custom_op.py -t tosa -o plain.tosa --check
fxdsl compile snake.pt2 --load examples/custom_op.py -t my-tosa -o custom.tosa
"""

from dataclasses import replace

import numpy as np
import torch

from fxdsl.dialects import nn
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.nn.shapes import broadcasting
from fxdsl.dialects.types import FLOATS
from fxdsl.driver.registry import find_target
from fxdsl.frontend.table import imports
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.rules import RuleSet, rule
from fxdsl.targets.qnn.dialect import declare_wrapper
from fxdsl.targets.qnn.htp import OpPackage
from fxdsl.targets.tosa import dialect as tosa


@torch.library.custom_op("mylib::snake", mutates_args=())
def torch_snake(x: torch.Tensor, alpha: float) -> torch.Tensor:
    return x + torch.sin(alpha * x) ** 2 / alpha


torch_snake.register_fake(lambda x, alpha: torch.empty_like(x))


# The nn op. Its reference implementation serves the interpreter, constant folding and calibration.
@define_op("nn.snake", broadcasting(FLOATS), elementwise=True)
def snake(x, *, alpha: float):
    """x + sin(alpha * x)^2 / alpha"""
    return x + np.sin(alpha * x) ** 2 / alpha


@imports("mylib::snake")
def import_snake(x, alpha):
    return snake(x, alpha=alpha)


# With a decomposition, it compiles for every target.
@DECOMPOSITIONS.rule(snake)
def decompose_snake(x, alpha):
    wave = nn.sin(x * alpha)
    return x + wave * wave * (1 / alpha)


def extended(name, lowering, **fields):
    """A built-in target that tries one more rule first."""
    base = find_target(name)
    return replace(base, name=f"my-{name}", rules=RuleSet.of(name, lowering, base.rules), **fields)


# For a TOSA consumer that implements the op itself.
@rule(snake)
def snake_to_tosa(x, alpha, op):
    names = {"domain_name": "mylib", "operator_name": "snake"}
    return tosa.custom(x, **names, implementation_attrs=f"alpha={alpha}", out=op.output.type)


MY_TOSA = extended("tosa", snake_to_tosa)

# For an op package that you have built with Qualcomm's SDK.
PACKAGE = OpPackage("MyOps", "MyOpsInterfaceProvider", x86_64="libQnnMyOps.so")
Snake = declare_wrapper("Snake", "x", {"alpha": float}, package=PACKAGE.name)


@rule(snake)
def snake_to_qnn(x, alpha, op):
    return Snake(x, alpha=alpha, out=op.output.type)


MY_QNN = extended("qnn", snake_to_qnn, packages=(PACKAGE,))


class Model(torch.nn.Linear):
    def forward(self, x):
        return torch_snake(super().forward(x), 0.5)


if __name__ == "__main__":
    torch.export.save(torch.export.export(Model(8, 16), (torch.randn(4, 8),)), "snake.pt2")
