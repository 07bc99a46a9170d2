"""Attention one head at a time, which spares HTP the transposes that split and merge the heads."""

from collections import Counter
from functools import cache

from fxdsl.dialects import nn, quant
from fxdsl.dialects.ir import TensorOp, Value
from fxdsl.dialects.nn.shapes import padded_to
from fxdsl.lowering.decompose.pieces import like, part, reshaped, swap_last_axes
from fxdsl.lowering.rules import RuleSet, captures, require
from fxdsl.targets.qnn.tuning.tiles import CHANNELS

PLAIN, ALTERNATIVES = RuleSet("split-heads"), RuleSet("head-alternatives")

_MOST_HEADS = 16  # beyond which the many small ops slow HTP's compiler down too much
_LARGEST_MASK = 1 << 18
_WITHIN_A_HEAD = {nn.softmax, nn.layer_norm, nn.rms_norm, nn.slice, nn.concat, nn.amax}
heads, factor = captures("heads factor")
_MERGED_HEADS = nn.reshape(nn.transpose(heads, perm=(0, 2, 1, 3)))


@PLAIN.rule(nn.reshape(nn.transpose(heads * factor, perm=(0, 2, 1, 3))), quantized=True)
def mask_after_merging_heads(heads: Value, factor: Value, op: TensorOp) -> Value:
    """`merge(heads * f)` becomes `merge(heads) * f`, for a factor per row that all heads share.

    Attention has one where a mask may hide a whole row.
    """
    batch, count, length, size = padded_to(heads.shape, 4)
    require(heads.size == op.output.size and batch == 1, "it is not one batch of heads")
    require(padded_to(factor.shape, 4)[1::2] == (1, 1), "the factor differs within a row")
    require(op.output.shape[-1] == count * size and not factor.constant, "it is no row's mask")
    rows = reshaped(nn.transpose(heads, perm=(0, 2, 1, 3)), length, count * size)
    masked = nn.mul(rows, reshaped(factor, factor.size, 1), quant=op.output.quant)
    return reshaped(masked, *op.output.shape)


@PLAIN.rule(_MERGED_HEADS, quantized=True)
def split_quantized_heads(heads: Value, op: TensorOp) -> Value:
    """`merge(attention(split(q), split(k), split(v)))` becomes a concat of one attention per head.

    Each reads its own channels of q, k and v, so nothing is transposed. This form is for integers.
    """
    require(heads.quant, "it is not quantized")
    require(heads.shape[1] <= _MOST_HEADS, "it has too many heads")
    return _by_head(heads, op)


@ALTERNATIVES.rule(_MERGED_HEADS, quantized=True)
def split_heads(heads: Value, op: TensorOp) -> Value:
    """As `split-quantized-heads`, in float or with many heads."""
    require(not heads.quant or heads.shape[1] > _MOST_HEADS, "the plain rule does this")
    return _by_head(heads, op)


def _by_head(heads: Value, op: TensorOp) -> Value:
    batch, count, length, size = heads.shape
    require(batch == 1 and length > 1, "it has a batch, or a single query")
    require(op.output.shape[-1] == count * size and size % CHANNELS == 0, "heads are not tiles")
    require(op.output.quant == heads.quant, "the merge requantizes")
    splitter = _Splitter(_interior(op))
    require(any(inner.kind is nn.softmax for inner in splitter.interior), "it is no attention")
    parts = [splitter.head(heads, 1, index) for index in range(count)]
    return reshaped(nn.concat(*parts, axis=1), *op.output.shape)


def _is_small_scores(x: Value) -> bool:
    return x.kind is nn.matmul and x.size <= _LARGEST_MASK


def _interior(root: TensorOp) -> set[TensorOp]:
    """The ops on four axes whose results go to `root` alone."""
    found, pending, uses = {root}, [root], Counter[Value]()
    while pending:
        for value in pending.pop().inputs:
            uses[value] += 1
            is_private = value.kind is not None and uses[value] == len(value.users)
            if is_private and value.rank == 4 and value.shape[0] == 1 and not value.constant:
                found.add(value.producer)
                pending.append(value.producer)
    return found


class _Splitter:
    def __init__(self, interior: set[TensorOp]) -> None:
        self.interior = interior
        self.head = cache(self._head)

    def _head(self, x: Value, axis: int, index: int) -> Value:
        """The matrix that `x`, taken as [1, _, _, _], has at `index` of axis 1 or 2."""
        shape = padded_to(x.shape, 4)
        matrix = shape[3 - axis], shape[3]
        if shape[axis] == 1:
            return self.head(x, axis, 0) if index else reshaped(x, *matrix)
        is_inside = x.kind is not None and x.producer in self.interior
        if is_inside and (found := self._through(x.producer, axis, index)) is not None:
            return found
        if axis == 2:
            return part(reshaped(x, shape[1], shape[2] * shape[3]), 1, index * shape[3], shape[3])
        return part(reshaped(x, shape[1] * shape[2], shape[3]), 0, index * shape[2], shape[2])

    def _through(self, op: TensorOp, axis: int, index: int) -> Value | None:
        """The head of an op's result, as that op on heads of its operands."""
        x = op.inputs[0]
        if op.kind is nn.transpose and x.quant == op.output.quant:
            return self._transposed(x, op.attrs["perm"], axis, index)
        if op.kind is nn.reshape:
            return self._of_grouped_product(op, index) if axis == 1 else None
        along = op.attrs.get("axes", (op.attrs.get("axis"),))
        if op.kind in _WITHIN_A_HEAD and along == (3,):
            data = op.inputs if op.kind is nn.concat else (x,)
            operands = [self.head(v, axis, index) if v in data else v for v in op.inputs]
            return like(op, *operands, **({"axes": (1,)} if "axes" in op.attrs else {"axis": 1}))
        is_product = op.kind is nn.matmul and axis == 1
        if is_product or op.kind.elementwise or op.kind in (quant.quantize, quant.dequantize):
            operands = [self.head(v, axis, index) if v.rank else v for v in op.inputs]
            if op.kind is nn.add and x.shape == op.output.shape and _is_small_scores(operands[0]):
                # A mask that is expanded once is quicker than one that each head broadcasts.
                operands[1] = nn.broadcast(operands[1], shape=operands[0].shape)
            return like(op, *operands)
        return None

    def _transposed(self, x: Value, perm: tuple[int, ...], axis: int, index: int) -> Value | None:
        if perm[0] != 0 or perm[axis] == 3:
            return None
        if perm[3] == 3:
            return self.head(x, perm[axis], index)
        _, length, count, size = x.shape
        if perm[axis] == 2 and x.kind is nn.reshape and size % (2 * CHANNELS):
            # HTP has no cost for transposing so narrow a head inside a MatMul.
            return part(swap_last_axes(reshaped(x, length, count * size)), 0, index * size, size)
        return swap_last_axes(self.head(x, perm[axis], index))

    def _of_grouped_product(self, op: TensorOp, index: int) -> Value | None:
        """Query heads that share a key were made rows of one product."""
        (product,) = op.inputs
        if product.kind is not nn.matmul or product.producer not in self.interior:
            return None
        rows, shared = product.inputs
        if rows.kind is not nn.reshape or rows.inputs[0].shape[:-1] != op.output.shape[:-1]:
            return None
        if (product.quant, rows.quant) != (op.output.quant, rows.inputs[0].quant):
            return None
        group, rest = divmod(op.output.shape[1], product.shape[1])
        if rest or product.shape[3] != op.output.shape[3]:
            return None
        operands = self.head(rows.inputs[0], 1, index), self.head(shared, 1, index // group)
        return like(product.producer, *operands)
