"""Running `.tosa` files on Arm's reference model."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from tosa.Op import Op

from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.interpreter import check_inputs
from fxdsl.dialects.types import BF16, U8, U16, Array, TensorType
from fxdsl.proof.errors import NotRunnable
from fxdsl.targets.base import Runner
from fxdsl.targets.flatbuffer import Layout, Ref
from fxdsl.targets.isolation import run_isolated
from fxdsl.targets.tosa.dialect import signless
from fxdsl.targets.tosa.reader import Region, items, read_regions
from fxdsl.targets.tosa.writer import MAIN, finish_graph

_UNPREDICTABLE = (
    "TOSA leaves the result undefined for these inputs: "
    "an index is out of range, an integer overflows, or a divisor is zero"
)


class ReferenceModel(Runner):
    """The reference model runs only a file's main region, and forgets its variables.

    So each call puts a new main region in front of the file. It has the method's operators,
    starts its variables where the last call left them, and also gives their final values.
    """

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self.data, self.regions = data, read_regions(data)
        called = {name for region in self.regions.values() for name in region.callees}
        self.methods = {r.method: r for name, r in self.regions.items() if name not in called}
        self.state: dict[str, Array] = {}

    def input_types(self, method: str | None = None) -> Sequence[TensorType]:
        return list(self._region(method).inputs.values())

    def run(self, inputs: Sequence[Array], method: str | None = None) -> list[Array]:
        region = self._region(method)
        check_inputs(inputs, self.input_types(method))
        if any(op.Op() == Op.CUSTOM for op in items(region.table.Blocks(0), "Operators")):
            raise NotRunnable("Arm's reference model cannot run a CUSTOM operator")
        wanted = {
            n: type_ for n, type_ in (region.outputs | region.variables).items() if type_.size
        }
        results = {}
        if wanted:
            raw = run_isolated("the TOSA reference model", self._evaluate, region, inputs, wanted)
            results = dict(zip(wanted, raw, strict=True))
        self.state |= {name: results[name] for name in region.variables}
        return [
            results.get(name, np.empty(0, U8)).view(type_.dtype).reshape(type_.shape)
            for name, type_ in region.outputs.items()
        ]

    def read_state(self) -> Mapping[str, Array]:
        types = {
            name: t for region in self.methods.values() for name, t in region.variables.items()
        }
        return {n.removeprefix("variable:"): a.view(types[n].dtype) for n, a in self.state.items()}

    def _region(self, method: str | None) -> Region:
        if method is not None and method not in self.methods:
            raise unknown_name("method", method, self.methods)
        return self.methods[method or next(iter(self.methods))]

    def _evaluate(
        self, region: Region, inputs: Sequence[Array], outputs: Iterable[str]
    ) -> list[Array]:
        import tosa_reference_model as model

        arrays = [_as_bits(array) for array in inputs if array.size]
        file = bytes(self._file_for(region, outputs))
        results, status = model.run(file, arrays, tosa_level="EIGHTK")
        if status != model.GraphStatus.TOSA_VALID:
            is_undefined = status == model.GraphStatus.TOSA_UNPREDICTABLE
            raise RuntimeError(_UNPREDICTABLE if is_undefined else "the graph is invalid")
        return results

    def _file_for(self, region: Region, outputs: Iterable[str]) -> memoryview:
        layout, block = Layout(), region.table.Blocks(0)
        embedded = layout.embed(self.data)

        def kept(tables: Iterable[Any]) -> list[Ref]:
            return [embedded(table._tab.Pos) for table in tables]

        def names(texts: Iterable[str]) -> Ref:
            return layout.vector([layout.string(text) for text in texts])

        def current(table: Any) -> Ref:
            if (value := self.state.get(name := table.Name().decode())) is None:
                return embedded(table._tab.Pos)
            head = layout.string(name), layout.integers(list(items(table, "Shape"))), table.Type()
            return layout.table(
                *head,
                layout.hole(value.nbytes, partial(np.copyto, src=value.ravel().view(U8))),
                True,
            )

        main = layout.table(
            layout.string(MAIN),
            layout.vector(kept(items(block, "Operators"))),
            layout.vector(
                [current(t) for t in items(block, "Tensors") if 0 not in items(t, "Shape")]
            ),
            names(name for name, type_ in region.inputs.items() if type_.size),
            names(outputs),
            layout.vector(kept(items(block, "Shapes"))),
        )
        callees = kept(r.table for r in self.regions.values() if r not in self.methods.values())
        return finish_graph(
            layout, [layout.table(layout.string(MAIN), layout.vector([main])), *callees]
        )


def _as_bits(array: Array) -> Array:
    """The binding takes neither unsigned integers nor bfloat16."""
    return array.copy(order="C").view(U16 if array.dtype == BF16 else signless(array.dtype))
