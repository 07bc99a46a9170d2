"""More precise forms of the ops that HTP approximates, for the places where the samples need them.

Each costs cycles, so none is applied everywhere.
"""

from collections.abc import Collection

from xdsl.dialects.builtin import ModuleOp

from fxdsl.dialects import nn
from fxdsl.dialects.builder import rebuild
from fxdsl.dialects.function import Function
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.decompose.composites import COMPOSITES
from fxdsl.lowering.engine import apply_rules
from fxdsl.lowering.rules import Rule, RuleSet
from fxdsl.lowering.search import Choices, Move, Outcome, Search
from fxdsl.targets.qnn.float16.homogeneity import WEIGHTED
from fxdsl.targets.qnn.float16.statistics import Observations

PRECISION = RuleSet("keep-float16-precision")

_BY_TABLE = nn.silu, nn.sigmoid, nn.tanh, nn.gelu
_SMALL_TENSOR = 4096
_TOLERATED_NOISE, _AIMED_NOISE = 10**-4.2, 10**-5.0
"""Fused activations may take the outputs down to 42 dB SQNR. Beyond that, they are held to 50."""
_LARGE_SCORE = 16
"""Where the winning scores are larger than this, HTP's softmax falls below 48 dB SQNR."""
_LEAST_QUERIES = 16  # with fewer, centring the keys would cost more than the attention


def is_fused_activation(op: TensorOp) -> bool:
    """Whether HTP's matrix unit computes `op` by a table as it finishes the layer before it."""
    if op.kind not in _BY_TABLE or op.is_quantized:
        return False
    x = op.inputs[0]
    while x.kind is not None and x.kind.is_view:
        x = x.inputs[0]
    return x.kind in WEIGHTED


@PRECISION.rule(*_BY_TABLE)
def unfuse_activation(x: Value, op: TensorOp) -> Value:
    """`silu(layer)` becomes `silu(max(layer, -20))`, and so do `sigmoid`, `tanh` and `gelu`.

    The bound changes no result, and takes the activation's place in the layer. The table of a
    fused sigmoid is off by up to 0.004, six times the error of a separate one. On a small tensor,
    such as a gate, `sigmoid(x)` becomes `exp(min(x, 0)) * sigmoid(abs(x))`, whose small results
    are precise too.
    """
    if op.kind in (nn.sigmoid, nn.silu) and x.size <= _SMALL_TENSOR:
        gate = nn.exp(nn.clamp(x, max=0)) * nn.sigmoid(nn.abs(x))
        return gate * x if op.kind is nn.silu else gate
    return rebuild(op, nn.clamp(x, min=-20))


@PRECISION.rule(nn.attention)
def center_keys(query: Value, key: Value, op: TensorOp) -> Value:
    """`attention(q, k, v)` becomes `attention(q, k - mean(k), v)`, with the mean over the tokens.

    That shifts each row of scores alike, and makes them small enough for float16 to tell apart.
    """
    return rebuild(op, query, key - nn.mean(key, axes=[key.rank - 2]), *tuple(op.inputs)[2:])


@PRECISION.rule(nn.softmax)
def subtract_largest_score(x: Value, axis: int) -> Value:
    """`softmax(x)` becomes `softmax(x - max(x))`, since HTP's error grows with the size of x."""
    return nn.softmax(x - nn.amax(x, axes=[axis]), axis=axis)


def keep_precision(module: ModuleOp, function: Function, observed: Observations) -> None:
    def apply(rules: Rule | RuleSet, ops: Collection[TensorOp]) -> set[TensorOp]:
        """Rewrites each of `ops` once, and gives the new ops."""
        if not ops:
            return set()
        before = set(function.ops)
        apply_rules(module, RuleSet.of(PRECISION.name, rules), merge=False, where=ops.__contains__)
        return set(function.ops) - before

    apply(unfuse_activation, _noisiest(observed))
    large = {op: scores for op, scores in observed.scores.items() if scores.plain > _LARGE_SCORE}
    still_large = set(large)
    for op, scores in large.items():
        if scores.centered < 0.75 * scores.plain and op.output.shape[-2] >= _LEAST_QUERIES:
            centered = {new for new in apply(center_keys, {op}) if new.kind is nn.attention}
            still_large |= centered if scores.centered > _LARGE_SCORE else set()
    parts = apply(COMPOSITES, {op for op in still_large if op.kind is nn.attention})
    apply(subtract_largest_score, still_large | parts)


def _noisiest(observed: Observations) -> set[TensorOp]:
    """The fused activations to separate: as few elements as bring the noise within bounds."""
    if sum(observed.table_noise.values()) < _TOLERATED_NOISE:
        return set()
    sites = {str(index): op for index, op in enumerate(observed.table_noise)}

    def evaluate(choices: Choices) -> Outcome:
        fused = (op for site, op in sites.items() if site not in choices)
        return Outcome(sum(observed.table_noise[op] for op in fused) - _AIMED_NOISE)

    search = Search(evaluate)
    search.take_until_passing(
        Move(site, unfuse_activation.name, observed.table_noise[op], op.output.size)
        for site, op in sites.items()
    )
    return {sites[site] for site in search.choices}
