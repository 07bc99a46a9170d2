"""Our ops are xDSL ops: its API, its passes and PDL work on them.

These also cover each private name in `xdsl_internals.py`.
"""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects import builtin
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern
from xdsl.printer import Printer
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.apply_pdl import ApplyPDLPass
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

from fxdsl.dialects import nn
from fxdsl.dialects.builder import Builder
from fxdsl.dialects.errors import InvalidOp
from fxdsl.dialects.function import function_named, verify
from fxdsl.dialects.interpreter import interpret
from fxdsl.dialects.text.parser import make_context, parse_module
from fxdsl.dialects.text.printer import print_module
from fxdsl.dialects.types import F16, F32, tensor
from tests.dialects.text.test_generic import generic, read

X = np.array([[1, -2], [3, 4]], F32)


def module_with(*lines):
    """Each line makes a tensor like `X`, unless it says otherwise. The last is returned."""
    type_ = "tensor<2x2xf32>"
    body = [line if " : " in line or "write" in line else f"{line} : {type_}" for line in lines]
    text = "\n".join([*body, f"func.return {lines[-1].split()[0]} : {type_}"])
    module = parse_module(f"func.func @f(%x: {type_}) -> {type_} {{\n{text}\n}}")
    return module, function_named(module)


def names(module):
    module.verify()
    verify(module)
    return [op.name.removeprefix("nn.") for op in function_named(module).ops]


def test_properties_are_typed_and_writable():
    module, function = module_with("%0 = nn.clamp %x {min = 0.0}")
    [op], untouched = function.ops, module.clone()
    assert op.properties["min"] == builtin.FloatAttr(0.0, builtin.f64)
    op.properties["max"] = builtin.FloatAttr(2.0, builtin.f32)
    assert interpret(module, X)[0].tolist() == [[1, 0], [2, 2]]
    del op.properties["min"]
    assert interpret(module, X)[0].tolist() == [[1, -2], [2, 2]]
    op.properties = {"min": builtin.IntegerAttr(3, 64)}
    assert interpret(module, X)[0].tolist() == [[3, 3], [3, 4]]
    assert interpret(untouched, X)[0].tolist() == [[1, 0], [3, 4]]
    with pytest.raises(InvalidOp, match=r"nn\.clamp: attribute 'min' must be a number"):
        op.properties["min"] = builtin.StringAttr("low")


def test_a_constants_data_is_a_dense_attribute():
    module, function = module_with("%0 = nn.constant dense<[[1, 2], [3, 4]]>")
    [op] = function.ops
    data = op.properties["value"]
    assert data.get_values() == (1, 2, 3, 4)
    op.properties["value"] = data.from_list(data.type, [4.0, 3.0, 2.0, 1.0])
    assert interpret(module, X)[0].tolist() == [[4, 3], [2, 1]]


def test_attributes_survive_cloning_and_both_forms_of_text():
    module, function = module_with("%0 = nn.softmax %x {axis = 1}")
    dense = builtin.DenseIntOrFPElementsAttr.from_list(builtin.TensorType(builtin.i8, [2]), [1, 2])
    notes = {"my.tag": builtin.StringAttr("a"), "axis": builtin.UnitAttr(), "my data": dense}
    function.ops[0].attributes |= notes
    for again in (module.clone(), parse_module(print_module(module)), read(generic(module))):
        [op] = function_named(again).ops
        assert (op.attributes, op.attrs) == (notes, {"axis": 1})


def test_xdsls_own_printer_gives_text_that_reads_back():
    module, _ = module_with("%0 = nn.constant dense<0.5>", "%1 = nn.softmax %0 {axis = 1}")
    for is_generic in (False, True):
        Printer(text := io.StringIO(), print_generic_format=is_generic).print_op(module)
        assert parse_module(text.getvalue()).is_structurally_equivalent(module)


def test_the_rewriter_inserts_replaces_and_erases():
    module, function = module_with("%0 = nn.exp %x", "%1 = nn.sin %x", "%2 = nn.neg %0")
    exp, sin, neg = function.ops
    fields = {"operands": exp.operands, "result_types": [builtin.TensorType(builtin.f32, [2, 2])]}
    Rewriter.replace_op(exp, nn.abs.op_class.create(**fields))
    Rewriter.erase_op(sin)
    Rewriter.insert_op(again := neg.clone(), InsertPoint.before(neg))
    neg.operands[0] = again.output
    assert names(module) == ["abs", "neg", "neg"]
    assert np.array_equal(interpret(module, X)[0], abs(X))


