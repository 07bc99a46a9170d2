"""The torch kernels, against the NumPy reference implementations."""

import numpy as np
import pytest
import torch
from xdsl.dialects.builtin import ModuleOp

import fxdsl
from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import LARGE
from fxdsl.dialects.function import Function
from fxdsl.dialects.interpreter import Interpreter, interpret
from fxdsl.dialects.kinds import define_op
from fxdsl.dialects.types import BF16, BOOL, F16, F32, I8, I32, U8, U16, Quantization, tensor
from fxdsl.frontend.kernels import KERNELS, TorchInterpreter, fake_quantize
from tests.support import Call, assert_matches, export

RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.normal(0, 2, shape).astype(F32)


def i(*shape, low=0, high=4, dtype=I32):
    return RANDOM.integers(low, high, shape).astype(dtype)


def window(rank, **changes):
    ones, zeros = [1] * rank, [0] * rank
    return {"strides": ones, "before": zeros, "after": zeros, "dilations": ones, **changes}


def pool(kernel, **changes):
    return {"kernel": kernel, **window(len(kernel), **changes)}


def mean_pool(kernel, **changes):
    return {key: value for key, value in pool(kernel, **changes).items() if key != "dilations"}


def kinds(names):
    return [getattr(nn, name) for name in names.split()]


ARITHMETIC = kinds("add sub mul div pow maximum minimum equal greater greater_equal")
UNARY = kinds(
    "neg abs exp log sqrt rsqrt reciprocal sin cos atan tanh erf sigmoid floor ceil round identity "
    "gelu silu hardsigmoid hardswish elu softplus"
)
MASK = np.where(np.arange(3)[:, None] > np.arange(5), 0, -np.inf).astype(F32)
UNEVEN = {"strides": [2, 1], "before": [0, 3], "after": [1, 2], "dilations": [1, 2]}
EVEN = {"strides": [2, 2], "before": [1, 1], "after": [1, 1]}

