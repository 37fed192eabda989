import numpy as np
import pytest

from nncompiler import ops
from support.single_op import Fixed, assert_close, every_backend, floats, run

pytestmark = every_backend


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(boxes, scores, least, limit):
    kept = []
    for at in np.argsort(-scores, kind="stable"):
        if scores[at] >= least and all(overlap(boxes[at], boxes[k]) <= 0.3 for k in kept):
            kept.append(at)
    return kept[:limit]


BOXES = np.float32([[0, 0, 1, 1], [1, 1.5, 0, 0.5], [0, 0.1, 1, 1.1], [5, 5, 6, 6], [7, 7, 8, 8]])
SCORES = np.float32([0.9, 0.8, 0.85, 0.7, 0.1])


@pytest.mark.parametrize(
    ("sigma", "indices", "scores"),
    [(0, [0, 1, 3, 0], [0.9, 0.8, 0.7, 0]), (0.25, [0, 3, 1, 0], [0.9, 0.7, 0.8 * 0.80074, 0])],
)
def test_non_max_suppression(backend, sigma, indices, scores):
    got = run(backend, ops.NonMaxSuppression(4), BOXES, SCORES, *np.float32([0.5, 0.1, sigma]))
    assert_close(got[0], indices, np.int32)
    assert_close(got[1], scores)
    assert_close(got[2], 3, np.int32)


@pytest.mark.parametrize(
    ("regular", "classes_per_box", "least"),
    [(False, 1, 0.0), (False, 2, 1.5), (True, 1, 0.0), (True, 2, 1.5)],
)
def test_detection_post_process(backend, regular, classes_per_box, least):
    encodings, anchors = floats(1, 30, 4), 0.5 + abs(floats(30, 4))
    scores = np.round(floats(1, 30, 4, seed=1) * 4) / 4  # Coarse, to have ties.
    centres = encodings[0, :, :2] / 10 * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(encodings[0, :, 2:] / 5) * anchors[:, 2:] / 2
    boxes, by_class = np.hstack([centres - halves, centres + halves]), scores[0, :, 1:]
    if regular:
        found = [(at, c) for c in range(3) for at in suppress(boxes, by_class[:, c], least, 3)]
        found = sorted(found, key=lambda pair: -by_class[pair])[:8]
        count = len(found)
    else:
        kept = suppress(boxes, by_class.max(1), least, 8)
        ranked = np.argsort(-by_class, kind="stable")[:, :classes_per_box]
        found, count = [(at, c) for at in kept for c in ranked[at]], len(kept)
    want = np.zeros((1, 8 * classes_per_box, 6))
    want[0, : len(found)] = [(*boxes[at], c, by_class[at, c]) for at, c in found]

    op = ops.DetectionPostProcess(8, classes_per_box, 3, regular, least, 0.3, 3, (10, 10, 5, 5))
    got = run(backend, op, encodings, scores, Fixed(anchors))
    for result, expected in zip(
        got, (want[..., :4], want[..., 4], want[..., 5], [count]), strict=True
    ):
        assert_close(result, expected)
