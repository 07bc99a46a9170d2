"""Each erratum's reproducer is right with its workaround, and goes wrong on HTP without it."""

import pytest
import torch

import fxdsl
from fxdsl.dialects import nn
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.text.printer import print_module
from fxdsl.driver.registry import find_target
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.lowering.conversion import refusal_reason
from fxdsl.lowering.disabling import disabling
from fxdsl.proof.judge import judge
from fxdsl.targets.qnn.errata.catalog import ERRATA
from fxdsl.targets.qnn.errata.reproducer import Reproducer, conv, integers, weights, window

MIN_SNR = {None: 35, "a16w8": 35, "int8": 25, "a16w4": 17}
LARGE_INPUT = 100_000  # elements


def is_slow(erratum):
    return sum(array.size for array in erratum.reproducer.inputs()) > LARGE_INPUT


def verdict(reproducer, disable=(), **options):
    """The emulator's results against PyTorch's kernels."""
    module, inputs = reproducer.module(), reproducer.inputs()
    with torch.no_grad():
        expected = TorchInterpreter(module).run_arrays(inputs)
    artifact = fxdsl.compile(
        module, check=False, disable=disable, **reproducer.options(), **options
    )
    return judge([(expected, artifact.run_arrays(inputs))], MIN_SNR[reproducer.quantize])


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * is_slow(e)) for n, e in ERRATA.items()]
)
def test_workaround_is_needed_and_enough(name):
    reproducer = ERRATA[name].reproducer
    assert (found := verdict(reproducer)).passes, str(found)
    try:
        found = verdict(reproducer, [name])
    except fxdsl.CompileError as error:
        assert "HTP" in str(error)
    else:
        assert not found.passes, "HTP is right without the workaround"


def test_a_veto_names_its_fault():
    erratum = ERRATA["decompose-power"]
    (power,) = all_ops(erratum.reproducer.module())
    assert refusal_reason(find_target("qnn").rules, power) + "." == erratum.fault


def pool(kind, x, **sizes):
    return kind(x, **window(x, **sizes))


NEAR_MISSES = {
    "a 7x7 stem": (lambda x: conv(x, 8, 7, strides=2, pad=3), (1, 32, 32, 3)),
    "a patch embedding": (lambda x: conv(x, 8, 16, strides=16), (1, 32, 32, 3)),
    "a long kernel on many channels": (lambda x: conv(x, 8, 9, pad=4), (1, 16, 16, 8)),
    "a short dilation": (lambda x: conv(x, 8, 3, pad=64, dilations=64), (1, 2000, 8)),
    "an odd max pool": (
        lambda x: pool(nn.max_pool, x, kernel=3, strides=2, pad=1, dilations=1), (1, 8, 8, 4)
    ),
    "a float pool of long stride": (
        lambda x: pool(nn.avg_pool, x, kernel=4, strides=4), (1, 16, 16, 8)
    ),
    "an embedding": (lambda n: nn.gather(weights(50, 64), n, axis=0), integers(4, 512, below=50)),
    "a short row": (
        lambda x, n, row: nn.scatter(x, n, row, axis=0), (9, 768), integers(1, below=9), (1, 768)
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_ordinary_layer_needs_no_workaround(name):
    def lowered():
        fxdsl.run_pipeline(
            module := Reproducer(*NEAR_MISSES[name]).module(), "lower-for{target=qnn}"
        )
        return print_module(module)

    with disabling(ERRATA):
        plain = lowered()
    assert lowered() == plain