CASES = [
    *((kind, [f(3, 4), f(4)], {}) for kind in ARITHMETIC),
    *((kind, [i(9, 4, low=-9), i(9, 4, low=-2)], {}) for kind in ARITHMETIC),
    *((kind, [f(3, 8)], {}) for kind in UNARY),
    *((kind, [i(8, low=-9), i(8)], {}) for kind in kinds("and_ or_ xor shift_left shift_right")),
    *(
        (kind, [x], {"axes": axes})
        for kind in kinds("sum prod amax amin")
        for x in (f(2, 3, 4), i(2, 3, 4, dtype=I8))
        for axes in ([], [0, 2])
    ),
    *((kind, [f(3, 4)], {"axis": 0}) for kind in kinds("cumsum softmax log_softmax reverse")),
    (nn.add, [i(4, dtype=U16), i(4, dtype=U16)], {}),
    (nn.not_, [i(8, high=2, dtype=BOOL)], {}),
    (nn.amax, [i(8, 2, high=2, dtype=BOOL)], {"axes": [1]}),
    (nn.mean, [f(2, 3, 4)], {"axes": [1]}),
    (nn.cast, [f(8)], {"dtype": I8}),
    (nn.select, [i(4, high=2, dtype=BOOL), f(3, 4), f()], {}),
    (nn.clamp, [f(8)], {"min": 0}),
    (nn.clamp, [f(8)], {"min": -1, "max": 1e300}),
    (nn.clamp, [i(8, dtype=U8)], {"max": 2}),
    (nn.gelu, [f(8)], {"approximate": True}),
    (nn.leaky_relu, [f(8)], {"slope": 0.2}),
    (nn.elu, [f(8)], {"alpha": 0.5}),
    (nn.argmax, [i(3, 9)], {"axis": 1, "dtype": I32}),
    (nn.argsort, [i(3, 9)], {"axis": 1, "count": 4, "descending": True}),
    (nn.reshape, [f(2, 6)], {"shape": [3, 4]}),
    (nn.transpose, [f(2, 3, 4)], {"perm": [2, 0, 1]}),
    (nn.broadcast, [f(3, 1)], {"shape": [2, 3, 4]}),
    (nn.slice, [f(2, 9)], {"axis": 1, "start": 1, "stop": 8, "step": 3}),
    (nn.concat, [f(2, 3), f(2, 1)], {"axis": 1}),
    (nn.pad, [f(2, 3)], {"before": [1, 0], "after": [2, 3], "value": 1.5}),
    (nn.pad, [i(3, high=2, dtype=BOOL)], {"before": [1], "after": [2], "value": 1}),
    (nn.gather, [f(4, 3), i(2, 5, dtype=U8)], {"axis": 0}),
    (nn.gather, [f(2, 4, 3), i()], {"axis": 1}),
    (nn.gather_elements, [f(2, 4), i(2, 7)], {"axis": 1}),
    (nn.scatter, [f(2, 4), np.array([3, 1]), f(2, 2)], {"axis": 1}),
    *(
        (nn.scatter_elements, [f(2, 4), i(2, 7), f(2, 7)], {"axis": 1, "reduce": reduce})
        for reduce in ("none", "add", "mul", "max", "min")
    ),
    (nn.matmul, [f(2, 1, 3, 4), f(5, 4, 2)], {}),
    (nn.matmul, [i(3, 4), i(4, 2)], {}),
    (nn.linear, [f(2, 3, 4), f(5, 4), f(5)], {}),
    (nn.rms_norm, [f(2, 3, 4), f(4)], {"axes": [2], "eps": 0.1}),
    (nn.layer_norm, [f(2, 3, 4), f(2, 4), f(2, 4)], {"axes": [0, 2], "eps": 0.1}),
    (nn.group_norm, [f(2, 3, 5, 4), f(4), f(4)], {"groups": 2, "eps": 0.1}),
    (nn.attention, [f(4, 3, 8), f(2, 5, 8), f(2, 5, 6), MASK], {"scale": 0.3}),
    (nn.attention, [f(2, 2, 3, 8), f(2, 2, 5, 8), f(2, 2, 5, 8), MASK], {"scale": 0.3}),
    (nn.conv, [f(2, 7, 4), f(6, 3, 2), f(6)], window(1, groups=2)),
    (nn.conv, [f(2, 7, 6, 4), f(3, 3, 2, 4)], UNEVEN),
    (nn.conv, [i(2, 7, 6, 4), i(3, 3, 2, 4), i(3)], UNEVEN),
    (nn.conv, [f(1, 7, 6, 4), f(4, 3, 3, 1)], window(2, groups=4, **EVEN)),
    (nn.conv, [f(1, 3, 3, 3, 3, 2), f(2, 2, 2, 2, 2, 2)], window(4)),
    (nn.conv_transpose, [f(2, 7, 6, 4), f(6, 3, 2, 2), f(6)], {**UNEVEN, "groups": 2}),
    (nn.conv_transpose, [f(1, 5, 2), f(3, 3, 2), f(3)], window(1, strides=[2], after=[-1])),
    (nn.conv_transpose, [f(1, 5, 2), f(3, 3, 2), f(3)], window(1, after=[-2])),
    (nn.max_pool, [f(2, 7, 6, 4)], pool([3, 4], **UNEVEN)),
    (nn.max_pool, [f(2, 7, 6, 4)], pool([3, 3], **EVEN)),
    (nn.max_pool, [i(2, 7, 4, low=-9, dtype=I8)], pool([3], before=[1])),
    (nn.avg_pool, [f(2, 7, 6, 4)], mean_pool([3, 4], **UNEVEN)),
    (nn.avg_pool, [f(2, 7, 6, 4)], mean_pool([3, 3], **EVEN)),
    (nn.avg_pool, [f(1, 2, 2, 2, 4)], mean_pool([3] * 3, before=[1] * 3, after=[1] * 3)),
    *(
        (nn.resize, [f(1, 2, 6, 3)], {"space": space, "mode": mode})
        for space in ([4, 12], [82, 1])
        for mode in ("nearest", "linear", "aligned")
    ),
]


def module_of(types, build):
    function = Function.create("forward", types)
    with Builder(function.block, simplify=False):
        function.set_outputs(build(*function.inputs))
    return ModuleOp([function.op])


