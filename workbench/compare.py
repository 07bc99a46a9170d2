"""`fxdsl compare`: the error of each layer on a target, against the interpreter in float32."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn, quant
from fxdsl.dialects.errors import CompileError, Location
from fxdsl.dialects.function import Function, function_named
from fxdsl.dialects.ir import TensorOp, Value, location_of
from fxdsl.dialects.types import Array
from fxdsl.driver.pipeline import run_pipeline
from fxdsl.driver.registry import find_target
from fxdsl.lowering.canonicalize import CANONICAL
from fxdsl.lowering.observers import active_observers, observing
from fxdsl.lowering.rules import RuleSet
from fxdsl.proof.decisions import is_mask
from fxdsl.proof.inputs import given_or_seeded
from fxdsl.proof.judge import MIN_QUANTIZED_SNR, Figures, error_power, judge, sqnr
from fxdsl.proof.rounding import Unrounded, numbers, results_of
from fxdsl.proof.standards import Standard
from fxdsl.targets.base import Target

if TYPE_CHECKING:
    from fxdsl.driver.artifact import Artifact

_LAYER_MARGIN, _QUANTIZED_LAYER_MARGIN = 10, 5
"""How many dB more one layer needs than an output, in which the errors of all layers add up."""
_NO_GOAL = -200.0
_BAR_WIDTH = 24


@dataclass(frozen=True)
class Layer:
    """One value that leaves a module, or an output of the model, with its SQNR in dB."""

    name: str
    op: str
    source: Location
    total: float
    """With the errors of all layers before it."""
    own: float
    """Against the interpreter on the inputs that the layer got on the target."""
    diverges: bool
    flaw: str = ""
    """What is wrong besides the SQNR, such as a dead channel."""
    effect: float = math.inf
    """The SQNR that the model's outputs would have if this layer's own error were the only one."""


@dataclass(frozen=True)
class Comparison:
    target: str
    least: float
    layers: Sequence[Layer]
    outputs: Sequence[Layer]

    @property
    def first_divergence(self) -> Layer | None:
        return next((layer for layer in (*self.layers, *self.outputs) if layer.diverges), None)

    @property
    def noisiest(self) -> Layer | None:
        """The layer that costs the outputs most: the one to keep wider."""
        return min(self.layers, key=lambda layer: (layer.effect, layer.own), default=None)

    @property
    def verdict(self) -> str:
        if layer := self.first_divergence:
            return f"first to diverge: {_introduce(layer)}"
        verdict = f"no layer diverges on {self.target} (each needs {self.least:g} dB)"
        return verdict + (f"; the noisiest: {_introduce(self.noisiest)}" if self.noisiest else "")

    def share(self, layer: Layer) -> float:
        """A layer's effect as a share of the largest, which is the length of its bar."""
        worst = self.noisiest.effect if self.noisiest else math.inf
        if layer.effect == math.inf or layer.effect <= worst:
            return float(layer.effect != math.inf)
        return 10 ** ((worst - layer.effect) / 20)

    def __str__(self) -> str:
        return "\n".join([*self._lines(), self.verdict])

    def _lines(self) -> Iterator[str]:
        rows = (*self.layers, *self.outputs)
        names, ops = (max(len(getattr(row, f)) for row in rows) for f in ("name", "op"))
        yield f"{'layer':{names}}  {'op':{ops}}  total dB    own dB  effect dB"
        for row in rows:
            is_layer = row not in self.outputs
            bar = "#" * round(_BAR_WIDTH * self.share(row))
            own = f"{row.own:8.1f}  {row.effect:9.1f}  {bar}" * is_layer
            mark = " <- diverges" * row.diverges
            yield f"{row.name:{names}}  {row.op:{ops}}  {row.total:8.1f}  {own}{mark}".rstrip()


def _introduce(layer: Layer) -> str:
    place = f" at {layer.source.file}:{layer.source.line}" if layer.source.file else ""
    flaw = f", {layer.flaw}" if layer.flaw else ""
    return f"{layer.name} ({layer.op}{place}), {layer.own:.1f} dB" + flaw


