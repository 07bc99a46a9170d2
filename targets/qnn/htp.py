"""Qualcomm's libraries, and ExecuTorch's binding to them."""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from fxdsl.dialects.errors import CompileError
from fxdsl.targets.isolation import Isolated

BACKEND = "QnnBackend"

_LIBRARIES = ("libQnnHtp.so", "libQnnSystem.so")
_BINDING = "executorch.backends.qualcomm.python.PyQnnManagerAdaptor"


class OpPackage(NamedTuple):
    """A library of custom ops that was built with Qualcomm's SDK."""

    name: str
    interface_provider: str
    x86_64: str
    """The path of the build for this machine, which compiles and emulates."""
    android: str = ""
    """The path, on the device, of the build for its HTP."""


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


def sdk_version(binding: ModuleType) -> str:
    """The release of the loaded libraries, such as "2.53.0". A device needs one as new."""
    build = binding.GetQnnSdkBuildId(_LIBRARIES[0])  # such as v2.53.0.261130103412
    return ".".join(build.removeprefix("v").split(".")[:3])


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
