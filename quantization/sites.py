"""The places where the search has a choice of width, and their options."""

from collections import Counter
from typing import NamedTuple

from fxdsl.dialects.errors import unknown_name
from fxdsl.dialects.ir import TensorOp
from fxdsl.lowering.search import Choices
from fxdsl.quantization.formats import NARROW, WIDE
from fxdsl.quantization.groups import Group, Plan
from fxdsl.quantization.roles import PRODUCTS, WEIGHTED, macs
from fxdsl.quantization.widths import (
    ALL_WIDE,
    COMPRESSED,
    STORED_WIDE,
    WIDE_WEIGHT,
    weight_site,
)


class Site(NamedTuple):
    """The options of a tensor or weight, from the cheaper one on, and the ops they affect."""

    options: tuple[str, ...]
    ops: list[TensorOp]
    weights: int = 0


def find_sites(plan: Plan) -> dict[str, Site]:
    sites, is_pinned = {}, plan.precision.is_pinned
    for group in plan.distinct_groups:
        ops = [value.producer for value in group.values if value.kind] + group.readers
        ops = list(dict.fromkeys(ops))
        options = _options(plan, group)
        if options and not any(map(is_pinned, group.readers or group.writers)):
            sites[group.name] = Site(options, ops)
        for op in group.writers:
            scheme = plan.schemes[op]
            if op.kind in WEIGHTED and scheme and scheme.weight_bits < NARROW and not is_pinned(op):
                earlier = sites.get(name := weight_site(plan, op), Site((WIDE_WEIGHT,), []))
                size = earlier.weights + op.inputs[1].size
                sites[name] = Site(earlier.options, [*earlier.ops, op], size)
    return sites


def _options(plan: Plan, group: Group) -> tuple[str, ...]:
    schemes = [plan.schemes[op] for op in group.readers if op.kind in PRODUCTS]
    has_narrow_products = any(s and s.activation_bits == NARROW for s in schemes)
    if not (group.bits == NARROW or (group.bits and has_narrow_products)):
        return ()
    if not plan.can_widen(group):
        return ()
    has_others = group.is_output or len(schemes) < len(group.readers)
    return (STORED_WIDE, ALL_WIDE) if group.bits < WIDE and schemes and has_others else (ALL_WIDE,)


def compressible_weights(plan: Plan) -> dict[str, Site]:
    """The 8-bit weights of layers that take longer to fetch them than to multiply."""
    sites: dict[str, Site] = {}
    layers = [op for op in plan.schemes if op.kind in WEIGHTED and op.inputs[1].constant]
    uses = Counter(op.inputs[1].constant for op in layers)
    for op in layers if plan.formats.compresses_weights else ():
        scheme, weight = plan.schemes[op], op.inputs[1]
        is_free = scheme and scheme.weight_bits == NARROW and not plan.precision.is_pinned(op)
        is_bound = weight.size * plan.formats.costs.weight_byte > macs(op) and weight.shape[-1] > 1
        if is_free and is_bound and uses[weight.constant] == 1:
            sites[weight_site(plan, op)] = Site(COMPRESSED, [op], weight.size)
    return sites


def check_choices(plan: Plan, choices: Choices) -> None:
    sites = find_sites(plan) | compressible_weights(plan)
    for name, option in choices.items():
        if name not in sites:
            raise unknown_name("tensor in the saved precision choices", name, sites)
        if option not in sites[name].options:
            raise unknown_name(f"precision for {name}", str(option), sites[name].options)
