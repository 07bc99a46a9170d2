"""PyTorch's own samples of its ops, from the `op_db` of its test suite."""

import random
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

# The import would otherwise freeze torch's backend flags for the rest of the process.
with mock.patch("torch.backends.disable_global_flags"):
    from torch.testing._internal.common_methods_invocations import op_db

OP_INFOS = {info.full_name: info for info in op_db}

# The entries that reach a Core ATen op under another name.
_OTHER_NAMES = """
    _native_batch_norm_legit __getitem__ cdist log_softmax softmax to
    float half int long bool
"""
_FUNCTIONAL = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d
    batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d elu
    embedding embedding_bag gelu hardtanh interpolate.bilinear interpolate.nearest leaky_relu
    max_pool2d max_pool3d pad.reflect pad.replicate pad.replicate_negative pdist relu
"""
# Results that are random or uninitialized cannot be compared, and gradients are not inference.
_LEFT_OUT = """
    empty empty_strided randn resize_ max_pool2d_with_indices_backward bmm.triton_optimized
"""
_NO_INFERENCE = re.compile(r"empty|backward|resize_|^jiterator|^torch\.ops|triton|^sparse")


def _is_core(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()
    return any(torch.Tag.core in getattr(packet, overload).tags for overload in overloads)


def other_ops() -> list[str]:
    """The entries beyond Core ATen, but for random, uninitialized and backward ops."""
    left_out = {*core_ops(), *_LEFT_OUT.split()}
    names = (name for name, info in OP_INFOS.items() if not _is_random(info))
    return sorted(name for name in names if name not in left_out and not _NO_INFERENCE.search(name))


def _is_random(info: Any) -> bool:
    """`op_db` runs such an op under a fixed seed. Attention is so only with dropout."""
    seeded = "wrapper_set_seed" in getattr(getattr(info.op, "__code__", None), "co_names", ())
    return seeded and "attention" not in info.name


def core_ops() -> list[str]:
    """The names of the `op_db` entries that test a Core ATen op."""
    names = {name for name, info in OP_INFOS.items() if _is_core(info.name)}
    names.update(_OTHER_NAMES.split(), (f"nn.functional.{name}" for name in _FUNCTIONAL.split()))
    return sorted(names.difference(_LEFT_OUT.split()))


class Call(torch.nn.Module):
    """One sample's call. Its tensors are the module's inputs, and the rest is fixed."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.function = function
        leaves, self.spec = tree_flatten((args, kwargs))
        self.fixed = {i: leaf for i, leaf in enumerate(leaves) if not torch.is_tensor(leaf)}

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        count = self.spec.num_leaves
        leaves = [self.fixed[i] if i in self.fixed else next(given) for i in range(count)]
        args, kwargs = tree_unflatten(leaves, self.spec)
        return self.function(*args, **kwargs)


@dataclass(frozen=True)
class Case:
    """One sample of one op on one element type."""

    op: str
    dtype: str
    index: int

    def __str__(self) -> str:
        return f"{self.op}/{self.dtype}/{self.index}"

    @property
    def sample(self) -> Any:
        return _samples(self.op, self.dtype)[self.index]

    def build(self) -> tuple[Call, tuple[torch.Tensor, ...]]:
        """The module and its inputs."""
        args, kwargs = (self.sample.input, *self.sample.args), self.sample.kwargs
        tensors = tuple(filter(torch.is_tensor, tree_flatten((args, kwargs))[0]))
        return Call(OP_INFOS[self.op].op, args, kwargs), tensors


@cache
def _samples(op: str, dtype: str) -> list[Any]:
    """Floats are rounded to float16 values, so that every target sees the very same inputs."""
    info, element = OP_INFOS[op], getattr(torch, dtype)
    if element not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    random.seed(0)
    samples = list(info.sample_inputs("cpu", element, set_seed=False))  # seeding each one is slow
    for leaf in tree_flatten([(s.input, s.args, s.kwargs) for s in samples])[0]:
        if torch.is_tensor(leaf) and leaf.dtype == torch.float32:
            with suppress(RuntimeError):  # a broadcast view cannot be written
                leaf.detach().copy_(leaf.half())
    return samples


def cases(ops: list[str], dtypes: list[str], limit: int | None = None) -> Iterator[Case]:
    """Every sample, or a seeded choice of `limit` per op and type. A higher limit only adds."""
    for op in ops:
        for dtype in dtypes:
            indices = list(range(len(_samples(op, dtype))))
            random.Random(f"{op}/{dtype}").shuffle(indices)
            yield from (Case(op, dtype, index) for index in sorted(indices[:limit]))
