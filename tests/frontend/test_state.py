"""In-place ops, mutable buffers, written inputs and several methods."""

import copy
import io
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import fxdsl
from fxdsl.dialects import nn as ops
from fxdsl.dialects.function import all_ops, function_named, verify
from fxdsl.dialects.interpreter import Interpreter
from fxdsl.frontend.mutation import Writes
from fxdsl.frontend.programs import as_program
from fxdsl.frontend.steps import FlatGraph
from fxdsl.frontend.tensors import to_numpy
from tests.support import FORMS, Call, assert_matches, export

X = torch.arange(6.0).reshape(2, 3)


def chain(x, state):
    y = (x + 1).T
    y.mul_(2).sub_(3).relu_()
    return y.half().add_(x.T)


def view_read_before_the_write(x, state):
    y = x + 1
    row = y[0] * 1
    return y.neg_(), row


def buffer_under_no_grad(x, state):
    old = state.clone()
    with torch.no_grad():
        state.add_(x)
    return old, state * 2


def input_written(x, state):
    x.mul_(state)
    return x + 1


def one_tensor_under_several_names(x, state):
    state.to("cpu").detach().add_(1)
    state.double().add_(1)
    nn.functional.dropout(state, training=False).type_as(x).mul_(2)
    return state + x


def slice_written(x, state):
    y = x * 2
    y[:, 1] = 7
    return y


def view_read_after_the_write(x, state):
    y = x + 1
    row = y[0]
    y.mul_(2)
    return row


def view_of_a_view_after_the_write(x, state):
    y = x + 1
    first, second = y.split(1)
    first.zero_()
    return y + second


def view_turned_in_place(x, state):
    y = x.T @ x.flip(1)
    return y.detach().t_() - y


def undeclared_view(x, state):
    y = x + 1
    torch.einsum("ij->ji", y).add_(1)
    nn.functional.dropout(y, training=False).mul_(2)
    return y


def part_of_a_buffer_and_an_input(x, state):
    state[0] += x[1]
    x[0].zero_()
    return state + x


PLAIN = [chain, view_read_before_the_write, buffer_under_no_grad, input_written]
PLAIN += [one_tensor_under_several_names]
ALIASED = [slice_written, view_read_after_the_write, view_of_a_view_after_the_write]
ALIASED += [view_turned_in_place, undeclared_view, part_of_a_buffer_and_an_input]


def check_calls(model, program):
    """Runs twice beside PyTorch, which changes the buffer that the program was exported with."""
    module = fxdsl.import_program(program)
    verify(module)
    interpreter, written = Interpreter(module), function_named(module).written_inputs
    for _ in range(2):
        x = X.clone()
        expected = copy.deepcopy(model(x))
        results = interpreter.run([to_numpy(X)])
        assert_matches(expected, results[len(written) :], 120)
        np.testing.assert_array_equal(results[0] if written else X, x)


@pytest.mark.parametrize("function", PLAIN + ALIASED)
def test_writes(function):
    model = Call(function, state=X + 2)
    program = export(model, [X.clone()])
    assert Writes(FlatGraph(program.graph_module)).are_plain == (function in PLAIN)
    check_calls(model, program)


@pytest.mark.parametrize("form", FORMS[1:])
def test_functionalized_writes(form):
    model = Call(part_of_a_buffer_and_an_input, state=X + 2)
    check_calls(model, export(model, [X.clone()], form))


class Attribute(nn.Module):
    """Keeps its state outside any module, as the caches of `transformers` do."""

    def __init__(self):
        super().__init__()
        self.cache = SimpleNamespace(rows=X + 1)

    def forward(self, x):
        self.cache.rows[1] += x[0]
        return self.cache.rows * 2


def test_a_written_constant_is_state():
    model = Attribute()
    check_calls(model, export(model, [X]))


class Shadowing(nn.Module):
    def forward(self, input):
        return slice_written(input, None)


def test_an_input_named_like_a_builtin_survives_functionalization():
    check_calls(Shadowing(), export(Shadowing(), [X]))


class Method(nn.Module):
    def __init__(self, name, shared, function):
        super().__init__()
        self.add_module(name, shared)
        self.name, self.function = name, function

    def forward(self, x):
        return self.function(getattr(self, self.name), x)


def test_methods_share_weights_and_state():
    shared = nn.Linear(3, 3)
    shared.register_buffer("total", X.clone())
    read = Method("one", shared, lambda m, x: m(m.total + x))
    add = Method("other", shared, lambda m, x: m(m.total.add_(x)))
    module = fxdsl.import_program({"read": export(read, [X]), "add": export(add, [X])})
    first, second = (op.inputs[1].constant for op in all_ops(module) if op.kind is ops.linear)
    assert first is second
    interpreter = Interpreter(module)
    for name, model in [("read", read), ("add", add), ("read", read)]:
        assert_matches(model(X), interpreter.run([to_numpy(X)], name), 120)


