"""Non-maximum suppression with a fixed number of results, as a loop with one step for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fxdsl.dialects import nn
from fxdsl.dialects.errors import CompileError
from fxdsl.dialects.ir import Value
from fxdsl.dialects.types import I32, I64, TensorType, tensor
from fxdsl.frontend.control_flow import scan
from fxdsl.frontend.operands import (
    Opaque,
    Scalar,
    broadcast,
    cast,
    full,
    move_axis,
    narrow,
    opmath,
    reshape,
)
from fxdsl.frontend.sizes import DataDependent
from fxdsl.frontend.table import imports, refuse_unless

_SHORTEST_SIDE = 2.0**-14
"""The least normal float16, which keeps an empty box from dividing by zero."""
_TIE_MARGIN = 1 + 2.0**-20
"""An IoU that equals the threshold keeps its box, however float32 rounds the shares."""


def _overlaps(corners: Value, sides: Value, best: Value, threshold: float) -> Value:
    """Whether each box's IoU with the best one exceeds the threshold t.

    With p and q the shares of the two boxes that their intersection covers, that is
    p * q * (1 + t) > t * (p + q). Unlike areas, shares fit float16 and int8 at any image size.
    """
    box, own_sides = _picked(corners, best), _picked(sides, best)
    low = nn.maximum(narrow(corners, 1, 0, 2), narrow(box, 1, 0, 2))
    high = nn.minimum(narrow(corners, 1, 2, 2), narrow(box, 1, 2, 2))
    common = nn.clamp(high - low, min=0)
    p, q = (narrow(x, 1, 0, 1) * narrow(x, 1, 1, 1) for x in (common / sides, common / own_sides))
    return p * q > (p + q) * (threshold / (1 + threshold) * _TIE_MARGIN)


def _picked(rows: Value, best: Value) -> Value:
    """Column `best` of each [row, box] matrix in a batch."""
    if best.size == 1:
        return nn.gather(rows, reshape(best, (1,)), axis=2)
    return nn.gather_elements(rows, broadcast(best, (*rows.shape[:2], 1)), axis=2)


@imports("fxdsl::nms")
def nms(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    count: int,
    score_threshold: float | None,
    classes: Value | None,
    out: TensorType,
) -> Value:
    if scores.size == 0:
        return full(out.shape, -1, out.dtype)
    batch, size = scores.size // scores.shape[-1], scores.shape[-1]
    corners = move_axis(reshape(cast(boxes, opmath(boxes.dtype)), (batch, size, 4)), 1, 2)
    sides = nn.clamp(narrow(corners, 1, 2, 2) - narrow(corners, 1, 0, 2), min=_SHORTEST_SIDE)
    scores = reshape(scores, (batch, 1, size))
    # A dropped box gets a score just clear of the threshold: -inf would ruin a quantized range.
    if score_threshold is None:
        cut = _below(nn.amin(scores, axes=[2]))
    else:
        cut = nn.const(score_threshold, scores.dtype)

    def step(left: Value, corners: Value, sides: Value, cut: Value, low: Value, labels: Any) -> Any:
        best = nn.argmax(left, axis=2, dtype=I32)
        hidden = _overlaps(corners, sides, best, iou_threshold)
        if labels is not None:
            hidden = hidden & nn.equal(labels, _picked(labels, best))
        hidden = hidden | nn.equal(best, np.arange(size))
        return nn.select(hidden, low, left), nn.select(_picked(left, best) > cut, best, -1)

    labels = classes and reshape(cast(classes, I32), scores.shape)
    others = corners, sides, cut, _below(cut), labels
    _, kept = scan(step, [scores], [], others, [tensor((count, batch), I32)])
    return cast(reshape(move_axis(kept, 0, 1), out.shape), out.dtype)


def _below(score: Value) -> Value:
    return score - nn.clamp(nn.abs(score), min=0.125)


@imports("torchvision::nms")
@dataclass(frozen=True)
class KeptIndices(Opaque):
    """torchvision's result, whose length depends on the data until it is sliced and padded."""

    boxes: Value
    scores: Value
    iou_threshold: float
    limit: int | None = None
    fill: int | None = None

    @property
    def refusal(self) -> str:
        return (
            "the length of nms's result depends on the inputs, but targets are static: use "
            "fxdsl.nms, or F.pad(kept, (0, count), value=-1)[:count]"
        )

    def call(self, op: str, args: Sequence[Any], result_type: Callable[[], Any]) -> Any:
        is_plain = self.fill is None and not any(isinstance(arg, str) for arg in args)
        match op, *args:
            case "aten::sym_size.int", _ if self.fill is None:
                found = cast(self._first(self.limit or self.scores.size) >= 0, I64)
                return Scalar(reshape(nn.sum(found, axes=[0]), ()))
            case "aten::slice.Tensor", 0, 0 | None, int(end) if end >= 0:
                limit = min(end, self.limit or end) if self.fill is None else self.limit
                result = replace(self, limit=limit)
            case "aten::pad.default", [0, _], "constant", fill if self.fill is None:
                result = replace(self, fill=int(fill or 0))
            case "aten::constant_pad_nd.default" | "aten::pad.default", [0, _], *rest if is_plain:
                result = replace(self, fill=int(rest[0]) if rest else 0)
            case _:
                raise CompileError(self.refusal)
        try:
            return result._filled(result_type().size)
        except DataDependent:
            refuse_unless(result.fill is None or self.fill is None, self.refusal)
            return result

    def _first(self, count: int) -> Value:
        options = self.iou_threshold, count, None, None, tensor((count,), I64)
        return nms(self.boxes, self.scores, *options)

    def _filled(self, length: int) -> Value:
        kept = self._first(min(length, self.limit or length))
        fill = -1 if self.fill is None else self.fill
        kept = nn.select(kept < 0, fill, kept)
        return nn.pad(kept, before=[0], after=[length - kept.size], value=fill)
