"""Patches, sampling and suppression. torchvision's ops are checked against loops over samples."""

import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F

import fxdsl
from fxdsl import nms
from tests.support import assert_on_target, canonical, export, op_counts


@pytest.mark.parametrize(
    "window",
    [((3, 3), 1, 1, 1), ((2, 3), (2, 1), (0, 2), (3, 2)), ((4, 2), (1, 3), 0, (4, 5))],
)
def test_unfold_and_fold(window):
    def model(x):
        patches = F.unfold(x, *window)
        return patches, F.fold(patches.sin(), x.shape[2:], *window), x.unfold(2, 4, 3)

    assert not op_counts(canonical(model, (torch.randn(2, 3, 9, 11),)))["nn.gather"]


@pytest.mark.parametrize("space", [(5, 7), (1, 4), (3, 4, 5)])
def test_grid_sample(space):
    modes = ["bilinear", "nearest", "bicubic"][: 5 - len(space)]

    def model(x, grid):
        options = product(modes, ["zeros", "border", "reflection"], [False, True])
        return [F.grid_sample(x, grid, *option) for option in options]

    grid = 1.5 * torch.randn(2, *[4] * len(space), len(space))
    canonical(model, (torch.randn(2, 3, *space), grid))


def pixel(image, y, x):
    """Bilinear, with zeros outside."""
    total = torch.zeros(len(image))
    for row, column in product(*((math.floor(at), math.floor(at) + 1) for at in (y, x))):
        if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
            total += image[:, row, column] * (1 - abs(y - row)) * (1 - abs(x - column))
    return total


def roi_align(x, rois, scale, height, width, ratio, aligned):
    result = torch.zeros(len(rois), x.shape[1], height, width)

    def samples(low, high, bins, place, size):
        low, high = (end * scale - 0.5 * aligned for end in (low, high))
        step = (high - low if aligned else max(high - low, 1)) / bins
        count = ratio if ratio > 0 else math.ceil(step)
        points = [low + (place + (i + 0.5) / count) * step for i in range(count)]
        return [(min(max(at, 0), size - 1), 1 / count) for at in points if -1 <= at <= size]

    for (k, (image, x1, y1, x2, y2)), i, j in product(
        enumerate(rois.tolist()), range(height), range(width)
    ):
        rows, columns = (
            samples(y1, y2, height, i, x.shape[2]),
            samples(x1, x2, width, j, x.shape[3]),
        )
        for (row, a), (column, b) in product(rows, columns):
            result[k, :, i, j] += a * b * pixel(x[int(image)], row, column)
    return result


def deform_conv2d(x, weight, offset, mask, bias, *options):
    strides, pads, gaps, (groups, fields, has_mask) = (
        *(options[i : i + 2] for i in (0, 2, 4)),
        options[6:],
    )
    kernel, space, share = weight.shape[2:], offset.shape[2:], x.shape[1] // fields
    columns = torch.zeros(len(x), x.shape[1], *kernel, *space)
    offset = offset.view(len(x), fields, *kernel, 2, *space)
    for n, field, i, j, row, column in product(*map(range, (len(x), fields, *kernel, *space))):
        dy, dx = offset[n, field, i, j, :, row, column].tolist()
        y = row * strides[0] - pads[0] + i * gaps[0] + dy
        at = column * strides[1] - pads[1] + j * gaps[1] + dx
        gain = (
            mask.view(len(x), fields, *kernel, *space)[n, field, i, j, row, column]
            if has_mask
            else 1
        )
        channels = slice(field * share, (field + 1) * share)
        columns[n, channels, i, j, row, column] = gain * pixel(x[n, channels], y, at)
    return F.conv2d(columns.flatten(1, 3), weight.flatten(1)[..., None, None], bias, groups=groups)


@pytest.fixture(scope="module")
def vision():
    """torchvision's schemas, on the reference implementations above."""
    if hasattr(torch.ops.torchvision, "roi_align"):
        yield torch.ops.torchvision
        return
    library = torch.library.Library("torchvision", "FRAGMENT")
    library.define(
        "roi_align(Tensor x, Tensor rois, float s, int h, int w, int n, bool a) -> Tensor"
    )
    sizes = ", ".join(f"int n{i}" for i in range(8))
    tensors = ", ".join(f"Tensor {name}" for name in "xwomb")
    library.define(f"deform_conv2d({tensors}, {sizes}, bool has_mask) -> Tensor")
    library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    library.impl("nms", lambda *args: (kept := nms(*args, len(args[0])))[kept >= 0], "CPU")
    torch.library.register_fake(
        "torchvision::nms",
        lambda x, *_: x.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64),
        lib=library,
    )
    library.impl("roi_align", roi_align, "CPU")
    library.impl("deform_conv2d", deform_conv2d, "CPU")
    library.impl(
        "roi_align", lambda x, r, _, h, w, *__: x.new_empty(len(r), x.shape[1], h, w), "Meta"
    )
    library.impl(
        "deform_conv2d", lambda x, w, o, *_: x.new_empty(len(x), len(w), *o.shape[2:]), "Meta"
    )
    yield torch.ops.torchvision


