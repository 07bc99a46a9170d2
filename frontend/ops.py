"""Operators for models that PyTorch has only with a data-dependent shape."""

import math

import torch
from torch import Tensor

__all__ = ["nms"]


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    count: int,
    score_threshold: float | None = None,
    classes: Tensor | None = None,
) -> Tensor:
    """Non-maximum suppression: the first `count` indices of torchvision's `nms`, and then -1.

    Args:
        boxes: `[..., N, 4]`, as x1, y1, x2, y2. Leading axes are a batch.
        scores: `[..., N]`.
        iou_threshold: A box is dropped if its IoU with a kept box exceeds this.
        count: The length of the result.
        score_threshold: Only boxes that score above this are kept.
        classes: Integers, `[..., N]`. A box then suppresses only those of its own class.
    """
    return _nms(boxes, scores, iou_threshold, count, score_threshold, classes)


@torch.library.custom_op("fxdsl::nms", mutates_args=())
def _nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    count: int,
    score_threshold: float | None,
    classes: Tensor | None,
) -> Tensor:
    kept = _nms_result(boxes, scores, iou_threshold, count, score_threshold, classes)
    boxes = boxes.float()
    alive = scores > (-math.inf if score_threshold is None else score_threshold)
    areas = (boxes[..., 2:] - boxes[..., :2]).prod(-1)
    for place in range(count if scores.numel() else 0):
        best = scores.masked_fill(~alive, -math.inf).argmax(-1, keepdim=True)
        kept[..., place : place + 1] = best.where(alive.gather(-1, best), -1)
        box = boxes.take_along_dim(best[..., None], -2)
        sides = box[..., 2:].minimum(boxes[..., 2:]) - box[..., :2].maximum(boxes[..., :2])
        overlap = sides.clamp(min=0).prod(-1)
        hidden = overlap / (areas + areas.gather(-1, best) - overlap) > iou_threshold
        if classes is not None:
            hidden &= classes == classes.gather(-1, best)
        alive = (alive & ~hidden).scatter(-1, best, False)
    return kept


def _nms_result(
    boxes: Tensor, scores: Tensor, _iou: float, count: int, _score: object, classes: Tensor | None
) -> Tensor:
    if boxes.shape != (*scores.shape, 4) or not scores.ndim:
        raise ValueError("nms takes boxes of [..., N, 4] and scores of [..., N]")
    if classes is not None and (classes.shape != scores.shape or classes.is_floating_point()):
        raise ValueError("nms takes one integer class per score")
    return scores.new_full((*scores.shape[:-1], count), -1, dtype=torch.int64)


_nms.register_fake(_nms_result)
