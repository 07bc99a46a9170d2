from functools import partial
from pathlib import Path

import numpy as np
import pytest

from fxdsl.dialects import ir, nn
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.text.storage import load_module
from fxdsl.driver import pipeline
from fxdsl.driver.io.arrays import read_arrays
from fxdsl.driver.registry import find_target
from fxdsl.workbench.failures import target_fails
from tests.fuzz.fuzzer import Fuzzer
from tests.fuzz.graphs import generate
from tests.workbench import planted

CASES = sorted(Path(__file__).with_name("samples").glob("*.mlir"))


@pytest.mark.parametrize(("target", "seeds"), [("tosa", range(240)), ("qnn", range(240, 288))])
def test_seeded_run(target, seeds):
    fuzzer = Fuzzer(target)
    assert [str(fault) for fault in fuzzer.faults(seeds)] == []
    assert fuzzer.counts["right"] >= 0.85 * len(seeds)


@pytest.mark.parametrize(("target", "scheme"), [("ethos-u85-256", "int8"), ("qnn", "a16w8")])
def test_seeded_run_with_calibration(target, scheme):
    fuzzer = Fuzzer(target, scheme)
    assert [str(fault) for fault in fuzzer.faults(range(300, 348))] == []
    assert fuzzer.counts["right"] >= 36


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "scheme"), [("qnn", None), ("qnn", "int8"), ("ethos-u55-128", "int8")]
)
def test_seeded_run_at_real_sizes(target, scheme):
    fuzzer = Fuzzer(target, scheme, real_sizes=True)
    assert [str(fault) for fault in fuzzer.faults(range(12))] == []
    assert fuzzer.counts["right"] >= 8


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_reduced_case(path):
    """Each once failed on the target that its name starts with."""
    inputs = list(read_arrays([f"{path}.npz"]).values())
    assert target_fails(path.stem.partition("-")[0])(load_module(path), inputs) is None


def test_a_seed_gives_one_graph():
    for seed in range(10):
        graph, again = generate(seed), generate(seed)
        assert str(graph.program.graph) == str(again.program.graph)
        assert [a.tobytes() for a in graph.expected] == [a.tobytes() for a in again.expected]


def first_fault(target="tosa", seeds=range(400)):
    return next(Fuzzer(target).faults(seeds))


@pytest.mark.parametrize("wrong", [planted.norm_without_epsilon, planted.softmax_on_last_axis])
def test_finds_a_wrong_rewrite(monkeypatch, wrong):
    custom = pipeline.Customization([wrong])
    monkeypatch.setattr("tests.fuzz.fuzzer.passes_for", partial(pipeline.passes_for, custom=custom))
    fault = first_fault()
    assert fault.failure.cause == wrong.name
    assert fault.reduced().op_count <= 6


def test_finds_a_wrong_reference_implementation(monkeypatch):
    monkeypatch.setattr(nn.maximum, "reference", np.minimum)
    assert "import" in (fault.failure.cause for fault in Fuzzer("tosa").faults(range(400)))


def test_finds_a_printer_that_loses_data(monkeypatch):
    format_dense = ir.format_dense
    monkeypatch.setattr(ir, "format_dense", lambda array: format_dense(array // 1))
    assert first_fault().failure.cause == "text"


@pytest.mark.parametrize("target", ["tosa", pytest.param("qnn", marks=pytest.mark.slow)])
def test_finds_a_fault_that_only_the_vendors_tool_can_show(monkeypatch, target):
    emit = type(find_target(target)).emit

    def swap_subtractions(self, module):
        for op in all_ops(module := module.clone()):
            if op.name.lower().endswith(("sub", "subtract")):
                op.operands = op.inputs[::-1]
        return emit(self, module)

    monkeypatch.setattr(type(find_target(target)), "emit", swap_subtractions)
    fault = first_fault(target)
    assert fault.failure.cause == target
    assert fault.reduced().op_count <= 2