ROIS = torch.tensor(
    [
        [0, 1.3, 2.1, 17.7, 12.4],
        [1, -9.1, -7.2, 60.3, 50.9],
        [1, 4.2, 4.1, 4.9, 5.3],
        [0, 0, 0, 24, 18],
    ]
)


@pytest.mark.parametrize(("ratio", "aligned"), product([2, -1], [False, True]))
def test_roi_align(vision, ratio, aligned):
    def model(x, rois):
        return vision.roi_align(x, rois, 0.5, 2, 3, ratio, aligned)

    canonical(model, (torch.randn(2, 3, 9, 12), ROIS))


@pytest.mark.parametrize(("groups", "fields", "has_mask"), [(1, 2, True), (2, 1, False)])
def test_deform_conv2d(vision, groups, fields, has_mask):
    def model(*operands):
        return vision.deform_conv2d(*operands, 2, 1, 1, 0, 1, 2, groups, fields, has_mask)

    x, weight = torch.randn(2, 4, 5, 6), torch.randn(6, 4 // groups, 3, 2)
    offset, mask = 2 * torch.randn(2, 12 * fields, 3, 4), torch.rand(2, 6 * fields, 3, 4)
    canonical(model, (x, weight, offset, mask, torch.randn(6)))


@pytest.mark.parametrize("target", ["tosa", pytest.param("qnn", marks=pytest.mark.slow)])
def test_sampling_on_the_targets(vision, target):
    def model(volume, grid, x, rois):
        regions = [vision.roi_align(x, rois, 0.5, 2, 3, ratio, True) for ratio in (2, -1)]
        folded = F.fold(x[0], (3, 4), 3, padding=1)
        return F.grid_sample(volume, grid, align_corners=False), *regions, folded

    volume, grid = torch.randn(1, 4, 8, 16, 16), torch.rand(1, 8, 16, 16, 3) * 2.2 - 1.1
    assert_on_target(target, model, (volume, grid, torch.randn(2, 3, 9, 12), ROIS))


def boxes_and_scores(*shape):
    corner = (torch.rand(*shape, 2) * 300).round()
    boxes = torch.cat([corner, corner + (100 + torch.rand(*shape, 2) * 240).round()], -1)
    return boxes, torch.randperm(math.prod(shape)).view(shape) / math.prod(shape)


def test_nms_keeps_what_its_definition_keeps():
    boxes = torch.tensor([[0, 0, 3, 1.0], [1, 0, 4, 1], [0, 0, 2.9, 1], [9, 9, 9, 9]])
    inputs = boxes, torch.tensor([0.9, 0.8, 0.7, -2.0])
    assert nms(*inputs, 0.5, 5).tolist() == [0, 1, 3, -1, -1]
    assert nms(*inputs, 0.4, 3, 0.0).tolist() == [0, -1, -1]
    assert nms(*inputs, 0.4, 3, 0.0, torch.tensor([0, 0, 1, 0])).tolist() == [0, 2, -1]
    canonical(lambda boxes, scores: nms(boxes, scores, 0.5, 5), inputs)


@pytest.mark.parametrize("target", ["tosa", "qnn"])
def test_nms_on_the_targets(target):
    def model(boxes, scores, classes):
        return nms(boxes, scores, 0.3, 8, 0.6, classes), nms(boxes[0], scores[0] - 1, 0.1, 8)

    assert_on_target(target, model, (*boxes_and_scores(2, 40), torch.randint(2, (2, 40))))


def test_torchvisions_nms_needs_a_fixed_length(vision):
    def model(boxes, scores):
        kept = vision.nms(boxes, scores, 0.2)
        first = kept[:4]
        return F.pad(kept, (0, 12), value=-1)[:12], F.pad(first, (0, 4 - first.shape[0]))

    canonical(model, boxes_and_scores(10))
    for unfixed in (lambda *xs: vision.nms(*xs, 0.5), lambda *xs: xs[0][vision.nms(*xs, 0.5)]):
        with pytest.raises(fxdsl.CompileError, match=r"depends on the"):
            fxdsl.import_program(export(unfixed, boxes_and_scores(10)))
