"""Random programs: a chain of snippets, each run in PyTorch as it is drawn."""

import random
import warnings
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # defines the quantized_decomposed ops
from torch.utils._python_dispatch import _disable_current_modes

from fxdsl.frontend.tensors import to_numpy
from tests.fuzz.layers import LAYERS
from tests.fuzz.snippets import SNIPPETS
from tests.fuzz.tracing import Tracer

SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17)
WIDE_SIZES = (32, 33, 45, 64, 96)
"""NPUs work in tiles, so they take other paths from these sizes on."""
RANKS = (0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 5, 5, 6)
DTYPES = (torch.float32,) * 12 + (torch.float16,) * 2 + (torch.bfloat16, torch.int32, torch.int64)
DTYPES += (torch.bool, torch.uint8, torch.int8)
LARGEST_SIZE, LARGEST_VALUE, LARGEST_REAL_SIZE = 6000, 3000, 1 << 20
STYLES = (
    *[lambda normal: normal] * 4,
    lambda normal: np.round(normal * 3) / 2,  # ties and zeros
    lambda normal: np.abs(normal) + 0.25,
    lambda normal: normal * 0.02,
    lambda normal: normal * 12,
    lambda normal: normal + 4,
)


@dataclass
class Graph:
    seed: int
    program: torch.export.ExportedProgram
    inputs: list[np.ndarray]
    expected: list[np.ndarray]


