"""Vela on every operator, the payload, the report and the refusals."""

import math
import struct

import pytest
import torch
import torch.nn.functional as F
from executorch.backends.arm.arm_vela import vela_compile
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.exir._serialize._program import deserialize_pte_binary

import fxdsl
from fxdsl.targets.tosa.ethos_u import scheduling
from fxdsl.targets.tosa.ethos_u.npus import NPUS
from fxdsl.targets.tosa.ethos_u.vela import run_vela
from tests.support import assert_on_target, export
from tests.targets.tosa.arm_tools import validate
from tests.targets.tosa.ethos_u.streams import blocks_of
from tests.targets.tosa.integer.operators import OPERATORS, operator

U55, U85 = "ethos-u55-128", "ethos-u85-256"


def check(target, model, inputs, scheme="int8", decibels=29):
    return assert_on_target(target, model, inputs, decibels, quantize=scheme, calibration=[inputs])


def ports_of(block):
    """The elements, bytes and offset of each input or output."""
    ports = list(struct.iter_unpack("<9i", block[4:]))
    assert struct.unpack_from("<i", block) == (len(ports),)
    return [(math.prod(p[:6]), math.prod(p[:7]), p[7]) for p in ports]


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    model, inputs = operator(name)
    validate(check(U85, model, inputs).binary.serialize(".tosa"), "pro_int", "int16")
    check(U85, model, inputs, "a16w8", 45)
    check(U55, model, inputs)


@pytest.mark.parametrize("target", NPUS)
def test_the_payload_is_the_one_that_executorch_makes_of_the_same_tosa(target, monkeypatch):
    monkeypatch.setattr(scheduling, "_MOST_REPACKED", 0)  # which ExecuTorch does not do
    artifact = check(target, *operator("conv"))
    program = deserialize_pte_binary(artifact.binary.serialize(".pte")).program
    (delegate,) = program.execution_plan[0].delegates
    flags = EthosUCompileSpec(target, memory_mode=NPUS[target].memory).compiler_flags
    expected = vela_compile(bytes(artifact.binary.serialize(".tosa")), flags)
    expected = getattr(expected, "processed_bytes", expected)  # as newer releases return it
    assert (delegate.id, program.backend_delegate_data[0].data) == ("EthosUBackend", expected)


def test_a_second_run_of_vela_closes_the_gaps_in_the_arena():
    artifact = check("ethos-u55-32", *operator("conv"))
    once, costs = run_vela(artifact.binary.data, artifact.target.system), artifact.report()["vela"]
    assert costs["scratch_bytes"] < once.scratch_bytes
    assert costs["cycles"] <= once.cycles


def test_the_runtime_finds_every_input_and_output_by_position():
    def model(unused, x, ids):
        y = x + 1
        return y, x.mT, ids * 2, y

    inputs = torch.randn(7, 3), torch.randn(2, 40), torch.arange(5, dtype=torch.int32)
    artifact = check(U85, model, inputs)
    types = [port["dtype"] for port in artifact.report()["methods"]["forward"]["inputs"]]
    assert types == ["int8", "int8", "int32"]
    blocks = blocks_of(artifact.binary.delegate.blob)
    names = list(blocks)
    assert (names[0], names[-1]) == ("vela_bin_stream", "vela_end_stream")
    assert blocks["cmd_data"].startswith(b"COP1")
    (scratch,) = struct.unpack("<I", blocks["scratch_size"])
    for side, counts in (("inputs", [21, 80, 5]), ("outputs", [80, 80, 5, 80])):
        ports = ports_of(blocks[side])
        assert [count for count, _, _ in ports] == counts
        spans = sorted({(offset, offset + size) for _, size, offset in ports})
        assert all(end <= start for (_, end), (start, _) in zip(spans, [*spans[1:], (scratch, 0)]))


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.linspace(-1, 1, 32))

    def forward(self, x):
        self.total.add_(x)
        return self.total * 2


def test_state_goes_in_and_out_of_the_delegate():
    x = torch.randn(32)
    program = export(Accumulator(), (x,))
    artifact = fxdsl.compile(program, target=U85, quantize="int8", calibration=[(x,), (x,)])
    model = Accumulator()
    for _ in range(2):
        torch.testing.assert_close(artifact.run(x), model(x), atol=0.15, rtol=0)
    blocks = blocks_of(artifact.binary.delegate.blob)
    assert [len(ports_of(blocks[side])) for side in ("inputs", "outputs")] == [2, 2]


def test_the_report_splits_the_costs_by_module():
    model = torch.nn.Sequential(
        torch.nn.Linear(64, 512), torch.nn.Softmax(-1), torch.nn.Linear(512, 16)
    )
    costs = check(U85, model, (torch.randn(32, 64),)).report()["vela"]
    modules = costs["modules"]
    assert list(modules) == ["0", "1", "2"]
    assert sum(module["cycles"] for module in modules.values()) == costs["cycles"]
    assert (modules["0"]["macs"], modules["2"]["macs"]) == (32 * 64 * 512, 32 * 512 * 16)
    assert costs["flash_bytes"] > modules["0"]["flash_bytes"] > 3 * modules["2"]["flash_bytes"]
    assert costs["sram_bytes"] >= modules["1"]["sram_bytes"] >= 32 * 512


IMAGE = torch.randn(1, 4, 6, 8)
AWKWARD = {
    "an output that is also transposed": (lambda x: ((y := x.tanh()), y.mT), IMAGE),
    "an input handed back": (lambda x: (x, x.tanh()), IMAGE),
    "a constant output": (lambda x: (torch.arange(3.0), x.tanh()), IMAGE),
    "reversed channels": (lambda x: x.tanh().flip(3), IMAGE),
    "reflected padding": (lambda x: F.pad(x, (2, 2, 1, 1), "reflect"), IMAGE),
    "slopes by channel": (torch.nn.PReLU(4), IMAGE),
    "a weight that varies": (F.conv2d, IMAGE, torch.randn(4, 4, 3, 3)),
}


@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize("name", AWKWARD)
def test_what_vela_takes_only_in_another_form(name, target):
    model, *inputs = AWKWARD[name]
    check(target, model, tuple(inputs))


def test_a_volume_in_16_bits():
    check(U85, torch.nn.Conv3d(3, 8, 3), (torch.randn(1, 3, 4, 6, 6),), "a16w8", 45)


def test_a_model_without_results_is_refused():
    with pytest.raises(fxdsl.CompileError, match="no numbers"):
        check(U55, lambda x: x[:0], (IMAGE,))


def test_u55_has_no_16_bit_attention():
    with pytest.raises(fxdsl.CompileError, match="no 16-bit matrix products"):
        check(U55, *operator("attention"), "a16w8")


def test_a_float_model_is_refused_with_advice():
    with pytest.raises(fxdsl.CompileError, match=r"(?s)nn\.linear.*no floats.*quantize='int8'"):
        fxdsl.compile(export(*operator("linear")), target=U85)


def test_an_unknown_npu_gets_a_suggestion():
    with pytest.raises(fxdsl.CompileError, match="did you mean 'ethos-u85-256'"):
        fxdsl.compile(export(*operator("linear")), target="ethos-u85-265")
