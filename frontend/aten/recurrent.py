"""Recurrent layers, unrolled over time. The inputs of all steps go through one linear."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fxdsl.dialects import nn
from fxdsl.dialects.ir import Value
from fxdsl.frontend.aten.creation import ADVICE_TO_EVAL
from fxdsl.frontend.operands import narrow, transpose
from fxdsl.frontend.table import imports, refuse_unless

State = list[Value]
"""The hidden state, and for an LSTM the cell state. Each is [1, batch, size]."""

Cell = Callable[[Value, Value, State], State]


def _gates(x: Value, count: int) -> list[Value]:
    size = x.shape[2] // count
    return [narrow(x, 2, index * size, size) for index in range(count)]


def _lstm_cell(from_input: Value, from_hidden: Value, state: State) -> State:
    enter, keep, candidate, show = _gates(from_input + from_hidden, 4)
    cell = nn.sigmoid(keep) * state[1] + nn.sigmoid(enter) * nn.tanh(candidate)
    return [nn.sigmoid(show) * nn.tanh(cell), cell]


def _gru_cell(from_input: Value, from_hidden: Value, state: State) -> State:
    new, old = _gates(from_input, 3), _gates(from_hidden, 3)
    candidate = nn.tanh(new[2] + nn.sigmoid(new[0] + old[0]) * old[2])
    return [candidate + nn.sigmoid(new[1] + old[1]) * (state[0] - candidate)]


def _one_direction(
    cell: Cell, x: Value, state: State, weights: Sequence[Value], has_bias: bool, backward: bool
) -> tuple[Value, State]:
    input_bias, hidden_bias = weights[2:4] if has_bias else (None, None)
    from_inputs, order = nn.linear(x, weights[0], input_bias), -1 if backward else 1
    outputs = []
    for time in range(x.shape[0])[::order]:
        from_hidden = nn.linear(state[0], weights[1], hidden_bias)
        state = cell(narrow(from_inputs, 0, time, 1), from_hidden, state)
        if len(weights) % 2:  # the odd one projects the hidden state
            state[0] = nn.linear(state[0], weights[-1])
        outputs.append(state[0])
    return nn.concat(*outputs[::order], axis=0), state


def recurrent(cell: Cell, x: Value, start: Any, weights: Sequence[Value], *options: Any) -> Any:
    has_bias, layers, dropout, training, is_bidirectional, batch_first = options
    refuse_unless(not (training and dropout and layers > 1), ADVICE_TO_EVAL)
    directions, perm = 1 + is_bidirectional, (1, 0, 2) if batch_first else (0, 1, 2)
    start = [start] if isinstance(start, Value) else start
    count = len(weights) // (layers * directions)
    x, final = transpose(x, perm), []
    for layer in range(layers):
        outputs = []
        for backward in (False, True)[:directions]:
            index = layer * directions + backward
            state = [narrow(part, 0, index, 1) for part in start]
            own = weights[index * count : (index + 1) * count]
            output, state = _one_direction(cell, x, state, own, has_bias, backward)
            outputs.append(output)
            final.append(state)
        x = nn.concat(*outputs, axis=2)
    return [transpose(x, perm), *(nn.concat(*parts, axis=0) for parts in zip(*final))]


imports("lstm.input")(partial(recurrent, _lstm_cell))
imports("gru.input")(partial(recurrent, _gru_cell))
imports("rnn_tanh.input")(partial(recurrent, lambda new, old, _: [nn.tanh(new + old)]))
imports("rnn_relu.input")(partial(recurrent, lambda new, old, _: [nn.clamp(new + old, min=0)]))
