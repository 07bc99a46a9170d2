"""Defining ops. One `OpKind` holds an op's signature, type rule and reference implementation."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.traits import HasCanonicalizationPatternsTrait, OpTrait, Pure

from fxdsl.dialects.attributes import ATTRIBUTE_TYPES
from fxdsl.dialects.builder import current_builder, is_noop
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import InvalidOp, check
from fxdsl.dialects.evaluation import fold
from fxdsl.dialects.ir import KINDS, OpKind, TensorOp, Value, as_types
from fxdsl.dialects.patterns import OpPattern, Pattern
from fxdsl.dialects.types import Quantization, Shape, TensorType


class _BuildingKind(OpKind):
    """The half of an `OpKind` that needs a builder."""

    def __call__(self, *operands: Any, **attrs: Any) -> Value:
        for item in (*operands, *attrs.values()):
            if isinstance(item, Pattern):
                return OpPattern(self, operands, attrs)  # pyright: ignore[reportReturnType]
        results = self.results(*operands, **attrs)
        return results[0] if len(results) == 1 else tuple(results)  # pyright: ignore[reportReturnType]

    def results(
        self,
        *operands: Any,
        out: TensorType | Sequence[TensorType] | None = None,
        quant: Quantization | None = None,
        **attrs: Any,
    ) -> Sequence[Value]:
        builder = current_builder()
        values = builder.values(operands)
        try:
            self.check_arity(values)
            complete = self.complete(attrs)
            types = as_types(out) if out is not None else self.result_types(values, complete)
        except InvalidOp as error:
            given = ", ".join(str(value.type) for value in values)
            message = f"{self.name}({given}): {error.message}"
            raise InvalidOp(message, builder.location.data) from None
        if quant is not None:
            types = (types[0].with_quant(quant),)
        return builder.build(self, values, types, complete)

    def traits(self) -> Sequence[OpTrait]:
        return () if self.has_effect else (Pure(), _Simplifies())


class _Simplify(RewritePattern):
    """Removes an op that changes nothing, and folds one on constants, as a `Builder` does."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        assert isinstance(op, TensorOp)
        types = [value.type for value in op.outputs]
        if is_noop(op.kind, op.inputs, types, op.attrs):
            rewriter.replace_op(op, [], op.inputs[:1])
        elif (data := fold(op.kind, op.inputs, types, op.attrs)) is not None:
            rewriter.replace_op(
                op, KINDS["nn.constant"].op_class((), types, {"value": data}, op.location)
            )


class _Simplifies(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (_Simplify(),)


def define_op(
    name: str, infer: Callable[..., Any] | None = None, **traits: Any
) -> Callable[[Callable[..., Any]], OpKind]:
    """Defines an op from its NumPy reference implementation, whose signature and doc it takes."""

    def define(reference: Callable[..., Any]) -> OpKind:
        signature = inspect.signature(reference, eval_str=True)
        doc = inspect.getdoc(reference) or ""
        return _BuildingKind(name, signature, doc, infer, reference=reference, **traits)

    return define


def declare_op(
    name: str, operands: str = "", attrs: Mapping[str, Any] | None = None, **fields: Any
) -> OpKind:
    """Defines an op from a table row: `declare_op("qnn.Conv2d", "x w bias?", {"group": 1})`.

    An operand ends in `?` if optional and `*` if variadic. An attribute is given by its type, or
    by its default value. `fields` are those of `OpKind`.
    """
    parameter = inspect.Parameter
    parameters = [
        parameter(
            word.rstrip("?*"),
            parameter.VAR_POSITIONAL if word.endswith("*") else parameter.POSITIONAL_ONLY,
            default=None if word.endswith("?") else parameter.empty,
        )
        for word in operands.split()
    ]
    for key, spec in (attrs or {}).items():
        if spec in ATTRIBUTE_TYPES:
            parameters.append(parameter(key, parameter.KEYWORD_ONLY, annotation=spec))
        else:
            type_ = Shape if isinstance(spec, tuple) else type(spec)
            parameters.append(
                parameter(key, parameter.KEYWORD_ONLY, default=spec, annotation=type_)
            )
    return _BuildingKind(name, inspect.Signature(parameters), **fields)


def declare_constant(name: str) -> OpKind:
    """Defines a dialect's constant op."""
    doc = "Data that is fixed at compile time."
    return declare_op(name, "", {"value": Constant}, doc=doc, check=check_data, is_constant=True)


def check_data(op: TensorOp) -> None:
    """Checks that an op's `value` attribute has the type of its result."""
    data = op.attrs["value"]
    types = [(result.shape, result.type.storage) for result in op.outputs]
    check(types == [(data.shape, data.dtype)], "the data must have the type of the result")
