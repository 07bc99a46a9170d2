"""Qualcomm's libraries, ExecuTorch's binding to them, and the options that both are given."""

import ctypes
import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fxdsl.dialects.errors import CompileError
from fxdsl.targets.flatbuffer import Table, to_flatbuffer
from fxdsl.targets.isolation import Isolated

BACKEND, OPTIONS_KEY = "QnnBackend", "qnn_compile_spec"
ERRORS, INFORMATION = 1, 3  # log levels

_LIBRARIES = ("libQnnHtp.so", "libQnnSystem.so")
_BINDING = "executorch.backends.qualcomm.python.PyQnnManagerAdaptor"
_PLATFORMS = {"x86_64": (1, 1), "android": (2, 2)}  # the processor (CPU or HTP), and the system


class Soc(NamedTuple):
    model: int
    architecture: int
    vtcm_megabytes: int


SOCS = {
    "SM8350": Soc(30, 68, 4),
    "SM8450": Soc(36, 69, 8),
    "SM8475": Soc(42, 69, 8),
    "SM8550": Soc(43, 73, 8),
    "SM8650": Soc(57, 75, 8),
    "SM8750": Soc(69, 79, 8),
    "SM8845": Soc(97, 81, 8),
    "SM8850": Soc(87, 81, 8),
    "SA8255": Soc(52, 73, 8),
    "SA8295": Soc(39, 68, 8),
    "SA8797": Soc(72, 81, 16),
    "SAR2230P": Soc(95, 81, 4),
    "SSG2115P": Soc(46, 73, 2),
    "SSG2125P": Soc(58, 73, 2),
    "SW6100": Soc(96, 81, 4),
    "SXR1230P": Soc(45, 73, 2),
    "SXR2230P": Soc(53, 69, 8),
    "SXR2330P": Soc(75, 79, 8),
    "QCM6490": Soc(93, 68, 2),
    "QCS9100": Soc(77, 73, 8),
}
DEFAULT_SOC = "SM8650"


class OpPackage(NamedTuple):
    """A library of custom ops that was built with Qualcomm's SDK."""

    name: str
    interface_provider: str
    x86_64: str
    """The path of the build for this machine, which compiles and emulates."""
    android: str = ""
    """The path, on the device, of the build for its HTP."""


def options(
    soc: Soc, packages: Sequence[OpPackage] = (), log_level: int = ERRORS, share: bool = False
) -> bytes:
    """A `QnnExecuTorchOptions`. Field positions follow ExecuTorch's `qc_compiler_spec.fbs`."""
    burst, fp16, htp_backend = np.int32(2), np.int32(1), np.int32(2)
    # Convolutions on the matrix unit (4) and ReLU folding (6) are off unless they are asked for.
    htp = {1: burst, 2: fp16, 4: np.True_, 6: np.True_, 8: np.bool_(share)}
    core = {0: np.int32(soc.architecture), 1: np.uint32(soc.vtcm_megabytes)}
    builds = [_build(p, name) for p in packages for name in _PLATFORMS if getattr(p, name)]
    return to_flatbuffer(
        {
            0: {0: np.int32(soc.model), 1: core},
            1: {0: htp_backend, 1: htp},
            2: "",
            3: np.int32(log_level),
            10: "",
            11: {0: builds},
        }
    )


def _build(package: OpPackage, platform: str) -> Table:
    processor, system = map(np.int32, _PLATFORMS[platform])
    path = getattr(package, platform)
    return dict(
        enumerate((package.name, path, package.interface_provider, processor, "", "", system))
    )


def library_folder() -> Path:
    if root := os.environ.get("QNN_SDK_ROOT"):
        folder = Path(root, "lib", "x86_64-linux-clang")
        if not all((folder / name).is_file() for name in _LIBRARIES):
            raise CompileError(
                f"QNN_SDK_ROOT is set, but '{folder}' lacks {' or '.join(_LIBRARIES)}; "
                "point it at Qualcomm's SDK, or unset it to use the [qnn] extra"
            )
        return folder
    if (folder := _package_folder("onnxruntime_qnn")) is None:
        raise CompileError(
            "the qnn target needs Qualcomm's libraries: pip install 'fxdsl[qnn]', "
            "or set QNN_SDK_ROOT to Qualcomm's SDK"
        )
    return folder


def isolated(tool: str, create: Callable[[], Any]) -> Isolated:
    """A child process for QNN. If the caller uses QNN too, a fork would keep its SoC, and hang."""
    library_folder()
    try:
        ctypes.CDLL(_LIBRARIES[0], os.RTLD_NOLOAD)
    except OSError:
        return Isolated(tool, create)
    return Isolated(tool, create, fresh=True)


def load_libraries() -> None:
    """Lets ExecuTorch's runtime in this process run QNN programs on the x86 emulator."""
    folder = library_folder()
    # QNN's own C++ runtime goes global, and then crashes torch, unless the GNU one was first.
    for name in ("libgcc_s.so.1", "libstdc++.so.6"):
        ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    # ExecuTorch opens these by their bare names, which a loaded library satisfies.
    for name in _LIBRARIES:
        ctypes.CDLL(str(folder / name))


def load_binding() -> ModuleType:
    """Loads it by path, because importing its package tries to download an SDK."""
    load_libraries()
    *folders, stem = _BINDING.split(".")
    root = _package_folder(folders[0])
    path = root and next(root.joinpath(*folders[1:]).glob(f"{stem}*.so"), None)
    spec = path and importlib.util.spec_from_file_location(_BINDING, path)
    if spec is None or spec.loader is None:
        raise CompileError("this ExecuTorch has no QNN binding, which its Linux x86-64 wheel has")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def mismatch_error() -> CompileError:
    from importlib.metadata import version

    return CompileError(
        f"ExecuTorch {version('executorch')} cannot start the QNN libraries in "
        f"'{library_folder()}'. They go in pairs: install 'fxdsl[qnn]' (executorch 1.4.1 with "
        "onnxruntime-qnn 2.9.0) or 'fxdsl[qnn-latest]' (1.6.0 with 2.7.0), or set QNN_SDK_ROOT "
        "to the SDK that this ExecuTorch was built for"
    )


def _package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(next(iter(spec.submodule_search_locations or ()))) if spec else None