def test_overlapping_buffers_are_refused():
    whole = X.clone()
    model = Call(lambda x, whole, row: whole.add_(x) + row, whole=whole, row=whole[0])
    with pytest.raises(fxdsl.CompileError, match="'whole' and 'row' overlap"):
        fxdsl.import_program(export(model, [X]))


def loaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


class Accumulator(nn.Module):
    def __init__(self, start=0.0, gain=1.0):
        super().__init__()
        self.register_buffer("total", torch.full((2, 3), start))
        self.gain = nn.Parameter(torch.tensor(gain))

    def forward(self, x):
        return self.total.add_(x) * self.gain


@pytest.mark.parametrize(
    ("second", "form", "is_shared"),
    [
        (Accumulator(), lambda program: program, False),
        (Accumulator(start=5.0), lambda program: program, False),
        (Accumulator(gain=2.0), loaded, False),
        (Accumulator(), loaded, True),
    ],
)
def test_a_name_shares_a_buffer_only_between_files_of_one_model(second, form, is_shared):
    models = {"first": Accumulator(), "second": second}
    programs = {name: form(export(model, [X])) for name, model in models.items()}
    interpreter = Interpreter(fxdsl.import_program(programs))
    for name in ("first", "second", "first", "second"):
        expected = models["first" if is_shared else name](X)
        assert_matches(expected, interpreter.run([to_numpy(X)], name), 120)


def test_files_that_start_one_buffer_differently_are_refused():
    programs = {str(n): loaded(export(Accumulator(start=n), [X])) for n in (1.0, 2.0)}
    with pytest.raises(fxdsl.CompileError, match="'total' from different values"):
        fxdsl.import_program(programs)


class Keeping(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        self.step = step
        vars(self).update(copy.deepcopy(attributes))

    def forward(self, x):
        return self.step(self, x)


def assigned(m, x):
    old, m.h = m.h, m.h + x
    return old


def assigned_pair(m, x):
    m.pair = m.pair[1] + x, m.pair[0] * 2
    return m.pair[0] - m.pair[1]


def assigned_in_containers(m, x):
    m.rows[0], m.cache.h = m.rows[0] + x, m.cache.h - m.rows[0]
    return m.rows[0] * m.cache.h


def starts_as_zeros(m, x):
    m.h = x if m.h is None else m.h + x
    return m.h * 2


def cache_and_log(m, x):
    if m.grid is None:
        m.grid = torch.arange(3.0)
    m.calls, m.latest = m.calls + 1, x * 2
    return m.latest + m.grid


@pytest.mark.parametrize(
    ("step", "attributes"),
    [
        (assigned, {"h": X + 1}),
        (assigned_pair, {"pair": (X, X)}),
        (assigned_in_containers, {"rows": [X + 1], "cache": SimpleNamespace(h=X + 2)}),
        (starts_as_zeros, {"h": None}),
        (cache_and_log, {"grid": None, "calls": 0}),
    ],
)
def test_assigned_attributes_advance(step, attributes):
    model = nn.Sequential(Keeping(step, **attributes))
    before = repr(vars(model[0]))
    interpreter = Interpreter(fxdsl.import_program(as_program(model, (X,))))
    assert repr(vars(model[0])) == before
    for n in range(3):
        assert_matches(model(X + n), interpreter.run([to_numpy(X + n)]), 120)


def starts_as_none(m, x):
    m.h = x if m.h is None else (m.h + x) / 2
    return m.h * 2


def counts(m, x):
    m.h += 1
    return x * m.h


def grows(m, x):
    m.h.append(x)
    return sum(m.h)


@pytest.mark.parametrize(("step", "start"), [(starts_as_none, None), (counts, 0), (grows, [])])
def test_state_that_is_no_fixed_tensor_is_refused(step, start):
    model = Keeping(step, h=start)
    with pytest.raises(fxdsl.CompileError, match=r"keeps state in 'h'.*register_buffer"):
        as_program(model, (torch.zeros(3),))
    assert model.h == start


def test_compiling_leaves_an_assigned_attribute_as_it_was():
    model = Keeping(assigned, h=X + 1)
    artifact = fxdsl.compile(model, (X,), target="tosa", check="always")
    for _ in range(2):
        assert_matches(model(X), artifact.run(X), 120)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_pytorchs_own_modules_assign_is_no_state():
    model = nn.Sequential(nn.utils.weight_norm(nn.Linear(3, 3)), nn.LSTM(3, 2))
    module = fxdsl.import_program(as_program(model, (X,)))
    assert not any(op.kind is ops.read_state for op in all_ops(module))
    assert_matches(model(X), Interpreter(module).run([to_numpy(X)]), 100)
