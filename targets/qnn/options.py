"""The options of the `qnn` targets, and the compile spec in which ExecuTorch reads them.

Field positions follow ExecuTorch's `backends/qualcomm/serialization/qc_compiler_spec.fbs`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.targets.flatbuffer import Reader, Table, to_flatbuffer
from fxdsl.targets.options import Options, option
from fxdsl.targets.qnn.htp import OpPackage
from fxdsl.targets.qnn.socs import SOCS, Soc

SPEC_KEY = "qnn_compile_spec"
ERRORS, INFORMATION = 1, 3  # log levels

# Both are in the order of the schema's enums.
PerformanceMode = Literal[
    "default",
    "sustained_high_performance",
    "burst",
    "high_performance",
    "power_saver",
    "low_power_saver",
    "high_power_saver",
    "low_balanced",
    "balanced",
]
Profiling = Literal["off", "basic", "detailed", "optrace"]

_HTP_BACKEND = 2
_PLATFORMS = {"x86_64": (1, 1), "android": (2, 2)}  # the processor (CPU or HTP), and the system


@dataclass(frozen=True)
class QnnOptions(Options):
    performance_mode: PerformanceMode = option(
        "burst", "The clocks and voltages that the runtime asks of the device."
    )
    profiling: Profiling = option("off", "What HTP records for ExecuTorch's ETDump.")
    shared_buffers: bool = option(
        False, "Read and write in place those tensors that the app has put in shared memory."
    )
    bandwidth_compression: bool = option(False, "Compress what HTP moves to and from DDR (DLBC).")
    vtcm_mb: int | None = option(None, "The MB of on-chip memory to use. By default, all of it.")
    io: Literal["model", "float16", "quantized"] = option(
        "model", "The type of float inputs and outputs: the model's own, or what HTP computes in."
    )
    estimate: bool = option(
        False, "For a SoC without a cost model, report the cycles on the nearest modelled one."
    )
    context_mb: int = option(
        512, "The most MB of weights in one context. A larger model is split over several."
    )


def compile_spec(
    soc: Soc,
    options: QnnOptions,
    packages: Sequence[OpPackage] = (),
    log_level: int = ERRORS,
    share_weights: bool = False,
) -> bytes:
    """A `QnnExecuTorchOptions`."""
    htp: dict[int, Any] = {
        1: np.int32(get_args(PerformanceMode).index(options.performance_mode)),
        2: np.int32(soc.has_float16),
        4: np.True_,  # convolutions on the matrix unit
        5: np.bool_(options.bandwidth_compression),
        6: np.True_,  # ReLU folding
        8: np.bool_(share_weights),
    }
    core = {0: np.int32(soc.architecture), 1: np.uint32(soc.vtcm_megabytes)}
    builds = [_build(p, name) for p in packages for name in _PLATFORMS if getattr(p, name)]
    return to_flatbuffer(
        {
            0: {0: np.int32(soc.model), 1: core},
            1: {0: np.int32(_HTP_BACKEND), 1: htp},
            2: "",
            3: np.int32(log_level),
            6: np.int32(get_args(Profiling).index(options.profiling)),
            7: np.bool_(options.shared_buffers),
            10: "",
            11: {0: builds},
        }
    )


def read_compile_spec(spec: bytes) -> tuple[str, dict[str, Any]]:
    """The SoC's name and the options, from a spec that ExecuTorch's Qualcomm backend has made."""
    root = Reader.root(spec)
    soc, backend = root.table(0), root.table(1)
    htp, names = backend.table(1), {known.model: name for name, known in SOCS.items()}
    lacking = {
        "a backend other than HTP": backend.scalar(0, np.int32) != _HTP_BACKEND,
        "an unknown SoC": soc.scalar(0, np.int32) not in names,
        "online_prepare": root.scalar(4, bool),
        "dump_intermediate_outputs": root.scalar(5, bool),
        "saver": root.scalar(9, bool),
        "a signed PD session": htp.scalar(3, np.int32),
        "use_slc_allocator": htp.scalar(9, bool),
    }
    if asked := [feature for feature, is_set in lacking.items() if is_set]:
        raise CompileError(f"the compile spec asks for {' and '.join(asked)}, which fxdsl lacks")
    return names[soc.scalar(0, np.int32)], {
        "performance_mode": get_args(PerformanceMode)[htp.scalar(1, np.int32)],
        "profiling": get_args(Profiling)[root.scalar(6, np.int32)],
        "shared_buffers": bool(root.scalar(7, bool)),
        "bandwidth_compression": bool(htp.scalar(5, bool)),
        "vtcm_mb": soc.table(1).scalar(1, np.uint32) or None,
    }


def _build(package: OpPackage, platform: str) -> Table:
    processor, system = map(np.int32, _PLATFORMS[platform])
    path = getattr(package, platform)
    return dict(
        enumerate((package.name, path, package.interface_provider, processor, "", "", system))
    )
