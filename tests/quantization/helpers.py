"""What the tests of the calibrating quantizer share."""

import torch

import fxdsl
from fxdsl.dialects.function import all_ops, function_named
from fxdsl.dialects.interpreter import interpret
from fxdsl.driver.io.calling_convention import Convention
from fxdsl.driver.io.samples import calibration_samples
from fxdsl.driver.registry import find_target
from fxdsl.quantization.calibration import Quantizer
from tests.support import as_array, eager, export, snr

TARGETS = ["tosa", "qnn"]


def quantized(model, samples, scheme="int8", target=None, precision=None, steps=None, **goal):
    """The module after the quantizer, or after those of its passes that `steps` names."""
    module = fxdsl.import_program(export(model, samples[0]))
    conventions = {"forward": Convention.of(function_named(module), None)}
    data = calibration_samples(samples, conventions)
    quantizer = Quantizer(scheme, data, target and find_target(target), precision or {}, **goal)
    passes = [p for p in quantizer.passes()[0].steps if steps is None or p.name in steps]
    fxdsl.run_pipeline(module, ["canonicalize,optimize-layout", *passes])
    return module


def simulated_snr(module, model, inputs):
    return snr(eager(model, inputs), interpret(module, *map(as_array, inputs))[0])


def ops(module, name):
    return [op for op in all_ops(module) if op.name == name]


def bits(value):
    return value.quant and 8 * value.quant.storage.itemsize


def compiled(model, samples, target, scheme="int8", **options):
    program, options = export(model, samples[0]), {"check": False, **options}
    return fxdsl.compile(program, target=target, quantize=scheme, calibration=samples, **options)


def random_samples(*shape, count=4):
    return [(torch.randn(shape),) for _ in range(count)]
