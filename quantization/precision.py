"""Which scheme each op gets: the user's choice by module, and float where the target says so."""

from collections.abc import Hashable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.builder import Builder, rebuild
from fxdsl.dialects.errors import CompileError, unknown_name
from fxdsl.dialects.function import all_ops
from fxdsl.dialects.ir import TensorOp, Value, attrs_key
from fxdsl.dialects.types import I8, Quantization
from fxdsl.lowering.conversion import refusal_reason
from fxdsl.lowering.decompose import DECOMPOSITIONS
from fxdsl.lowering.engine import apply_rules, erase_dead
from fxdsl.lowering.rules import RuleSet
from fxdsl.quantization.formats import (
    NARROW,
    SCHEMES,
    WIDE,
    IntegerFormats,
    Scheme,
    covering,
    scheme_named,
)
from fxdsl.quantization.indices import INDEX_ARITHMETIC
from fxdsl.quantization.roles import WEIGHTED, floats

FLOAT = "float"
OUTER_PRODUCTS = RuleSet("outer-products")


@OUTER_PRODUCTS.rule(nn.matmul)
def outer_product_to_mul(a: Value, b: Value) -> Value | None:
    """`a @ b` with an inner size of 1 becomes `a * b`, which keeps a rotary angle's 16 bits."""
    return a * b if a.shape[-1] == 1 else None


class Precision:
    """The scheme of each op, or None for float. Without `rules`, every op exists in integers."""

    def __init__(
        self,
        scheme: str,
        overrides: Mapping[str, str] | None = None,
        rules: RuleSet | None = None,
        formats: IntegerFormats | None = None,
    ) -> None:
        self.default, self.rules = scheme_named(scheme), rules
        self.formats = formats or IntegerFormats()
        if not isinstance(overrides or {}, Mapping):
            raise CompileError('precision must be a dict, such as {"lm_head": "a16w8"}')
        self.overrides = {str(key): _override(name) for key, name in (overrides or {}).items()}
        self._by_path: dict[tuple[str, ...], Scheme | None] = {}
        self._verdicts: dict[Hashable, bool] = {}

    def prepare(self, module: ModuleOp) -> None:
        """Checks the overrides, and decomposes what the target lacks in integers."""
        matching, paths = matching_patterns(module, self.overrides), _module_paths(module)
        for pattern in self.overrides:
            if pattern not in matching:
                hint = unknown_name("module", pattern, paths).message.partition("; ")[2]
                raise CompileError(f"the precision pattern '{pattern}' matches no module; {hint}")

        def is_lacking(op: TensorOp) -> bool:
            return self.asked(op) is not None and self.of(op) is None

        apply_rules(module, OUTER_PRODUCTS, merge=False)
        if self.rules is not None:
            apply_rules(module, DECOMPOSITIONS, where=is_lacking)
        apply_rules(module, INDEX_ARITHMETIC, where=lambda op: self.asked(op) is not None)

    def asked(self, op: TensorOp) -> Scheme | None:
        """What the user chose for `op`: the last pattern that matches its module or a parent."""
        source = op.source
        key = (source.module, *(other.module for other in source.others))
        if key not in self._by_path:
            self._by_path[key] = self.default
            for pattern, scheme in self.overrides.items():
                if any(_matches(path, pattern) for path in _paths_of(op)):
                    self._by_path[key] = scheme
        return self._by_path[key]

    def of(self, op: TensorOp) -> Scheme | None:
        scheme = self.asked(op)
        return scheme if scheme and self._exists(op, scheme) else None

    def is_pinned(self, op: TensorOp) -> bool:
        paths = _paths_of(op) if self.overrides else ()
        return any(_matches(path, pattern) for path in paths for pattern in self.overrides)

    def exists_in_16_bits(self, op: TensorOp) -> bool:
        return self._exists(op, Scheme(WIDE, NARROW))

    def _exists(self, op: TensorOp, scheme: Scheme) -> bool:
        if self.rules is None or not floats((*op.inputs, *op.outputs)):
            return True
        if op.kind.dialect != "nn":
            return False
        if op.kind.reference is None or op.kind.moves_data:
            return True
        operands = [(v.type, v.constant is None, v.scalar) for v in op.inputs]
        key = scheme, op.kind, attrs_key(op.attrs), *operands
        if key not in self._verdicts:
            self._verdicts[key] = self._is_accepted(op, scheme, self.rules)
        return self._verdicts[key]

    def _is_accepted(self, op: TensorOp, scheme: Scheme, rules: RuleSet) -> bool:
        """Shows the rules a twin of `op` on quantized types, with scales that are made up."""
        storage = self.formats.storage(scheme.activation_bits)
        activation = covering(storage, -8, 8, symmetric=True)

        def twin_operand(index: int, value: Value) -> Value:
            if value.constant and op.kind in WEIGHTED and index == 1:
                highest = 2 ** (scheme.weight_bits - 1) - 1
                scale = np.full((value.shape[0], *[1] * (value.rank - 1)), 1 / highest)
                return quant.quantize(
                    value, quant=Quantization.of(I8, scale, 0, (-highest, highest))
                )
            stays = not value.is_float or (value.constant and op.kind is not nn.matmul)
            return value if stays else quant.quantize(value, quant=activation)

        with Builder(op):
            operands = [twin_operand(*pair) for pair in enumerate(op.inputs)]
        with Builder(op, simplify=False):
            twin = rebuild(op, *operands, quant=activation if op.output.is_float else None).producer
        accepted = refusal_reason(rules, twin) is None
        erase_dead([twin])
        return accepted


def _override(name: str) -> Scheme | None:
    if name not in (*SCHEMES, FLOAT):
        raise unknown_name("precision", str(name), (*SCHEMES, FLOAT))
    return SCHEMES.get(name)


def _with_parents(path: str) -> list[str]:
    parts = path.split(".") if path else []
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _paths_of(op: TensorOp) -> list[str]:
    """An op that replaces several has a fused location, and belongs to each of their modules."""
    source = op.source
    return [path for place in (source, *source.others) for path in _with_parents(place.module)]


def _matches(path: str, pattern: str) -> bool:
    # The dot lets "layers.3.*" take in the ops of layers.3 itself, such as its residual sums.
    return fnmatchcase(path, pattern) or fnmatchcase(f"{path}.", pattern)


def _module_paths(module: ModuleOp) -> set[str]:
    return {path for op in all_ops(module) for path in _paths_of(op)}


def matching_patterns(module: ModuleOp, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `overrides` whose patterns match a PyTorch module behind some op."""
    paths = _module_paths(module)
    return {k: v for k, v in overrides.items() if any(_matches(path, k) for path in paths)}