def test_the_rewriter_retypes_results_and_arguments():
    module, function = module_with("%0 = nn.exp %x", "%1 = nn.cast %0 {dtype = f32}")
    exp, cast = function.ops
    Rewriter.replace_value_with_new_type(exp.inputs[0], tensor([2, 2], F16))
    Rewriter.replace_value_with_new_type(exp.output, builtin.TensorType(builtin.f16, [2, 2]))
    assert (exp.inputs[0].dtype, cast.inputs[0].dtype, cast.inputs[0].kind) == (F16, F16, nn.exp)
    function.op.update_function_type()
    assert names(module) == ["exp", "cast"]


def test_a_pattern_builds_with_our_ops():
    class NegationAsProduct(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if op.name == "nn.neg":
                with Builder(op):
                    rewriter.replace_op(op, [], [op.operands[0] * -1.0])

    module, _ = module_with("%0 = nn.neg %x")
    PatternRewriteWalker(NegationAsProduct()).rewrite_module(module)
    assert names(module) == ["constant", "mul"]


def test_canonicalize_folds_and_drops_what_changes_nothing():
    module, _ = module_with(
        "%0 = nn.constant dense<2.0>",
        "%1 = nn.neg %0",
        "%2 = nn.transpose %x {perm = [0, 1]}",
        "%3 = nn.transpose %2 {perm = [1, 0]}",
        "%4 = nn.mul %3, %1",
    )
    CanonicalizePass().apply(make_context(), module)
    assert names(module) == ["constant", "transpose", "mul"]
    assert np.array_equal(interpret(module, X)[0], X.T * -2)


def test_cse_merges_only_equal_ops():
    module, _ = module_with(
        *(f"%{n} = nn.softmax %x {{axis = {axis}}}" for n, axis in enumerate([0, 0, 1])),
        *(f"%{n} = nn.constant dense<{data}>" for n, data in enumerate([1.0, 1.0, 2.0], 3)),
        *(f"%{n + 6} = nn.add %{n}, %{n + 5}" for n in range(5)),
    )
    expected = interpret(module, X)
    CommonSubexpressionElimination().apply(make_context(), module)
    assert names(module)[:5] == ["softmax", "softmax", "constant", "constant", "add"]
    assert np.array_equal(interpret(module, X), expected)


def test_dce_keeps_writes_of_state():
    module, _ = module_with(
        "%0 = nn.exp %x", "%1 = nn.sin %x", 'nn.write_state %1 {name = "s"}', "%2 = nn.neg %x"
    )
    DeadCodeElimination().apply(make_context(), module)
    assert names(module) == ["sin", "write_state", "neg"]


PDL = """
pdl.pattern : benefit(1) {
  %x = pdl.operand
  %type = pdl.type : tensor<2x2xf32>
  %axis = pdl.attribute = 1 : i64
  %inner = pdl.operation "nn.softmax" (%x : !pdl.value) {"axis" = %axis} -> (%type : !pdl.type)
  %value = pdl.result 0 of %inner
  %root = pdl.operation "nn.log" (%value : !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %root {
    %new = pdl.operation "nn.log_softmax" (%x : !pdl.value) {"axis" = %axis} -> (%type : !pdl.type)
    pdl.replace %root with %new
  }
}
"""


@pytest.mark.parametrize(("axis", "last"), [(1, "log_softmax"), (0, "log")])
def test_a_pdl_pattern_matches_types_and_attributes(tmp_path, axis, last):
    module, _ = module_with(f"%0 = nn.softmax %x {{axis = {axis}}}", "%1 = nn.log %0")
    expected = interpret(module, X)
    (tmp_path / "fuse.mlir").write_text(PDL)
    ApplyPDLPass(str(tmp_path / "fuse.mlir")).apply(make_context(), module)
    assert names(module)[-1] == last
    np.testing.assert_allclose(interpret(module, X), expected, atol=1e-6)


def test_xdsls_private_names_have_one_home():
    private = r"(?<!self)\._(type|operands|next_op|prev_op|args|current_token|parser_state)\b"
    package = Path(nn.__file__).resolve().parents[2]
    folders = [
        "cli",
        "dialects",
        "driver",
        "frontend",
        "lowering",
        "proof",
        "quantization",
        "targets",
        "workbench",
    ]
    files = (path for folder in folders for path in (package / folder).rglob("*.py"))
    users = {
        str(path.relative_to(package)) for path in files if re.search(private, path.read_text())
    }
    assert users <= {"dialects/xdsl_internals.py"}
