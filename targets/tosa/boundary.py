"""Giving lowered functions the inputs and outputs that a TOSA file needs."""

from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.constants import Constant
from fxdsl.dialects.errors import Location, Refusal, Unsupported
from fxdsl.dialects.function import Function, functions, methods
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.engine import erase_dead
from fxdsl.lowering.rules import NoMatch
from fxdsl.lowering.signatures import retype_input
from fxdsl.targets.tosa import dialect as tosa
from fxdsl.targets.tosa.limits import MAX_RANK, STORED_TYPES, require_sizes, require_type


def flatten_high_ranks(module: ModuleOp) -> None:
    """Makes methods take and give a tensor above TOSA's highest rank as a vector."""
    for function in methods(module):
        for argument in function.inputs:
            if argument.rank > MAX_RANK:
                restore = partial(nn.reshape, shape=argument.shape)
                retype_input(function, argument, argument.type.with_shape([argument.size]), restore)
        with Builder(function.terminator):
            function.set_outputs(
                [
                    nn.reshape(v, shape=[v.size]) if v.rank > MAX_RANK else v
                    for v in function.outputs
                ]
            )


def settle_boundaries(module: ModuleOp) -> None:
    """Leaves identities only where an output would otherwise have no operator of its own."""
    for function in functions(module):
        for value in (*function.inputs, *function.outputs):
            _check(function, value)
        types = [value.type for value in function.outputs]
        identities = [
            op for op in function.ops if op.kind is tosa.identity and not _retypes_call(op)
        ]
        for op in identities:
            op.output.replace_all_uses_with(op.inputs[0])
        erase_dead(identities)
        outputs: dict[Value, None] = {}
        with Builder(function.terminator) as builder:
            for value, type_ in zip(function.outputs, types):
                if value.kind is not None:
                    builder.location = value.producer.location
                if not value.size:
                    empty = Constant(np.empty(type_.shape, type_.storage))
                    value = tosa.const(value=empty, out=type_)
                elif value.kind in (None, tosa.const) or value in outputs:
                    value = tosa.identity(value, out=type_)
                value.set_type(type_)
                outputs[value] = None
        function.set_outputs(list(outputs))


def _retypes_call(identity: TensorOp) -> bool:
    """Whether it stands next to a branch or loop, whose types must stay those of its bodies."""
    neighbours = [getattr(user, "kind", None) for user in identity.output.users]
    return not {tosa.cond_if, tosa.while_loop}.isdisjoint([*neighbours, identity.inputs[0].kind])


def _check(function: Function, value: Value) -> None:
    try:
        if value.size or function.is_private:
            require_type(value, STORED_TYPES)
            require_sizes(value)
    except NoMatch as refusal:
        port = Refusal(f"@{function.name}({value.type})", str(refusal), Location())
        raise Unsupported("tosa", [port], "Give the model other inputs or outputs.") from None
