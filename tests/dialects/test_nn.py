"""What the `nn` ops refuse. Their meanings are checked against PyTorch by the importer's tests."""

import numpy as np
import pytest

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.errors import InvalidOp
from fxdsl.dialects.function import Function
from fxdsl.dialects.types import BOOL, F16, F32, I8, I32, Quantization, tensor


def f32(*shape):
    return tensor(shape, F32)


def i32(*shape):
    return tensor(shape, I32)


def build(kind, types, attrs):
    function = Function.create("forward", types)
    with Builder(function.block, simplify=False):
        return kind(*function.inputs, **attrs)


POOL = {"kernel": [2], "strides": [1], "before": [0], "after": [0]}
CONV = {"strides": [1], "before": [0], "after": [0], "dilations": [1]}
NORM = {"axes": [1], "eps": 1e-5}
AXIS = {"axis": 0}

INVALID = [
    (nn.add, [f32(2), tensor((2,), F16)], {}, "one element type"),
    (nn.add, [f32(2), f32(3)], {}, "do not broadcast"),
    (nn.add, [f32(2)], {}, "takes the operands"),
    (nn.add, [tensor((2,), BOOL)] * 2, {}, "not defined on i1"),
    (nn.exp, [i32(2)], {}, "not defined on i32"),
    (nn.xor, [f32(2)] * 2, {}, "not defined on f32"),
    (nn.select, [f32(2)] * 3, {}, "condition must be i1"),
    (nn.clamp, [f32(2)], {"min": 1, "max": 0}, "min must not exceed max"),
    (nn.clamp, [f32(2)], {"min": "low"}, "must be a number"),
    (nn.clamp, [f32(2)], {"low": 0}, "no attribute 'low'"),
    (nn.reshape, [f32(2, 3)], {"shape": [5]}, "number of elements"),
    (nn.reshape, [f32(2, 3)], {"shape": [-2, -3]}, "cannot be negative"),
    (nn.transpose, [f32(2, 3)], {"perm": [0, 0]}, "each axis once"),
    (nn.broadcast, [f32(2)], {"shape": [3]}, "does not broadcast"),
    (nn.slice, [f32(4)], {**AXIS, "start": 2, "stop": 5}, "within the axis"),
    (nn.slice, [f32(4)], {**AXIS, "start": 0, "stop": 4, "step": 0}, "step must be positive"),
    (nn.reverse, [f32(4)], {"axis": -1}, "axes must ascend"),
    (nn.concat, [f32(2, 3), f32(2, 4)], AXIS, "agree on all other axes"),
    (nn.pad, [f32(2)], {"before": [-1], "after": [0]}, "never negative"),
    (nn.pad, [f32(2)], {"before": [], "after": [0]}, "one entry per axis"),
    (nn.gather, [f32(2), f32(2)], AXIS, "indices must be integers"),
    (nn.gather_elements, [f32(2, 3), i32(2, 2)], AXIS, "agree on all other axes"),
    (nn.scatter, [f32(4), i32(1, 2), f32(1, 2)], AXIS, "rank 1"),
    (nn.scatter, [f32(4), i32(2), f32(3)], AXIS, "each index needs one slice"),
    (nn.scatter_elements, [f32(4), i32(2), f32(3)], AXIS, "each index needs one update"),
    (nn.scatter_elements, [f32(4), i32(2), f32(2)], {**AXIS, "reduce": "mean"}, "reduce must"),
    (nn.sum, [f32(2, 3)], {"axes": [1, 0]}, "axes must ascend"),
    (nn.mean, [i32(2)], {"axes": [0]}, "not defined on i32"),
    (nn.amax, [f32(0)], {"axes": [0]}, "empty axis"),
    (nn.argmax, [f32(2)], {**AXIS, "dtype": F32}, "an index is an integer"),
    (nn.argsort, [f32(2)], {**AXIS, "count": 3}, "must not exceed"),
    (nn.softmax, [f32()], AXIS, "axes must ascend"),
    (nn.matmul, [f32(2), f32(2, 2)], {}, "at least two axes"),
    (nn.matmul, [f32(2, 3), f32(2, 3)], {}, "inner sizes"),
    (nn.linear, [f32(2, 3), f32(3, 4)], {}, "the weight must be"),
    (nn.linear, [f32(2, 3), f32(4, 3), f32(3)], {}, "the bias must be"),
    (nn.layer_norm, [f32(2, 3), f32(2)], NORM, "scale and shift must be"),
    (nn.rms_norm, [f32(2, 3)], {**NORM, "axes": []}, "at least one axis"),
    (nn.group_norm, [f32(2, 3)], {"groups": 2, "eps": 1e-5}, "divide the channels"),
    (nn.attention, [f32(3, 2, 4), f32(2, 2, 4), f32(2, 2, 4)], {"scale": 1}, "heads must divide"),
    (nn.attention, [*[f32(1, 2, 4)] * 3, f32(3, 2)], {"scale": 1}, "mask must fit"),
    (nn.conv, [f32(1, 4, 3), f32(2, 2, 2)], CONV, "the weight must be"),
    (nn.conv, [f32(1, 4, 2), f32(3, 2, 1)], {**CONV, "groups": 2}, "divide the outputs"),
    (nn.conv, [f32(1, 4, 2), f32(2, 5, 2)], CONV, "window must fit"),
    (nn.conv, [f32(1, 4, 2), f32(2, 2, 2)], {**CONV, "strides": [0]}, "must be positive"),
    (nn.conv_transpose, [f32(1, 1, 2), f32(2, 2, 2)], {**CONV, "before": [2]}, "nothing is left"),
    (nn.avg_pool, [f32(1, 4, 4, 2)], POOL, "one entry per spatial axis"),
    (nn.avg_pool, [i32(1, 4, 2)], POOL, "not defined on i32"),
    (nn.max_pool, [f32(1, 4, 2)], {**POOL, **CONV, "after": [-1]}, "cannot be negative"),
    (nn.resize, [f32(1, 4, 2)], {"space": [8], "mode": "cubic"}, "mode must be"),
    (nn.resize, [f32(1, 4, 2)], {"space": [0], "mode": "linear"}, "cannot be empty"),
]


@pytest.mark.parametrize(
    ("kind", "types", "attrs", "message"), INVALID, ids=[f"{row[0]}: {row[3]}" for row in INVALID]
)
def test_invalid_ops_are_refused(kind, types, attrs, message):
    with pytest.raises(InvalidOp, match=f"{kind}.*{message}"):
        build(kind, types, attrs)


def test_a_declared_result_must_be_the_inferred_one():
    with pytest.raises(InvalidOp, match="the result must be tensor<2xf32>"):
        build(nn.exp, [f32(2)], {"out": f32(3)}).producer.verify()


def test_scales_per_channel_follow_a_slice():
    weight = tensor((3, 4), F32, Quantization.of(I8, [[0.1], [0.2], [0.3]]))
    rows = build(nn.slice, [weight], {"axis": 0, "start": 0, "stop": 3, "step": 2})
    columns = build(nn.slice, [weight], {"axis": 1, "start": 1, "stop": 3})
    assert rows.quant.scale.tolist() == [[0.1], [0.3]]
    assert columns.quant == weight.quant


def test_a_clamp_does_not_round_large_integers():
    x = np.array([2**62 + 1, -5])
    assert nn.clamp.reference(x, min=0.0).tolist() == [2**62 + 1, 0]