def compare(
    model: Any,
    target: str | Target,
    inputs: Sequence[Any] | None = None,
    *,
    min_snr: float | None = None,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Compares the first method of a model or of `nn` IR. `options` are those of `compile`.

    The outputs get the verdict of a compile's proof. For the layers it compiles once more, with
    their results as further outputs.
    """
    from fxdsl.driver.compile import compile

    module, arrays = _imported(model, inputs, options.pop("sizes", None))
    device, arrays = find_target(target), given_or_seeded(function_named(module), arrays, seed)
    if isinstance(options.get("calibration"), Iterator):
        options["calibration"] = [*map(deepcopy, options["calibration"])]
    standard = Standard.of(module, device.precision)
    least = standard.min_snr + _LAYER_MARGIN
    if standard.is_quantized or options.get("quantize"):
        least = MIN_QUANTIZED_SNR + _QUANTIZED_LAYER_MARGIN
    least = least if min_snr is None else min_snr
    build = partial(compile, target=device, **options)
    try:
        artifact, refusal = build(module, check="always", samples=[arrays], min_snr=min_snr), None
    except CompileError as error:
        with observing(alone=True):
            artifact, refusal = _unproven(build, module), error
    exact = results_of(Unrounded(module), arrays, None)
    outputs = _outputs(function_named(module), exact, artifact, arrays, refusal is not None)
    with observing(alone=True):
        tapped = module.clone()
        run_pipeline(tapped, [RuleSet.of(CANONICAL.name, *options.get("rules", ()), CANONICAL)])
        gains = _noise_gains(tapped, arrays)
        expected = _expose_layers(tapped, arrays)
        layered = _unproven(build, tapped, choices=artifact.choices)
    function = function_named(tapped)
    actual = dict(zip(function.outputs, _numbers(layered, function, arrays)))
    follower = _Follower(tapped, {value: actual[value] for value in expected}, least)
    follower.run(arrays)
    layers = [
        replace(
            _layer("", value, _figures(array, actual[value], least), follower.own[value]),
            effect=sqnr(1, gains.get(value, 0) * follower.noise[value]),
        )
        for value, array in expected.items()
    ]
    comparison = Comparison(device.name, least, layers, outputs)
    for observer in active_observers.get():
        observer.measured(comparison)
    return comparison


def _noise_gains(module: ModuleOp, inputs: Sequence[Array]) -> Mapping[Value, float]:
    """The quantizer ranks tensors by these too."""
    from fxdsl.quantization.execution import noise_gains  # it imports torch

    return noise_gains(module, {function_named(module).name: [inputs]})


def _unproven(build: Callable[..., "Artifact"], module: ModuleOp, **options: Any) -> "Artifact":
    """A quantizer that refuses would leave nothing to look at, so then it gets no goal."""
    try:
        return build(module, check=False, **options)
    except CompileError:
        return build(module, check=False, min_snr=_NO_GOAL, **options)


def _figures(expected: Array, actual: Array, min_snr: float) -> Figures:
    return judge([([expected], [actual])], min_snr).outputs[0]


def _numbers(artifact: "Artifact", function: Function, inputs: Sequence[Array]) -> list[Array]:
    types = (value.type for value in function.outputs)
    return [*map(numbers, artifact.run_arrays(inputs), types)]


def _outputs(
    function: Function,
    expected: Sequence[Array],
    artifact: "Artifact",
    inputs: Sequence[Array],
    is_refused: bool,
) -> list[Layer]:
    """If the proof has failed, the outputs that the judge rejects diverge, or else the worst."""
    actual = _numbers(artifact, function, inputs)
    figures = judge([(expected[: len(actual)], actual)], artifact.report()["proof"]["min_snr"])
    limit = min(figures.shortfall, math.ulp(0)) if is_refused else math.nan
    return [
        replace(_layer(each.name, value, each, each), diverges=each.shortfall >= limit)
        for value, each in zip(function.outputs, figures.outputs)
    ]


def _imported(
    model: Any, inputs: Sequence[Any] | None, sizes: Mapping[str, int] | None
) -> tuple[ModuleOp, Sequence[Array] | None]:
    import torch

    from fxdsl.frontend.importer import import_program
    from fxdsl.frontend.programs import as_program
    from fxdsl.frontend.tensors import to_numpy

    if not isinstance(model, ModuleOp):
        model = import_program(as_program(model, inputs), sizes)
    return model, inputs and [to_numpy(x) if isinstance(x, torch.Tensor) else x for x in inputs]


def _layer(name: str, value: Value, total: Figures, own: Figures) -> Layer:
    while value.kind is not None and _computes_nothing(value.producer):
        value = value.inputs[0]
    source = value.producer.source if value.kind else Location()
    name, op = name or source.module or "(model)", str(value.kind or "input")
    flaw = own.flaw.text if own.flaw else ""
    return Layer(name, op, source, total.sqnr, own.sqnr, not own.passes, flaw)


def _computes_nothing(op: TensorOp) -> bool:
    return op.kind.is_view or op.kind.dialect == "quant"


def _expose_layers(module: ModuleOp, inputs: Sequence[Array]) -> dict[Value, Array]:
    """Makes the layers' results outputs too, and gives what each of them should be."""
    function, expected = function_named(module), {}
    taps = set(_layer_results(function))

    def keep(value: Value, array: Array) -> None:
        if value in taps and not is_mask(array):
            expected[value] = array

    Unrounded(module, keep).run(inputs)
    function.set_outputs([*function.outputs, *(v for v in expected if v not in function.outputs)])
    return expected


def _layer_results(function: Function) -> Iterator[Value]:
    for op in function.ops:
        if op.kind.reference is None or _computes_nothing(op):
            continue
        if not (op.output.is_float and op.output.size):
            continue
        users = list(_real_users(op.output))
        # A clamp is part of the layer before it on every target.
        is_fused = len(users) == 1 and getattr(users[0], "kind", None) is nn.clamp
        if not is_fused and any(_scope(location_of(user)) != _scope(op.source) for user in users):
            yield _after_rounding(op.output)


def _scope(source: Location) -> object:
    """The model's own `forward` has no path, so each of its lines counts as a layer."""
    return source.module or source.line


def _real_users(value: Value) -> Iterator[Any]:
    for user in value.users:
        if isinstance(user, TensorOp) and _computes_nothing(user):
            yield from _real_users(user.output)
        else:
            yield user


def _after_rounding(value: Value) -> Value:
    """In a quantized graph, the dequantized value: an output before that would stay in float."""
    reached = value
    while (users := reached.users) and isinstance(user := users[0], TensorOp):
        if user.kind is quant.dequantize:
            return user.output
        if not _computes_nothing(user):
            break
        reached = user.output
    return value


class _Follower(Unrounded):
    """Measures each layer's result against the target's, and then goes on from the target's."""

    def __init__(self, module: ModuleOp, actual: Mapping[Value, Array], least: float) -> None:
        super().__init__(module)
        self.actual, self.least = actual, least
        self.own: dict[Value, Figures] = {}
        self.noise: dict[Value, float] = {}

    def unrounded(self, op: TensorOp, operands: Sequence[Array]) -> Array:
        result = super().unrounded(op, operands)
        if op.output not in self.actual:
            return result
        self.own[op.output] = _figures(result, self.actual[op.output], self.least)
        self.noise[op.output] = error_power(result, self.actual[op.output])
        return self.actual[op.output]
