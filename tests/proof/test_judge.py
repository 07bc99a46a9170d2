import json

import numpy as np
import pytest

from fxdsl.proof.judge import judge

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def noisy(array, snr):
    return array + normal(*array.shape) * array.std() * 10 ** (-snr / 20)


def figures(expected, actual, min_snr=20):
    return judge([([expected], [actual])], min_snr).outputs[0]


def in_8_bits(array):
    scale = (array.max() - min(array.min(), 0)) / 255
    return np.rint(array / scale) * scale


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_scores_that_round_to_zero_beside_boxes():
    boxes, scores = RANDOM.uniform(0, 640, (1, 4, 8400)), RANDOM.uniform(0, 1, (1, 80, 8400)) ** 9
    head = np.concatenate([boxes, scores], 1)
    found = figures(head, in_8_bits(head))
    assert found.raw_sqnr > 40 and not found.passes
    assert "slice 4 and 79 more of axis 1" in str(found)
    assert figures(head, np.concatenate([in_8_bits(boxes), in_8_bits(scores)], 1)).passes


@pytest.mark.parametrize("where", [np.s_[:, 7], np.s_[:, :, 50], np.s_[..., 0]])
@pytest.mark.parametrize("snr", [25, 60])
def test_a_dead_slice(where, snr):
    expected = normal(2, 256, 56, 56)
    actual = noisy(expected, snr)
    assert figures(expected, actual, 10).passes
    actual[where] = 0
    found = figures(expected, actual, 10)
    assert found.sqnr > 10 and "is dead" in str(found) and not found.passes


def test_one_wrong_element_in_a_million():
    expected = normal(1000, 1000)
    actual = noisy(expected, 60)
    actual[3, 4] += 2
    found = figures(expected, actual, 30)
    assert found.sqnr > 50 and not found.passes
    assert "1 of 1000000 elements" in str(figures(expected.ravel(), actual.ravel(), 30))


def test_a_common_offset_earns_nothing():
    logits = normal(8, 1000) - 100
    found = figures(logits, normal(8, 1000) - 100)
    assert found.raw_sqnr > 35 and found.sqnr < 1 and found.top1 < 0.2 and not found.passes


@pytest.mark.parametrize(
    "expected",
    [
        softmax(6 * normal(64, 1000)),
        np.maximum(normal(1, 512, 7, 7) + 1.5 * normal(512, 1, 1), 0),
        np.broadcast_to(RANDOM.uniform(1000, 5000, (8, 1)), (8, 64)),
        1 - 1e-4 * normal(32),
    ],
    ids=["probabilities", "features", "constant rows", "nearly one"],
)
def test_rounding_is_no_flaw(expected):
    assert figures(expected, in_8_bits(expected)).passes
    assert figures(expected, expected.astype(np.float16), 30).passes


@pytest.mark.parametrize("special", [np.nan, -np.inf, np.finfo(np.float32).min])
def test_special_values_must_agree_and_hide_nothing(special):
    expected = np.array([special, 1, 2, 3], np.float32)
    assert figures(expected, expected).passes
    assert not figures(expected, np.array([-65504, 1, 2, 3], np.float32)).passes
    assert not figures(expected, np.array([special, 3, 2, 1], np.float32)).passes


def test_integers_are_exact():
    assert figures(np.arange(9), np.arange(9)).passes
    assert "1 of 9 elements differ" in str(figures(np.arange(9), np.arange(9).clip(1)))


def test_calls_are_pooled():
    logits = [normal(1, 10) for _ in range(4)]
    calls = [([x], [x]) for x in logits[1:]] + [([logits[0]], [-logits[0]])]
    verdict = judge(calls, 0, ["logits"])
    assert verdict.top1 == 0.75 and str(verdict).startswith("logits: ")
    json.dumps(verdict.outputs[0].summary(), allow_nan=False)


def test_an_error_in_the_offset_of_logits_counts_relative_to_it():
    logits = normal(8, 1000) - 20
    assert figures(logits, logits + 0.5).sqnr > 30
    assert not figures(logits, logits + 10).passes and not figures(logits + 20, logits + 21).passes
