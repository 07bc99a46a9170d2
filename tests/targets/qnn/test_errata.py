"""Each erratum's reproducer is right with its workaround, and goes wrong on HTP without it."""

import pytest
import torch

import fxdsl
from fxdsl.dialects.function import all_ops
from fxdsl.driver.registry import find_target
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.lowering.conversion import refusal_reason
from fxdsl.proof.judge import judge
from fxdsl.targets.qnn.errata.catalog import ERRATA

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