def one_op(kind, types, **attrs):
    return module_of(types, lambda *inputs: kind.results(*inputs, **attrs))


def types_of(arrays):
    return [tensor(array.shape, array.dtype) for array in arrays]


def both(module, arrays):
    return interpret(module, *arrays), TorchInterpreter(module).run_arrays(arrays)


def test_every_kernel_has_a_case():
    assert {kind for kind in KERNELS if kind.dialect == "nn"} <= {case[0] for case in CASES}


@pytest.mark.parametrize(("kind", "arrays", "attrs"), CASES, ids=[c[0].name for c in CASES])
def test_a_kernel_agrees_with_the_reference(kind, arrays, attrs):
    arrays = [np.asarray(array) for array in arrays]
    for dtype, sqnr in ((F32, 110), (F16, 65), (BF16, 50)):
        given = [array.astype(dtype) if array.dtype == F32 else array for array in arrays]
        assert_matches(*both(one_op(kind, types_of(given), **attrs), given), sqnr)


@pytest.mark.parametrize("scale", [0.05, [[0.1], [0.02]], [[0.1, 0.3], [0.02, 0.05]]])
def test_quantized_ops_store_the_same_integers(scale):
    first, second = Quantization.of(I8, scale, 3), Quantization.of(U16, 1e-4, 30000)

    def build(x):
        stored = quant.quantize(x, quant=first)
        moved = nn.transpose(stored, perm=[1, 0])
        product = nn.mul(moved, moved, quant=second)
        integers = quant.storage_cast(stored, out=tensor(x.shape, I8))
        return [product, quant.dequantize(moved), quant.storage_cast(integers, out=stored.type)]

    arrays = [f(2, 64)]
    assert_matches(*both(module_of(types_of(arrays), build), arrays), np.inf)


def test_gradients_pass_straight_through_rounding_but_not_clipping():
    x = torch.tensor([0.26, 100.0], requires_grad=True)
    rounded = fake_quantize(x, Quantization.of(I8, 0.5))
    rounded.sum().backward()
    assert (rounded.tolist(), x.grad.tolist()) == ([0.5, 63.5], [1, 0])


def test_a_quantized_zero_has_no_sign():
    for needs_gradient in (False, True):
        x = torch.tensor([-0.1], requires_grad=needs_gradient)
        assert not fake_quantize(x, Quantization.of(I8, 0.5)).signbit()


@define_op("test.sum_and_difference", lambda a, b: (a.type, a.type))
def sum_and_difference(a, b):
    return a + b, a - b


def test_an_op_with_no_kernel_and_two_results_runs_on_its_reference():
    a, b = f(3), f(3)
    for results in both(one_op(sum_and_difference, types_of([a, b])), [a, b]):
        assert_matches([a + b, a - b], results, np.inf)


def test_the_hook_replaces_a_value():
    module = module_of([tensor([2], F32)], lambda x: [nn.exp(x) * 3.0])
    weight = torch.tensor(5.0, requires_grad=True)
    interpreter = TorchInterpreter(module, lambda value, _: weight if value.constant else None)
    (result,) = interpreter.run([torch.zeros(2)])
    result.sum().backward()
    assert (result.tolist(), weight.grad.item()) == ([5, 5], 2)


def test_state_and_control_flow():
    def step(x, total):
        total.add_(torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
        return total * 2

    module = fxdsl.import_program(export(Call(step, total=torch.ones(3)), [torch.ones(3)]))
    reference, interpreter = Interpreter(module), TorchInterpreter(module)
    for x in (np.ones(3, F32), -np.ones(3, F32)):
        assert_matches(reference.run([x]), interpreter.run_arrays([x]), 110)


def test_a_weight_is_computed_only_when_its_first_user_runs():
    def build(x):
        first, second = (nn.const(np.full(LARGE, n, F32)) for n in (1, 2))
        return [x * first * second]

    seen = []
    module = module_of([tensor([1], F32)], build)
    TorchInterpreter(module, lambda value, _: seen.append(value.kind)).run([torch.ones(1)])
    assert seen == [None, nn.constant, nn.mul, nn.constant, nn.mul]
