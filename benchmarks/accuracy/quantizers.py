"""Each quantizer with its default settings, as a function from a task to a quantized model."""

import copy
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

import fxdsl
from benchmarks.accuracy.tasks import Inputs, Task
from fxdsl.frontend.kernels import TorchInterpreter
from fxdsl.lowering.passes import Pass

ETHOS_U = "ethos-u85-256"
_VELA = {"memory_mode": "Sram_Only"}


class Quantized(NamedTuple):
    simulated: Callable[..., Any]
    """The model with fake quantization."""
    binary: Callable[..., Any] | None = None
    """The compiled model on the vendor's tool."""
    figures: dict[str, Any] | None = None


def _calibration(task: Task) -> list[Inputs]:
    return [task.inputs(index) for index in range(task.calibration)]


def _ours(target: str, task: Task, scheme: str) -> Quantized:
    modules, samples = [], _calibration(task)
    artifact = fxdsl.compile(
        task.model,
        samples[0],
        target=target,
        quantize=scheme,
        calibration=samples,
        options=_VELA if target == ETHOS_U else {},
        after={"quantize": [Pass("keep-a-copy", lambda module: modules.append(module.clone()))]},
    )
    report, interpreter = artifact.report(), TorchInterpreter(modules[-1])
    figures = {
        "cycles": report.get("vela", {}).get("cycles"),
        **{
            key: value
            for key, value in report["quantization"].items()
            if key not in ("widened", "compressed")
        },
    }
    return Quantized(lambda *inputs: interpreter.run(inputs)[0], artifact.run, figures)


def _pt2e(task: Task, quantizer: Any) -> torch.nn.Module:
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    samples = _calibration(task)
    program = torch.export.export(copy.deepcopy(task.model), samples[0])
    observed = prepare_pt2e(program.module(check_guards=False), quantizer)
    for sample in samples:
        observed(*sample)
    return convert_pt2e(observed)


def _executorch_arm(task: Task, _: str) -> Quantized:
    """Its graph is compiled by fxdsl too, so that the cycles differ only by the quantization."""
    from executorch.backends.arm import quantizer as arm
    from executorch.backends.arm.ethosu import EthosUCompileSpec

    quantizer = arm.EthosUQuantizer(EthosUCompileSpec(ETHOS_U))
    quantizer.set_global(arm.get_symmetric_quantization_config(is_per_channel=True))
    model, cycles = _pt2e(task, quantizer), None
    with suppress(fxdsl.CompileError):  # it leaves some ops of some models in float
        program = torch.export.export(model, task.inputs(0))
        artifact = fxdsl.compile(program, target=ETHOS_U, options=_VELA, check=False)
        cycles = artifact.report()["vela"]["cycles"]
    return Quantized(model, figures={"cycles": cycles})


def _executorch_qualcomm(task: Task, _: str) -> Quantized:
    from benchmarks.peer import use_wheel_sdk

    # The SDK tree is temporary, so the variable that names it must not outlast it.
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
        use_wheel_sdk(Path(folder), load=False)
        from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer

        torch.backends.mkldnn.enabled = True  # which that import turns off
        return Quantized(_pt2e(task, QnnQuantizer()))


def _nncf(task: Task, _: str) -> Quantized:
    os.environ.setdefault("NNCF_EXTENSION_LOAD_TIMEOUT", "900")  # it compiles C++ on first use
    import nncf

    model, data = copy.deepcopy(task.model), nncf.Dataset(_calibration(task))
    has_attention = any("Attention" in type(module).__name__ for module in model.modules())
    kind = nncf.ModelType.TRANSFORMER if has_attention else None  # as NNCF asks of its users
    return Quantized(nncf.quantize(model, data, subset_size=task.calibration, model_type=kind))


OURS = {"fxdsl, Ethos-U85": partial(_ours, ETHOS_U), "fxdsl, QNN": partial(_ours, "qnn")}
PEERS = {
    "ExecuTorch Arm": _executorch_arm,
    "ExecuTorch Qualcomm": _executorch_qualcomm,
    "NNCF": _nncf,
}
QUANTIZERS: dict[str, Callable[[Task, str], Quantized]] = {**OURS, **PEERS}