class Draw(random.Random):
    """What a snippet draws its numbers, axes and other tensors from."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numpy, self.tracer, self.pool = np.random.default_rng(seed), Tracer(), []
        self.may_miss = self.rounds_weights = False

    def pick(self, *options):
        return self.choice(options)

    def chance(self, probability=0.5):
        return self.random() < probability

    def near(self, usual, *others):
        """What a rule looks for or, at most once in a snippet, something like it."""
        if not (self.may_miss and self.chance(0.4)):
            return usual
        self.may_miss = False
        return self.choice(others or (usual * 1.05, -usual, usual + 1))

    def size(self):
        return self.choice(SIZES)

    def shape(self):
        shape = [self.size() for _ in range(self.choice(RANKS))]
        while np.prod(shape) > LARGEST_SIZE / 8:
            shape[shape.index(max(shape))] //= 2
        if shape and self.chance(0.3):
            shape[self.pick(-1, self.randrange(len(shape)))] = self.choice(WIDE_SIZES)
            while np.prod(shape) > LARGEST_SIZE / 2:
                shape[shape.index(sorted(shape)[-2])] //= 2
        if shape and self.chance(0.015):
            shape[self.randrange(len(shape))] = 0
        return shape

    def axis(self, x):
        return self.pick(-1, self.randint(-max(x.ndim, 1), max(x.ndim, 1) - 1))

    def axes(self, x):
        some = self.sample(range(x.ndim), self.randint(1, x.ndim)) if x.ndim else [0]
        return self.pick([-1], [self.axis(x)], some)

    def number(self):
        return self.pick(0, 1, -1, 2, 3, 0.5, -0.25, 1.5, 6, 0.1, 0.0, 1.0)

    def tensor(self, shape, dtype, is_input=False, style=None):
        """Floats are exact in float16, so that every target starts from the same numbers."""
        values = (style or self.choice(STYLES))(self.numpy.standard_normal(tuple(shape)))
        if dtype == torch.bool:
            values = values > 0
        elif not dtype.is_floating_point and not style:
            values = np.round(values * 4) if dtype.is_signed else np.round(np.abs(values) * 4)
        with _disable_current_modes():
            tensor = torch.from_numpy(np.array(values, np.float16)).to(dtype)
        self.tracer.placeholder(tensor, is_input)
        return tensor

    def weight(self, x, *shape):
        weight = self.tensor(shape, x.dtype, self.chance(0.1), lambda normal: normal * 0.5)
        return self.rounded(weight, symmetric=True) if self.rounds_weights and shape[1:] else weight

    def rounded(self, x, symmetric=False):
        """Quantized and dequantized, with a range that about fits."""
        limits = (-127, 127) if symmetric else self.pick((-128, 127), (-128, 127), (0, 255))
        with _disable_current_modes():
            magnitude = max(x.abs().max().item(), 0.01) * self.pick(1, 1, 0.7, 1.5)
        zero = 0 if symmetric else limits[0] + self.pick(128, 128, 100, 0)
        grid = (
            float(np.float32(magnitude / 127)),
            zero,
            *limits,
            torch.int8 if limits[0] else torch.uint8,
        )
        ops = torch.ops.quantized_decomposed
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)

    def indices(self, shape, size, distinct=False):
        def draw(normal):
            return self.numpy.choice(size, normal.shape, replace=not distinct)

        return self.tensor(shape, torch.int64, self.chance(), draw)

    def like(self, x, dtype=None):
        """A tensor that broadcasts against `x`: an earlier one, a weight or a new input."""
        dtype = dtype or x.dtype
        earlier = [t for t in self.pool if (t.shape, t.dtype) == (x.shape, dtype)]
        if earlier and self.chance(0.35):
            return self.choice(earlier)
        axis = self.randrange(max(x.ndim, 1))
        one_axis = [n if i == axis else 1 for i, n in enumerate(x.shape)]
        mixed = [self.pick(n, 1) for n in x.shape]
        shape = self.pick(x.shape, x.shape, x.shape[-1:], one_axis, mixed, (), [2, *mixed])
        return self.tensor(shape, dtype, self.chance(0.4))


def generate(seed):
    draw = Draw(seed)
    with (torch.inference_mode if draw.chance(0.6) else torch.no_grad)():
        draw.pool.append(draw.tensor(draw.shape(), draw.choice(DTYPES), is_input=True))
        steps, unused = draw.randint(1, 7), {}
        for attempt in range(6 * steps):
            x = draw.pool[-1] if draw.chance(0.8) else draw.choice(draw.pool)
            if (result := _apply_snippet(draw, x, attempt)) is not None:
                unused.pop(id(x), None)
                draw.pool.append(unused.setdefault(id(result), result))
            if len(draw.pool) > steps:
                break
        outputs = list(unused.values()) or draw.pool[:1]
        # A value with a second user is the commonest near miss.
        if draw.chance(0.25) and _is_tame(extra := draw.choice(draw.tracer.computed)):
            outputs += [extra] if _reaches(draw.tracer, extra, outputs) else []
        return _graph(seed, draw, outputs)


def generate_at_real_size(seed):
    """One ordinary layer, perhaps with an activation."""
    draw = Draw(seed)
    with torch.inference_mode():
        while True:
            with _attempting(draw, layer := draw.choice(LAYERS), 0):
                result = layer(draw)
                result = result[0] if isinstance(result, tuple) else result
                if 0 < result.numel() <= LARGEST_REAL_SIZE:
                    outputs = [result.relu() if draw.chance(0.25) else result]
                    break
        return _graph(seed, draw, outputs)


def _graph(seed, draw, outputs):
    program, inputs = draw.tracer.program(outputs)
    return Graph(seed, program, [*map(to_numpy, inputs)], [*map(to_numpy, outputs)])


@contextmanager
def _attempting(draw, snippet, line):
    """Traces a snippet. PyTorch itself says, by an error, which ones do not fit their operands."""
    draw.tracer.meta = {"stack_trace": f'File "{snippet.__name__}", line {line + 1}'}
    misfits = RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError, AssertionError
    with suppress(*misfits), warnings.catch_warnings(action="ignore"), draw.tracer:
        yield


def _apply_snippet(draw, x, line):
    snippet, draw.may_miss = draw.choice(SNIPPETS), draw.chance(0.3)
    result = None
    with _attempting(draw, snippet, line):
        result = snippet(draw, x)
    return result if isinstance(result, torch.Tensor) and _is_tame(result) else None


def _is_tame(tensor):
    """Whether every target has the range for it."""
    if tensor.numel() > LARGEST_SIZE or tensor.dtype == torch.float64:
        return False
    return bool((tensor.float().abs() <= LARGEST_VALUE).all())


def _reaches(tracer, tensor, outputs):
    nodes, goals = [tracer.node_of(tensor)], set(map(tracer.node_of, outputs))
    for node in nodes:
        nodes += [user for user in node.users if user not in nodes]
    return not goals.isdisjoint(nodes)
