"""A whole target: a toy accelerator with nine instructions, its file format and its simulator.

    fxdsl compile model.pt2 --load examples/new_target.py --target toy -o model.json --check

It has no linear, softmax or norm. fxdsl decomposes them into what the rules below accept.
"""

import json

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.function import function_named
from fxdsl.dialects.kinds import declare_constant, declare_op
from fxdsl.dialects.types import F32, Shape, tensor
from fxdsl.lowering.conversion import lower
from fxdsl.lowering.passes import define_pass
from fxdsl.lowering.rules import RuleSet, require
from fxdsl.targets.base import Binary, Runner, Target

# The dialect: for each nn op that the device has, its instruction.
constant = declare_constant("toy.constant")
INSTRUCTIONS = {
    nn.add: declare_op("toy.add", "a b"),
    nn.mul: declare_op("toy.mul", "a b"),
    nn.pow: declare_op("toy.pow", "a b"),
    nn.matmul: declare_op("toy.matmul", "a b"),
    nn.exp: declare_op("toy.exp", "x"),
    nn.sum: declare_op("toy.sum", "x", {"axes": Shape}),
    nn.amax: declare_op("toy.max", "x", {"axes": Shape}),
    nn.reshape: declare_op("toy.reshape", "x", {"shape": Shape}),
    nn.transpose: declare_op("toy.transpose", "x", {"perm": Shape}),
}

RULES = RuleSet("toy-rules")


@RULES.rule(nn.constant, *INSTRUCTIONS)
def lower_directly(op):
    require(op.output.dtype == F32, "the toy computes in f32 only")
    return INSTRUCTIONS.get(op.kind, constant)(*op.inputs, **op.attrs, out=op.output.type)


@RULES.rule(nn.sub)
def lower_sub(a, b):
    return a + b * -1  # a rule may build nn ops, which are lowered in turn


@RULES.rule(nn.reciprocal, nn.rsqrt)
def lower_to_power(x, op):
    return x ** (-1 if op.kind is nn.reciprocal else -0.5)


@define_pass("lower-to-toy", RULES)
def lower_to_toy(module):
    """Rewrites nn ops as toy instructions."""
    lower(module, RULES, "toy")


class Simulator(Runner):
    """Stands where a real target has its vendor's tool. It reads only the saved bytes."""

    def __init__(self, data):
        self.program = json.loads(data)

    def input_types(self, method=None):
        return [tensor(shape, F32) for shape in self.program["inputs"]]

    def run(self, inputs, method=None):
        registers = list(inputs)
        for name, operands, attrs in self.program["code"]:
            registers.append(BEHAVIOUR[name](*(registers[i] for i in operands), **attrs))
        return [registers[i] for i in self.program["outputs"]]


BEHAVIOUR = {
    **{"toy.add": np.add, "toy.mul": np.multiply, "toy.pow": np.power},
    **{"toy.matmul": np.matmul, "toy.exp": np.exp},
    "toy.constant": lambda value: np.array(value, F32),
    "toy.sum": lambda x, axes: x.sum(tuple(axes), keepdims=True),
    "toy.max": lambda x, axes: x.max(tuple(axes), keepdims=True),
    "toy.reshape": lambda x, shape: x.reshape(shape),
    "toy.transpose": lambda x, perm: x.transpose(perm),
}


class Program(Binary):
    def __init__(self, function):
        values = [*function.inputs, *(op.output for op in function.ops)]
        register = {value: index for index, value in enumerate(values)}
        program = {
            "inputs": [value.shape for value in function.inputs],
            "code": [(op.name, [register[v] for v in op.inputs], op.attrs) for op in function.ops],
            "outputs": [register[value] for value in function.outputs],
        }
        self.data = json.dumps(program, default=lambda weight: weight.array.tolist()).encode()

    def serialize(self, suffix):
        return self.data

    def load(self):
        return Simulator(self.data)


class Toy(Target):
    suffixes = (".json",)

    def lowering_passes(self):
        return [lower_to_toy]

    def emit(self, module):
        return Program(function_named(module))


TOY = Toy("toy", RULES)
