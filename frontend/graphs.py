"""The one walk over an FX graph, which builds each node's `nn` ops."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects.builder import current_builder
from fxdsl.dialects.errors import CompileError, Location, Refusal, first_line
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import declare_op
from fxdsl.dialects.types import F32, F64, TensorType, tensor
from fxdsl.frontend import control_flow
from fxdsl.frontend.aten.complex import is_linear, on_each_part
from fxdsl.frontend.complex_values import Complex, ComplexType, restored, stored
from fxdsl.frontend.expansion import constant_of, expand, run_on_constants
from fxdsl.frontend.locations import describe_call, location_of_node
from fxdsl.frontend.mutation import Writes, functional_form
from fxdsl.frontend.operands import Opaque, Scalar, cast, full
from fxdsl.frontend.scalars import calculate, is_arithmetic, scalar_type
from fxdsl.frontend.sizes import DataDependent, Sizes
from fxdsl.frontend.steps import FlatGraph, Step
from fxdsl.frontend.table import entry_for, refuse_unless
from fxdsl.frontend.torch_internals import HigherOrderOperator, OpOverload, pytree, qualified_name

refused = declare_op(
    "nn.refused", doc="Stands for a result of a node that could not be imported.", folds=False
)

_NO_ENTRY = "the importer has no entry for it"
_MAX_EXPANSION_DEPTH = 16
_AUTOCAST_KEY = torch.DispatchKey.AutocastCPU


class GraphImporter:
    """Builds the functions of one module. A refused node is recorded, and the walk goes on."""

    def __init__(self) -> None:
        self.module = ModuleOp([])
        self.sizes = Sizes()
        self.refusals: dict[Node, Refusal] = {}
        self._expanding: list[OpOverload] = []

    def locate(self, node: Node) -> Location:
        """Gives the ops that follow the place of `node`."""
        location = location_of_node(node)
        current_builder().at(location)
        return location

    def walk(self, graph: FlatGraph, values: dict[Node, Any], writes: Writes) -> Any:
        """The graph's outputs. `values` holds its placeholders, and then their final values."""
        original = writes.original

        def value_of(node: Node) -> Any:
            return values[original.get(node, node)]

        for step in graph.steps:
            args = map_arg(step.args, value_of)
            kwargs = map_arg(step.kwargs, value_of) if step.kwargs else step.kwargs
            run = self._run_inner if self._expanding else self._run_or_record
            values[original.get(step.node, step.node)] = run(step, args, kwargs)
        return map_arg(graph.outputs, value_of)

    def _run_or_record(self, step: Step, args: Any, kwargs: Any) -> Any:
        location = self.locate(step.node)
        try:
            for node in step.inputs if self.refusals else ():
                self.sizes.type_of(node.meta.get("val"))  # or else its stand-in is not like it
            return self._run(step, args, kwargs)
        except CompileError as error:
            reason = error.message
        except Exception as error:  # an entry may be the user's, or meet arguments it does not know
            reason = f"its entry cannot take these arguments ({first_line(error)})"
            opaque = (x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Opaque))
            reason = next((x.refusal for x in opaque), reason)
        self.refusals[step.node] = Refusal(describe_call(step.node), reason, location)
        return _stand_in(step.node.meta.get("val"), self.sizes)

    def _run_inner(self, step: Step, args: Any, kwargs: Any) -> Any:
        try:
            return self._run(step, args, kwargs)
        except CompileError as error:
            if error.message != _NO_ENTRY:
                raise
            raise CompileError(f"it comes down to {step.op}, which has no entry") from None

    def _run(self, step: Step, args: Any, kwargs: Any) -> Any:
        op, example = step.op, step.node.meta.get("val")
        if op is operator.getitem:
            result = args[0][args[1]]
            return result() if callable(result) else result
        if isinstance(op, HigherOrderOperator):
            return self._control_flow(step, args)
        if not isinstance(op, OpOverload):
            refuse_unless(is_arithmetic(op), _NO_ENTRY)
            return calculate(op, args, example)
        if args and isinstance(args[0], Opaque):
            return args[0].call(qualified_name(op), args[1:], partial(self.sizes.type_of, example))
        args = [constant_of(x) if isinstance(x, torch.Tensor) else x for x in args]
        try:
            out = self.sizes.type_of(example)
        except DataDependent:
            if (result := run_on_constants(op, args, kwargs)) is NotImplemented:
                result = self._call_without_type(step, args, kwargs)
            if not isinstance(result, Opaque):
                self.sizes.learn(example, result)
            return result
        if out is None:
            result = self._call(step, args, kwargs, out)
            self.sizes.learn(example, result)
            return result
        if isinstance(type_ := stored(out), TensorType) and type_.size == 0:
            return restored(full(type_.shape, 0, type_.dtype), out)
        result = self._call(step, args, kwargs, out)
        converts = step.is_mutable and isinstance(out, TensorType)
        return _checked(cast(result, out.dtype) if converts else result, out)

    def _call_without_type(self, step: Step, args: Any, kwargs: Any) -> Any:
        """A constant mask gives a shape that PyTorch did not foresee, and the entry can tell."""
        if (entry := entry_for(step.op)) is None or "out" in entry.extras or _is_complex(*args):
            raise DataDependent
        return entry(args, kwargs, None, step.node)

    def _call(self, step: Step, args: Any, kwargs: Any, out: Any) -> Any:
        op: Any = functional_form(step.op) if step.is_mutable else step.op
        refuse_unless(op is not None, "it changes its operands, and has no functional form")
        is_complex = _is_complex(out, *args)
        if is_complex and is_linear(op):
            return on_each_part(op, args, kwargs, out, partial(self._call, step))
        if (entry := entry_for(op, is_complex)) is not None:
            if step.autocast is not None and op.has_kernel_for_dispatch_key(_AUTOCAST_KEY):
                args = _autocast(args, out)
            if (result := entry(args, kwargs, out, step.node)) is not NotImplemented:
                return result
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        has_operands = any(
            isinstance(x, Value | Complex) for x in pytree.tree_leaves((args, kwargs))
        )
        # PyTorch's own kernel makes such data exactly, and its decomposition only nearly.
        is_data = not (is_random or has_operands)
        if is_data and (result := run_on_constants(op, args, kwargs)) is not NotImplemented:
            return result
        failure = CompileError("its result is random" if is_random else _NO_ENTRY)
        try:
            if (result := self._expand(op, args, kwargs, step.autocast)) is not NotImplemented:
                return result
        except CompileError as error:
            failure = error
        if is_random or (result := run_on_constants(op, args, kwargs)) is NotImplemented:
            raise failure
        return result

    def _expand(self, op: OpOverload, args: Any, kwargs: Any, autocast: torch.dtype | None) -> Any:
        too_deep = len(self._expanding) > _MAX_EXPANSION_DEPTH
        if too_deep or (expansion := expand(op, args, kwargs, autocast)) is None:
            return NotImplemented
        graph, operands = expansion
        self._expanding.append(op)
        try:
            return self.walk(graph, dict(zip(graph.placeholders, operands)), Writes(graph))
        finally:
            self._expanding.pop()

    def _control_flow(self, step: Step, args: Any) -> Any:
        hops, types = torch.ops.higher_order, self.sizes.type_of(step.node.meta.get("val"))
        args = [self._callable(x) if isinstance(x, GraphModule) else x for x in args]
        if step.op is hops.cond:
            return [*map(restored, control_flow.cond(*args), types)]
        if step.op is hops.while_loop:
            return control_flow.while_loop(*args)
        if step.op is hops.scan:
            return control_flow.scan(args[0], args[1], args[2], args[3], types[len(args[1]) :])
        if step.op is hops.map_impl:
            return control_flow.scan(args[0], (), args[1], args[2], types)
        refuse_unless(step.op is hops.associative_scan, _NO_ENTRY)
        return control_flow.associative_scan(*args)

    def _callable(self, body: GraphModule) -> control_flow.Body:
        def call(*arguments: Any) -> Any:
            graph = FlatGraph(body)
            outputs = self.walk(graph, dict(zip(graph.placeholders, arguments)), Writes(graph))
            return outputs if isinstance(outputs, Sequence) else [outputs]

        return call


