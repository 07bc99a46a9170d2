"""Running `.tosa` files on Arm's reference model."""

from collections.abc import Sequence

from tosa.TosaGraph import TosaGraph

from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.types import Array, TensorType, tensor
from fxdsl.targets.base import Runner
from fxdsl.targets.isolation import run_isolated
from fxdsl.targets.tosa.writer import ELEMENT_TYPES

_DTYPES = {code: dtype for dtype, code in ELEMENT_TYPES.items()}


class ReferenceModel(Runner):
    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self.data = data
        block = TosaGraph.GetRootAs(data).Regions(0).Blocks(0)
        tensors = {t.Name(): t for t in map(block.Tensors, range(block.TensorsLength()))}

        def type_of(name: bytes) -> TensorType:
            found = tensors[name]
            return tensor(map(found.Shape, range(found.ShapeLength())), _DTYPES[found.Type()])

        self.inputs = [type_of(block.Inputs(i)) for i in range(block.InputsLength())]
        self.outputs = [type_of(block.Outputs(i)) for i in range(block.OutputsLength())]

    def input_types(self, method: str | None = None) -> Sequence[TensorType]:
        return self.inputs

    def run(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        check_inputs(inputs, self.inputs)
        outputs = run_isolated("the TOSA reference model", _evaluate, self.data, inputs)
        return [a.view(t.dtype).reshape(t.shape) for a, t in zip(outputs, self.outputs)]


def _evaluate(data: bytes | bytearray | memoryview, inputs: Sequence[Array]) -> list[Array]:
    import tosa_reference_model

    arrays = [array.copy(order="C") for array in inputs]
    outputs, status = tosa_reference_model.run(bytes(data), arrays, tosa_level="EIGHTK")
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise RuntimeError(status.name)
    return outputs
