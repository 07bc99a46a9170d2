"""Runs `nn` and `quant` IR with torch's kernels."""

from collections.abc import Callable, Hashable, Sequence

from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.errors import CompileError, first_line
from fxdsl.dialects.function import function_named
from fxdsl.dialects.interpreter import BaseInterpreter, check_inputs
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.types import Array
from fxdsl.frontend.kernels.ops import run_op
from fxdsl.frontend.kernels.quantized import dequantize, quantize
from fxdsl.frontend.kernels.streaming import is_streamed, run_streamed
from fxdsl.frontend.tensors import to_numpy, to_torch

Hook = Callable[[Value, Tensor], Tensor | None]


MOST_KEPT_BYTES = 1 << 30


class KeptTensors(dict[Hashable, Tensor]):
    """Constants that need not be computed again. A large model's would outgrow the model itself."""

    def __init__(self, room: int = MOST_KEPT_BYTES) -> None:
        self.room = room

    def computed(self, key: Hashable, compute: Callable[[], Tensor]) -> Tensor:
        if (held := self.get(key)) is None:
            held = compute()
            if held.nbytes <= self.room:
                self[key], self.room = held, self.room - held.nbytes
        return held


class TorchInterpreter(BaseInterpreter[Tensor]):
    """Runs a module on tensors, which hold real numbers also where a type is quantized.

    `hook` sees every value, constants included, but a large weight as it is stored. A tensor that
    it returns replaces the value; it must not write to the one that it is given. Gradients flow
    from such tensors and from inputs. Interpreters that share `constants` compute each weight once.
    """

    def __init__(
        self, module: ModuleOp, hook: Hook | None = None, constants: KeptTensors | None = None
    ) -> None:
        super().__init__(module)
        self.hook = hook
        self._weights = KeptTensors() if constants is None else constants
        self._small = KeptTensors()

    def run(self, inputs: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
        return self.call(function_named(self.module, name), inputs)

    def run_arrays(self, inputs: Sequence[Array], name: str | None = None) -> list[Array]:
        """As the NumPy interpreter's `run`: arrays of stored values go in and come out."""
        function = function_named(self.module, name)
        check_inputs(inputs, [value.type for value in function.inputs])
        tensors = [dequantize(to_torch(x), v.type) for x, v in zip(inputs, function.inputs)]
        results = zip(self.call(function, tensors), function.outputs)
        return [to_numpy(quantize(x.detach(), value.type)) for x, value in results]

    def data(self, op: TensorOp) -> Tensor:
        constant, type_ = op.attrs["value"], op.output.type
        if is_streamed(op.output):
            if constant.held is not None:
                return to_torch(constant.held)
            return self._weights.computed(constant, lambda: to_torch(constant.array))
        kept, key = (self._small, op) if constant.is_small else (self._weights, (constant, type_))
        return kept.computed(key, lambda: dequantize(to_torch(constant.array), type_))

    def compute(self, op: TensorOp, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        try:
            return run_streamed(op, operands) or run_op(op, operands)
        except RuntimeError as error:  # as torch reports most indices that are out of range
            raise CompileError(f"{op.name}: {first_line(error)}", op.source) from error

    def copy(self, held: Tensor) -> Tensor:
        return held.detach().clone()

    def observe(self, value: Value, held: Tensor) -> Tensor:
        replacement = None if self.hook is None else self.hook(value, held)
        return held if replacement is None else replacement