def _is_complex(*items: Any) -> bool:
    for item in items:
        if isinstance(item, Complex | ComplexType):
            return True
        if isinstance(item, list | tuple) and _is_complex(*item):
            return True
    return False


def _autocast(args: Any, out: Any) -> Any:
    """An op that autocast knows takes its floats in the dtype of its result."""
    dtype = (out if isinstance(out, TensorType) else out[0]).dtype

    def convert(x: Any) -> Any:
        return cast(x, dtype) if isinstance(x, Value) and x.is_float and x.dtype != F64 else x

    return map_aggregate(args, convert)


def _checked(result: Any, out: Any) -> Any:
    """`result`, if it has the type that PyTorch recorded. One of several is checked on use."""
    if isinstance(out, list):
        return [partial(_checked, *pair) for pair in zip(result, out)]
    result = result() if callable(result) else result
    if out is not None and getattr(result, "type", None) != out:
        got = getattr(result, "type", result)
        raise CompileError(f"its entry gives {got}, but PyTorch gives {out}")
    return result


def _stand_in(example: Any, sizes: Sizes) -> Any:
    if isinstance(example, list | tuple):
        return [_stand_in(item, sizes) for item in example]
    try:
        type_ = sizes.type_of(example)
    except CompileError:
        type_ = tensor([1] * example.dim(), F32)
    if type_ is None:
        return Scalar(refused(out=scalar_type(example)))
    return restored(refused(out=stored(type_)), type_)
