"""The one home of what the partitioner and the fallback need from ExecuTorch's private names.

`tests/driver/executorch/test_internals.py` fails when one of them stops holding.
"""

from collections.abc import Callable, Iterable
from typing import Any

from executorch.exir import EdgeCompileConfig
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.fx import Node

from fxdsl.dialects.errors import CompileError
from fxdsl.targets.pte import Delegate


class BackendId(str):
    """The runtime's name for a backend, such as `QnnBackend`.

    ExecuTorch's `backend_api.py` also finds the class that compiles a part by this name, and its
    own backends have taken those. So until the part is compiled, the name compares and hashes as
    `alias`, which is that of our class.
    """

    alias: str | None = None

    def __eq__(self, other: object) -> bool:
        if self.alias is None or isinstance(other, BackendId):
            return super().__eq__(other)
        return other == self.alias

    def __hash__(self) -> int:
        return super().__hash__() if self.alias is None else hash(self.alias)


class PendingSpecs(list[CompileSpec]):
    """A part's compile specs. They carry `compile` to `preprocess`, and the runtime's options back.

    ExecuTorch passes this very list on, and writes into the file what it holds afterwards.
    """

    def __init__(
        self, backend: str, compiler: type, compile: Callable[[ExportedProgram, str], Delegate]
    ) -> None:
        self.backend, self._compile = BackendId(backend), compile
        self.backend.alias = compiler.__name__

    def settle(self, program: ExportedProgram, method: str) -> Delegate:
        delegate = self._compile(program, method)
        self[:] = [CompileSpec(key, value) for key, value in delegate.specs.items()]
        self.backend.alias = None
        del self._compile  # which holds the whole model
        return delegate

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return list, (list(self),)


def restore_weights(program: ExportedProgram) -> None:
    """Puts the real weights back, as ExecuTorch does after it has shown a partitioner fake ones.

    Scales and small constants decide what a target can run. PyTorch's converter remembers the
    tensor from which it made each fake one.
    """
    fakes = {
        n: weight for n, weight in program.state_dict.items() if isinstance(weight, FakeTensor)
    }
    real = {}
    for converter in {fake.fake_mode.fake_tensor_converter for fake in fakes.values()}:
        for source, key in converter.meta_converter.describer.lookup_tensor.items():
            real[id(converter.tensor_memo.get(key))] = source
    for name, fake in fakes.items():
        if isinstance(real.get(id(fake), fake), FakeTensor):
            raise CompileError(f"the weight '{name}' has no data; export the model with real ones")
        program.state_dict[name] = real[id(fake)]


def own_constants(program: ExportedProgram) -> None:
    """ExecuTorch removes delegated constants from this dict, which is still the caller's own."""
    program._constants = dict(program.constants)


def keep_initial_value(buffer: Node) -> None:
    """Without this mark, ExecuTorch's emitter drops the data of a mutable buffer."""
    buffer.meta["et_init_buffer"] = True


def unchecked_edge_config() -> EdgeCompileConfig:
    """The CPU's ops need not be in the core ATen set: it is enough that they have kernels."""
    return EdgeCompileConfig(_check_ir_validity=False)


def kernel_names() -> Iterable[str]:
    """The operators of the runtime in ExecuTorch's wheel."""
    from executorch.extension.pybindings import portable_lib

    return portable_lib._get_operator_names()


def spec_list(given: Any) -> Any:
    """Arm's `ArmCompileSpec` as a list of `CompileSpec`. Anything else stays as it is."""
    return given._to_list() if hasattr(given, "_to_list") else given
