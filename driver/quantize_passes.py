"""The quantizer's passes as a pipeline names them, with their data in an .npz file."""

import inspect

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.function import methods
from fxdsl.driver.registry import find_target
from fxdsl.lowering.passes import Pass
from fxdsl.quantization.calibration import STEPS, Quantizer
from fxdsl.quantization.indices import INDEX_ARITHMETIC
from fxdsl.quantization.passes import FUSE_QUANTIZATION
from fxdsl.quantization.positions import tabulate_positions


def _reading_a_file(name: str, doc: str, steps: list[str]) -> Pass:
    def run(
        module: ModuleOp,
        calibration: str,
        scheme: str = "int8",
        target: str = "",
        precision: str = "",
        min_snr: float = 0,
    ) -> None:
        from fxdsl.driver.io.calling_convention import Convention  # these two import torch
        from fxdsl.driver.io.samples import calibration_samples

        conventions = {f.name: Convention.of(f, None) for f in methods(module)}
        items = (item.partition("=") for item in precision.split(",") if item)
        pinned = {pattern: name for pattern, _, name in items}
        device = find_target(target) if target else None
        samples = calibration_samples(calibration, conventions)
        quantizer = Quantizer(scheme, samples, device, pinned, min_snr=min_snr or None)
        for step in steps:
            STEPS[step](quantizer, module)

    return Pass(name, run, doc)


def _tabulate_positions(module: ModuleOp, target: str = "") -> None:
    tabulate_positions(module, not target or find_target(target).integers.has_wide_lookups)


def _step(name: str) -> Pass:
    doc = inspect.getdoc(STEPS[name]) or ""
    if STEPS[name] is Quantizer.tabulate_positions:  # which needs no data
        return Pass(name, _tabulate_positions, doc)
    return _reading_a_file(name, doc, [name])


_DOC = (
    f"Quantizes with the samples in an .npz file: runs {', '.join(STEPS)}. "
    "`precision` lists PATTERN=SCHEME, with commas."
)

PASSES = [
    _reading_a_file("quantize", _DOC, list(STEPS)),
    *map(_step, STEPS),
    Pass.of_rules(INDEX_ARITHMETIC),
    FUSE_QUANTIZATION,
]
