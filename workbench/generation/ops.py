"""For each op: operands and attributes that give about the type that is asked for."""

import math
from collections.abc import Callable

from fxdsl.dialects import nn, quant
from fxdsl.dialects.errors import check
from fxdsl.dialects.ir import Value
from fxdsl.dialects.kinds import OpKind
from fxdsl.dialects.nn.shapes import inverse, resized
from fxdsl.dialects.types import BOOL, F32, FLOATS, I32, I64, DType, Shape, tensor
from fxdsl.workbench.generation.site import Site

OpGenerator = Callable[[Site], object]
GENERATORS: dict[OpKind, OpGenerator] = {}

_FLOAT_ATTRIBUTES = {
    "min": (0.0, -math.inf, -1.0, 2.0),
    "max": (math.inf, 6.0, 1.0, 2.5),
    "eps": (1e-5, 1e-2, 1e-12),
    "value": (0.0, 0.0, 1.0, -3.0),
}
_INTEGER_SECONDS = {nn.div: (1, 2, 3, 7, -2, -5), nn.pow: (2, 0, 1, 3, -1)}
_INTEGER_SECONDS |= {nn.shift_left: (0, 1, 2, 5), nn.shift_right: (0, 1, 2, 5)}


def generates(*kinds: OpKind) -> Callable[[OpGenerator], OpGenerator]:
    def register(function: OpGenerator) -> OpGenerator:
        GENERATORS.update(dict.fromkeys(kinds, function))
        return function

    return register


def by_signature(site: Site, dtype: DType | None = None, first: int = 0) -> None:
    """For ops that need no generator of their own: operands like the result, attributes by type."""
    kind, shape = site.kind, site.goal.shape
    for index in range(first, kind.least_operands):
        is_integer = (dtype or site.goal.dtype) not in FLOATS
        among = _INTEGER_SECONDS.get(kind, ()) if index == 1 and is_integer else ()
        broadcasts = kind.elementwise and index > 0
        operand = site.operand(
            index, _within(site, index, shape) if broadcasts else shape, dtype, among=among
        )
        dtype, shape = operand.dtype, max(operand.shape, shape, key=len)
    _other_attributes(site)


def _other_attributes(site: Site) -> None:
    rank = site.operands[0].rank if site.operands else 0
    for name, parameter in site.kind.attributes.items():
        if name in site.attrs:
            continue
        if name == "axes":
            site.attr(name, _axes(site, rank))
        elif name == "axis":
            site.attr(name, site.choose(name, range(rank)[::-1]))
        elif parameter.annotation is float:
            site.attr(name, site.choose(name, _FLOAT_ATTRIBUTES.get(name, (0.25, 1.0, 2.0, -0.5))))
        elif parameter.annotation is bool:
            site.attr(name, site.choose(name, (False, True)))
        elif parameter.default is parameter.empty and parameter.annotation is int:
            site.attr(name, site.choose(name, (1, 2, 3, 0)))


def _within(site: Site, index: int, shape: Shape) -> Shape:
    """A shape that broadcasts with `shape`."""
    ones = (1,) * len(shape)
    one_axis = [ones[:i] + shape[i : i + 1] + ones[i + 1 :] for i in range(len(shape))] or [()]
    mixed = tuple(site.choose(f"keep{index}.{i}", (n, 1)) for i, n in enumerate(shape))
    axis = site.choose(f"axis{index}", one_axis)
    options = shape, (), (), shape[-1:], axis, axis[1:], mixed, (2, *mixed)
    return site.choose(f"fit{index}", options)


def _axes(site: Site, rank: int) -> Shape:
    some = tuple(axis for axis in range(rank) if site.choose(f"over{axis}", (True, False)))
    last = tuple(range(rank))
    return site.choose("axes", (last[-1:], last[-1:], last[-2:], last[2:], some, some))


def _along(site: Site, name: str = "axis") -> tuple[Shape, int]:
    shape = site.shape(1)
    axis = site.attr(name, site.choose(name, range(len(shape))[::-1]))
    check(axis < len(shape), "there is no such axis")
    return shape, axis


def _numeric(site: Site) -> DType:
    dtype = site.case.dtype("result")
    return site.case.dtype(site.path) if dtype == BOOL or site.kind is nn.argmax else dtype


@generates(nn.equal, nn.greater, nn.greater_equal)
def _comparison(site: Site) -> None:
    by_signature(site, _numeric(site))


@generates(nn.select)
def _select(site: Site) -> None:
    shape = site.goal.shape
    site.operand(1, site.choose("first", (shape, shape, ())))
    site.operand(2, _within(site, 2, shape) if site.operands[1].rank else shape)
    site.operand(0, _within(site, 0, shape), BOOL)


@generates(nn.cast)
def _cast(site: Site) -> None:
    site.attr("dtype", site.goal.dtype)
    others = F32, site.case.dtype("result"), site.case.dtype(site.path), site.case.dtype(site.path)
    site.operand(0, site.goal.shape, site.choose("from", others))


