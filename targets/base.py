"""What every target provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.types import F32, Array, DType, TensorType
from fxdsl.lowering.passes import Pass
from fxdsl.lowering.rules import RuleSet
from fxdsl.proof.inputs import Samples
from fxdsl.quantization.formats import IntegerFormats
from fxdsl.targets.estimates import Estimate
from fxdsl.targets.options import Options
from fxdsl.targets.pte import Delegate


class Runner(ABC):
    """A saved model, loaded in the vendor's tool. It keeps the model's state from call to call."""

    @abstractmethod
    def input_types(self, method: str | None = None) -> Sequence[TensorType]:
        """What a method (by default the first) takes, as the saved file declares it."""

    @abstractmethod
    def run(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        """Runs a method (by default the first) on arrays of exactly its input types."""

    def read_state(self) -> Mapping[str, Array]:
        """The mutable buffers that the tool shows, by name, as their stored values."""
        return {}


class Binary(ABC):
    """A model that is compiled for a target."""

    delegate: Delegate
    """The first method, as ExecuTorch's runtime loads it. Only a target with a `backend` has it."""

    @abstractmethod
    def serialize(self, suffix: str) -> bytes | bytearray | memoryview:
        """The content of a file with one of the target's `suffixes`."""

    @abstractmethod
    def load(self) -> Runner:
        """A fresh runner for the very bytes that `serialize` gives."""

    def figures(self) -> Mapping[str, Any]:
        """The vendor's cost figures, as plain data."""
        return {}

    def estimate(self) -> Estimate | None:
        """The cycles of one call of each method, if the vendor has a cost model."""
        return None


@dataclass(frozen=True)
class Target(ABC):
    """A device or format to compile for."""

    name: str
    """What `target=` and `--target` call it."""
    rules: RuleSet
    """From `nn` to the target's dialect. An op that they all refuse is decomposed."""
    options: Options = field(default=Options(), kw_only=True)

    integers: ClassVar[IntegerFormats] = IntegerFormats()
    """The forms that the quantizer gives its tensors."""
    dialect: ClassVar[str] = ""
    """The dialect that it lowers to."""
    suffixes: ClassVar[tuple[str, ...]]
    """The kinds of file that its binaries can be saved as, the usual one first."""
    backend: ClassVar[str] = ""
    """The name under which ExecuTorch's runtime knows it, if it does."""
    narrows_delegate_integers: ClassVar[bool] = False
    """Whether whoever runs its delegates converts int64 tensors to and from the file's int32."""
    is_exact_in_float: ClassVar[bool] = False
    """Whether a spec fixes its float results, so that a float model needs no run to be proven."""
    precision: ClassVar[DType] = F32
    """The widest float that it computes in."""

    def with_options(self, options: Mapping[str, Any]) -> Self:
        return replace(self, options=self.options.updated(options))

    def in_one_delegate(self) -> Self:
        """The target for a part of a model, whose binary must have a single `delegate`."""
        return self

    def alternatives(self) -> RuleSet:
        """Other lowerings, which are faster for some shapes. `estimate` decides where."""
        return RuleSet("alternatives")

    def repairs(self) -> RuleSet:
        """Other lowerings to try where the vendor's tool errs, besides those for all targets."""
        return RuleSet("repairs")

    def workarounds(self) -> Collection[str]:
        """The names that `disable=` takes besides those of rules."""
        return ()

    def estimate(self, module: ModuleOp) -> Estimate | None:
        """What `Binary.estimate` would say of a lowered module."""
        return self.emit(module).estimate()

    def tunes_by_default(self, module: ModuleOp) -> bool:
        """Whether the lowest effort tries `alternatives` on this legal `nn` module."""
        return True

    def fit_to_samples(self, samples: Samples) -> Sequence[Pass]:
        """Passes on `nn` that need the values which the model computes on typical inputs."""
        return ()

    def before_quantization(self) -> Sequence[Pass]:
        """Passes on float `nn` that pay off only where the model will be quantized."""
        return ()

    def after_legalization(self) -> Sequence[Pass]:
        """Passes on legal `nn` that change shapes, and so come before alternatives are chosen."""
        return ()

    @abstractmethod
    def lowering_passes(self) -> Sequence[Pass]:
        """From decomposed, channels-last `nn` to the target's dialect."""

    @abstractmethod
    def emit(self, module: ModuleOp) -> Binary:
        """Writes out a lowered module, which is left as it is."""

    def load(self, data: bytes, suffix: str) -> Runner | None:
        """A runner for a saved file, if a tool on this machine runs that kind."""
        return None

    def load_program(self, pte: bytes) -> Runner | None:
        """A runner for a `.pte` with its delegates, if ExecuTorch's own runtime has the backend."""
        return None

    def require_backend(self) -> None:
        if not self.backend:
            raise CompileError(f"{self.name} is no backend of ExecuTorch, so it has no fallback")
