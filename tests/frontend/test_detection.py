"""A YOLO-style detector whole, from a uint8 frame to the final boxes, in int8.

It is trained here to find red and green rectangles: random weights would give no clear detections.
"""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fxdsl

pytestmark = pytest.mark.slow

SIDE, STRIDE, BINS, CLASSES = 64, 8, 4, 2


def block(inputs, outputs, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.SiLU()
    )


class Detector(nn.Module):
    def __init__(self, side=SIDE, classes=CLASSES, count=4):
        super().__init__()
        self.body = nn.Sequential(
            block(3, 8, 2), block(8, 16, 2), block(16, 32, 2), block(32, 32, 1)
        )
        self.box, self.score = nn.Conv2d(32, 4 * BINS, 1), nn.Conv2d(32, classes, 1)
        axis, self.count = torch.arange(side // STRIDE) + 0.5, count
        self.register_buffer(
            "cells", torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1).flatten(0, 1)
        )

    def candidates(self, frames):
        x = self.body(frames.permute(0, 3, 1, 2).float() / 255)
        bins = self.box(x).flatten(2).mT.unflatten(2, (4, BINS)).softmax(-1)
        sides = bins @ torch.arange(float(BINS))
        boxes = torch.cat([self.cells - sides[..., :2], self.cells + sides[..., 2:]], -1)
        return boxes * STRIDE, self.score(x).flatten(2).mT

    def forward(self, frame):
        boxes, logits = (x[0] for x in self.candidates(frame))
        scores, classes = logits.sigmoid().max(-1)
        kept = fxdsl.nms(boxes, scores, 0.45, self.count, 0.5, classes)
        return boxes[kept], scores[kept] * (kept >= 0), classes[kept]


def scene():
    """A frame with a rectangle in each half, and their boxes and classes."""
    frame, classes = torch.randint(90, (SIDE, SIDE, 3), dtype=torch.uint8), torch.randint(2, (2,))
    corners = torch.randint(12, (2, 2)) * torch.tensor([1, 3]) + torch.tensor([[0, 0], [32, 0]])
    boxes = torch.cat([corners, corners + torch.randint(14, 21, (2, 2))], 1)
    for (left, top, right, bottom), color in zip(boxes, classes):
        frame[top:bottom, left:right, color] += 160
    return frame, boxes.float(), classes


@pytest.fixture(scope="module")
def detector():
    torch.manual_seed(0)
    model = Detector()
    optimizer, centers = torch.optim.Adam(model.parameters(), 0.01), model.cells[:, None] * STRIDE
    for _ in range(200):
        frames, boxes, classes = map(torch.stack, zip(*(scene() for _ in range(8))))
        inside = (
            ((centers > boxes[:, None, :, :2]) & (centers < boxes[:, None, :, 2:])).all(-1).float()
        )
        found, logits = model.candidates(frames)
        misses = (found - inside @ boxes).abs() * inside.sum(-1, keepdim=True)
        loss = F.binary_cross_entropy_with_logits(logits, inside @ F.one_hot(classes, 2).float())
        optimizer.zero_grad()
        (loss + misses.mean()).backward()
        optimizer.step()
    return model.eval().requires_grad_(False)


def from_left_to_right(boxes, scores, classes):
    order = boxes[scores > 0.25][:, 0].argsort()
    return boxes[scores > 0.25][order], classes[scores > 0.25][order]


@pytest.mark.parametrize("target", ["qnn", "ethos-u85-256"])
def test_it_finds_the_same_objects(detector, target):
    samples = [(scene()[0][None],) for _ in range(16)]
    artifact = fxdsl.compile(
        detector, samples[0], target=target, quantize="int8", calibration=samples
    )
    for frame, boxes, classes in (scene() for _ in range(8)):
        for run in (detector, artifact.run):
            found, labels = from_left_to_right(*run(frame[None]))
            assert labels.tolist() == classes.tolist()
            torch.testing.assert_close(found, boxes, atol=4, rtol=0)