@generates(nn.constant)
def _constant(site: Site) -> None:
    value = site.case.constant(site.goal.shape, site.goal.dtype, quant=site.goal.quant)
    site.attr("value", value.constant)


@generates(quant.quantize)
def _quantize(site: Site) -> None:
    site.goal = site.goal.with_quant(site.goal.quant or site.case.quantization(site.path))
    site.operand(
        0, site.goal.shape, grid=site.choose("from", (None, None, site.case.quantization()))
    )


@generates(quant.dequantize)
def _dequantize(site: Site) -> None:
    site.goal = site.goal.with_quant(None)
    site.operand(0, site.goal.shape, grid=site.case.quantization(site.path))


@generates(quant.storage_cast)
def _storage_cast(site: Site) -> None:
    if site.goal.quant is None:
        source = site.operand(0, site.goal.shape, F32, site.case.quantization(site.path))
        site.goal = tensor(source.shape, source.type.storage)
    else:
        site.operand(0, site.goal.shape, site.goal.storage)


@generates(nn.reshape)
def _reshape(site: Site) -> None:
    shape = site.attr("shape", site.goal.shape)
    at = site.choose("at", range(len(shape) + 1))
    before, after = shape[:at], shape[at:]
    size = math.prod(after[:1])
    part = site.choose("part", [n for n in range(2, size) if size % n == 0] or [1])
    options = (
        (*before, math.prod(after[:2]), *after[2:]),
        (*before, part, size // part, *after[1:]),
        (*before, 1, *after),
        (*before, math.prod(after)),
        (math.prod(before), *after),
        tuple(n for n in shape if n != 1),
        site.case.shape(name="result"),
        shape[::-1],
    )
    fitting = [option for option in options if math.prod(option) == math.prod(shape)]
    site.operand(0, site.choose("from", fitting))


@generates(nn.transpose)
def _transpose(site: Site) -> None:
    axes = tuple(range(site.goal.rank))
    order = site.each("order", range(8), len(axes))
    shuffled = tuple(sorted(axes, key=order.__getitem__))
    usual = axes[:-2] + axes[-2:][::-1], axes[:1] + axes[1:][-1:] + axes[1:-1]
    perm = site.attr("perm", site.choose("perm", (*usual, inverse(usual[1]), shuffled, shuffled)))
    check(len(perm) == len(axes), "the perm has another rank")
    site.operand(0, [site.goal.shape[axis] for axis in inverse(perm)])


@generates(nn.broadcast)
def _broadcast(site: Site) -> None:
    shape = site.attr("shape", site.goal.shape)
    one_less = resized(shape, [site.choose("stretched", range(len(shape) + 1))])
    site.operand(0, site.choose("from", (one_less, one_less, shape[1:], _within(site, 0, shape))))


@generates(nn.slice)
def _slice(site: Site) -> None:
    shape, axis = _along(site)
    start, step = site.choose("start", (0, 1, 2)), site.choose("step", (1, 1, 2, 3))
    stop = start + max(0, (shape[axis] - 1) * step + 1)
    x = site.operand(0, resized(shape, [axis], stop + site.choose("rest", (0, 1, 3))))
    check(axis < x.rank, "there is no such axis")
    for name, value in {"start": start, "stop": min(stop, x.shape[axis]), "step": step}.items():
        site.attr(name, value)


@generates(nn.concat)
def _concat(site: Site) -> None:
    shape, axis = _along(site)
    left, count = shape[axis], site.count((2, 2, 3, 1))
    for index in range(count):
        size = left if index == count - 1 else site.choose(f"part{index}", range(left + 1)[::-1])
        site.operand(index, resized(shape, [axis], size))
        left -= size


@generates(nn.pad)
def _pad(site: Site) -> None:
    shape = site.goal.shape
    amounts = (
        site.each("before", (0, 0, 1), len(shape)),
        site.each("after", (0, 0, 1, 2), len(shape)),
    )
    fits = [low + high < size for low, high, size in zip(*amounts, shape)]
    before, after = ([n * fit for n, fit in zip(side, fits)] for side in amounts)
    site.operand(0, [size - low - high for low, high, size in zip(before, after, shape)])
    site.attr("before", before)
    site.attr("after", after)
    _other_attributes(site)


@generates(nn.gather, nn.gather_elements, nn.scatter, nn.scatter_elements)
def _indexing(site: Site) -> None:
    shape, axis = _along(site)
    kind, other = site.kind, site.size("other")
    is_gather = kind in (nn.gather, nn.gather_elements)
    source, count = (other, shape[axis]) if is_gather else (shape[axis], other)
    site.operand(0, resized(shape, [axis], source))
    check(source and (kind is not nn.scatter or count <= source), "the axis is too short")
    picked = resized(shape, [axis], count)
    places = {nn.gather: site.choose("places", ((count,), (), (2, count))), nn.scatter: (count,)}
    site.operand(1, places.get(kind, picked), site.choose("index", (I64, I32)), among=range(source))
    if not is_gather:
        site.operand(2, picked)
    if kind is nn.scatter_elements:
        site.attr("reduce", site.choose("reduce", ("none", "add", "mul", "max", "min")))


@generates(nn.sum, nn.mean, nn.prod, nn.amax, nn.amin)
def _reduction(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    axes = site.attr("axes", _axes(site, x.rank))
    count = math.prod(size for axis, size in enumerate(x.shape) if axis in axes)
    site.case.numbers += [count, 1 / max(count, 1)]


@generates(nn.argmax, nn.argsort)
def _search(site: Site) -> None:
    shape, axis = _along(site)
    site.operand(0, shape, _numeric(site), None)
    site.goal = tensor(shape, site.attr("dtype", site.choose("index", (I64, I32))))
    if site.kind is nn.argsort:
        site.attr("count", site.choose("count", range(shape[axis] + 1)[::-1]))
    _other_attributes(site)


@generates(nn.rms_norm, nn.layer_norm)
def _norm(site: Site) -> None:
    x = site.operand(0, site.shape(1))
    _other_attributes(site)
    for index in range(1, len(site.kind.operand_names)):
        site.optional(index, [n for axis, n in enumerate(x.shape) if axis in site.attrs["axes"]])


def _divisor(site: Site, name: str, size: int) -> int:
    return site.choose(name, [n for n in range(1, size + 1) if size % n == 0])


@generates(nn.group_norm)
def _group_norm(site: Site) -> None:
    channels = site.operand(0, site.shape(2)).shape[-1:]
    site.attr("groups", _divisor(site, "groups", math.prod(channels)))
    site.optional(1, channels)
    site.optional(2, channels)
    _other_attributes(site)


@generates(nn.matmul)
def _matmul(site: Site) -> None:
    *batch, rows, columns = site.shape(2)
    a = site.operand(0, (*batch, rows, site.size("inner")))
    check(a.rank >= 2, "it is no matrix")
    batch = a.shape[:-2]
    shared = site.choose("batch", (batch, batch, (), resized(batch, [len(batch) - 1]), (2, *batch)))
    site.operand(1, (*shared, a.shape[-1], columns))


@generates(nn.linear)
def _linear(site: Site) -> None:
    *rows, outputs = site.shape(1)
    x = site.operand(0, (*rows, site.size("inner")))
    site.operand(1, (outputs, *x.shape[-1:]))
    site.optional(2, [outputs])


def _is_moderate(value: Value) -> bool:
    return abs(value.scalar or 0) < 1e4 and (not value.kind or all(map(_is_moderate, value.inputs)))


@generates(nn.attention)
def _attention(site: Site) -> None:
    *batch, heads, length, width = site.shape(3)
    shared = heads // _divisor(site, "repeats", heads)
    size, keys = site.size("size"), site.size("keys")
    query = site.operand(0, (*batch, heads, length, size))
    key = site.operand(1, (*batch, shared, keys, size))
    check(_is_moderate(query) and _is_moderate(key), "only a mask hides scores")
    site.operand(2, (*batch, shared, keys, width))
    mask = site.choose("mask", ((length, keys), (keys,), (*batch, heads, length, keys)))
    site.optional(3, mask, site.choose("hides", ((), (0.0, 0.0, -math.inf))))
    _other_attributes(site)


@generates(nn.conv, nn.conv_transpose, nn.max_pool, nn.avg_pool)
def _window(site: Site) -> None:
    kind, (batch, *space, channels) = site.kind, site.shape(3)
    check(len(space) <= 3, "windows have up to three axes")
    kernel = site.each("kernel", (2, 1, 3), len(space))
    strides = site.attr("strides", site.each("stride", (1, 1, 1, 2, 2, 3, 4, 5), len(space)))
    dilations = (1,) * len(space)
    if kind is not nn.avg_pool:
        dilations = site.attr("dilations", site.each("dilation", (1, 1, 1, 2), len(space)))
    spans, pads = nn.receptive_field(kernel, dilations), []
    for side in ("before", "after"):
        amounts = site.each(side, (0, 0, 1, 2), len(space))
        pads.append(site.attr(side, [min(n, size - 1) for n, size in zip(amounts, kernel)]))
    if kind is not nn.conv_transpose:
        unread = site.each("unread", (0, 0, 1), len(space))
        axes = zip(space, strides, spans, unread, *pads)
        space = [(n - 1) * s + span + rest % s - low - high for n, s, span, rest, low, high in axes]
    if "kernel" in kind.attributes:
        site.attr("kernel", kernel)
        site.operand(0, (batch, *space, channels))
        return
    groups = site.attr("groups", _divisor(site, "groups", channels))
    inputs = site.choose("inputs", (2, 1, 3))
    site.operand(0, (batch, *space, inputs * groups))
    site.operand(1, (channels, *kernel, inputs))
    site.optional(2, [channels])


@generates(nn.resize)
def _resize(site: Site) -> None:
    batch, *space, channels = site.shape(3)
    site.operand(0, (batch, *site.case.shape(len(space), f"{site.path}:from"), channels))
    site.attr("space", space)
    site.attr("mode", site.choose("mode", ("nearest", "linear", "aligned")))
