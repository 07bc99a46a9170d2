"""The width of every tensor and weight under a set of choices, and what that costs."""

from fxdsl.dialects import nn
from fxdsl.dialects.constants import LARGE
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.lowering.search import Choices
from fxdsl.quantization.formats import NARROW, WIDE
from fxdsl.quantization.groups import CARRIERS, Group, Plan
from fxdsl.quantization.needs import Need
from fxdsl.quantization.roles import NORMS, PRODUCTS, WEIGHTED, macs

ALL_WIDE = "16-bit"
STORED_WIDE = "16-bit, 8-bit into products"
WIDE_WEIGHT = "8-bit"
COMPRESSED = "5-bit", "6-bit", "7-bit"

_ARITHMETIC = frozenset({nn.add, nn.sub, nn.mul, nn.div})


class Widths:
    """Reads `choices`, which may change, against a plan."""

    def __init__(self, plan: Plan, choices: Choices) -> None:
        self.plan, self.choices = plan, choices

    def stored(self, group: Group) -> int:
        return WIDE if group.bits and group.name in self.choices else group.bits

    def of(self, value: Value) -> int:
        """The bits of a value as it is stored; 0 for floats, integers and constants."""
        group = self.plan.groups.get(value)
        return self.stored(group) if group else 0

    def read(self, op: TensorOp, index: int) -> int:
        """The bits in which `op` takes an operand."""
        value, scheme = op.inputs[index], self.plan.schemes[op]
        bits = self.of(value)
        if bits != WIDE or scheme is None or op.kind not in PRODUCTS or index > 2:
            return bits
        group = self.plan.groups[value]
        is_chosen = self.choices.get(group.name) == ALL_WIDE
        is_free = not self.plan.formats.mixes_widths and self.of(op.output) == WIDE
        keeps = is_chosen or is_free or op.kind in group.wide_readers
        return WIDE if keeps else scheme.activation_bits

    def widest(self, op: TensorOp) -> int:
        read = (self.read(op, index) for index in range(len(op.inputs)))
        return max(0, *read, *map(self.of, op.outputs))

    def narrows_constant(self, op: TensorOp, index: int) -> bool:
        """Whether a constant factor or term gets 8 bits only because all else in `op` has them."""
        value = op.inputs[index]
        if not (value.is_float and value.constant) or value.scalar is not None or not value.size:
            return False
        if op.kind not in _ARITHMETIC and not (op.kind in NORMS and index == 1):
            return False
        is_alike = not self.plan.formats.mixes_widths or (
            value.size >= LARGE and op.kind not in NORMS
        )
        is_mask = self.plan.needs.get(op.output, Need()).is_score
        return is_alike and not is_mask and self.widest(op) == NARROW

    def weight(self, op: TensorOp) -> int:
        scheme = self.plan.schemes[op]
        assert scheme is not None
        option = self.choices.get(weight_site(self.plan, op))
        return int(option.removesuffix("-bit")) if option else scheme.weight_bits

    def cost(self, op: TensorOp) -> float:
        """A rough figure, in multiply-accumulates, that ranks choices without a compile."""
        costs, mixes = self.plan.formats.costs, self.plan.formats.mixes_widths
        if self.plan.schemes[op] is None or op.kind in CARRIERS or op.kind is nn.reshape:
            return 0.0
        widest = self.widest(op)
        reads = [self.read(op, index) for index in range(len(op.inputs))]
        total = 0.0
        for value, bits in zip((*op.inputs, *op.outputs), (*reads, *map(self.of, op.outputs))):
            if bits:
                if not mixes or self.plan.passes_on(op):
                    bits = widest
                elif op.kind is nn.mul and value is not op.output:  # its factors have one width
                    bits = max(reads)
                total += value.size * costs.element * (costs.wide_factor if bits == WIDE else 1)
                total += value.size * costs.conversion * (bits != self.of(value))
        if op.kind in PRODUCTS:
            is_wide = (max(reads[:3]) if mixes else widest) == WIDE
            is_depthwise = op.kind in WEIGHTED - {nn.linear} and op.inputs[1].shape[-1] == 1
            products = macs(op) * (costs.depthwise_mac if is_depthwise else 1)
            total += products * (costs.wide_factor if is_wide else 1)
        if op.kind in WEIGHTED:
            total += op.inputs[1].size * self.weight(op) / 8 * costs.weight_byte
        elif self.plan.passes_on(op) and op.inputs[0].constant:
            total += op.inputs[0].size * widest / 8 * costs.weight_byte
        return total

    def total_cost(self) -> float:
        return sum(map(self.cost, self.plan.schemes))


def weight_site(plan: Plan, op: TensorOp) -> str:
    group = plan.groups[op.output]
    return f"{group.name}.weight"
