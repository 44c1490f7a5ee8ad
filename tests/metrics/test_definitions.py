"""Each metric beside scikit-learn's or pycocotools', on seeded data with ties, a missing class and NaN."""

import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import softmax
from sklearn import metrics as peer

from edgebuild.compiler.reference.samples import Samples
from edgebuild.errors import InputError
from edgebuild.metrics.scoring import score

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def scored(names, outputs, truth, labels=None, inputs=None, warnings=None, files=None, **options):
    """Scores outputs that have a row for each sample, as a device with a batch of 1 gives them."""
    outputs = [array[:, None] for array in (outputs if isinstance(outputs, list) else [outputs])]
    given = [np.zeros((len(outputs[0]), 1, 99)) if inputs is None else inputs[:, None]]
    samples = Samples(given, outputs, "", None, [], 0, labels=labels, truth=truth, source="d", files=files)
    samples.file_names = [] if files is None else [f"f{number}" for number in range(files.max() + 1)]
    settings = {"metrics": dict.fromkeys(names), "scoring": options}
    return score(samples, outputs, settings, [] if warnings is None else warnings)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("seed", range(5))
def test_the_metrics_of_classes(seed, classes):
    random = np.random.default_rng(seed)
    labels = random.choice([0, 1] if classes == 2 else [0, 1, 2, 4], 200)
    scores = softmax(np.round(random.normal(size=(200, classes)) + np.eye(classes)[labels]), axis=1).round(3)
    is_nan = random.random(200) < (0.05 if seed % 2 else 0)
    answers = np.where(is_nan, -1, scores.argmax(1))
    occurring = [1] if classes == 2 else sorted({*labels, *answers} - {-1})
    averaging = {"labels": occurring, "average": "macro", "zero_division": 0}

    def area(label):  # a NaN counts against the model
        return peer.roc_auc_score(
            labels == label, np.where(is_nan, np.where(labels == label, -1, 2), scores[:, label])
        )

    expected = {
        "accuracy": peer.accuracy_score(labels, answers),
        "balanced_accuracy": peer.balanced_accuracy_score(labels, answers),
        "precision": peer.precision_score(labels, answers, **averaging),
        "recall": peer.recall_score(labels, answers, **averaging),
        "f1": peer.f1_score(labels, answers, **averaging),
        "auc": area(1) if classes == 2 else np.mean([area(label) for label in set(labels)]),
    }
    if classes > 2:
        right = peer.top_k_accuracy_score(
            labels[~is_nan], scores[~is_nan], k=2, labels=range(5), normalize=False
        )
        expected["top2"] = right / 200
    scores[is_nan, 0] = np.nan
    record = scored(expected, scores, labels, labels)
    assert record["metrics"] == pytest.approx(expected, abs=1e-12)
    if classes == 2:
        assert peer.auc(*np.array(record["roc"]).T) == pytest.approx(expected["auc"], abs=1e-4)


def test_logits_and_a_single_score_rank_like_their_probabilities():
    random = np.random.default_rng(0)
    labels, logits = random.integers(2, size=99), random.normal(size=(99, 2))
    share = softmax(logits, axis=1)[:, 1]
    expected = {"auc": peer.roc_auc_score(labels, share), "f1": peer.f1_score(labels, share > 0.5)}
    assert scored(expected, logits, labels, labels)["metrics"] == pytest.approx(expected)
    for single in (share, logits[:, 1] - logits[:, 0]):
        assert scored(expected, single[:, None], labels)["metrics"] == pytest.approx(expected)


@pytest.mark.parametrize("columns", [1, 3])
def test_the_metrics_of_values(columns):
    random, warnings = np.random.default_rng(columns), []
    targets = random.normal(size=(50, columns)).round(1) * [1, 0, 30][:columns]
    outputs = targets + random.normal(0, 0.3, targets.shape)
    expected = {
        "mae": peer.mean_absolute_error(targets, outputs),
        "rmse": peer.root_mean_squared_error(targets, outputs),
        "r2": peer.r2_score(targets, outputs),
        "cosine": np.diag(peer.pairwise.cosine_similarity(targets, outputs)).mean(),
        "snr": 10 * np.log10(np.mean(targets**2) / peer.mean_squared_error(targets, outputs)),
    }
    record = scored(expected, outputs, targets)
    assert record["metrics"] == pytest.approx(expected)
    assert record["worst"][0]["sample"] == f"sample {((outputs - targets) ** 2).sum(1).argmax()}"
    outputs[7, 0] = np.nan
    assert scored(expected, outputs, targets, warnings=warnings)["metrics"] == dict.fromkeys(expected)
    assert len(warnings) == len(expected)


@pytest.mark.parametrize("channels_first", [False, True])
def test_mean_iou(channels_first):
    random = np.random.default_rng(0)
    labels = random.choice([0, 1, 3, 255], (6, 7, 5))
    scores = np.round(random.normal(size=(6, 7, 5, 4)) + np.eye(4)[labels % 4])
    is_judged = labels != 255
    expected = peer.jaccard_score(labels[is_judged], scores.argmax(3)[is_judged], average="macro")
    outputs = scores.transpose(0, 3, 1, 2) if channels_first else scores
    assert scored(["mean_iou"], outputs, labels)["metrics"]["mean_iou"] == pytest.approx(expected)


def test_reconstruction_errors_are_pooled_over_each_files_windows():
    random = np.random.default_rng(0)
    files = np.repeat(np.arange(30), random.integers(1, 5, 30))
    labels, inputs = random.integers(2, size=30), random.normal(size=(len(files), 8))
    outputs = inputs + random.normal(size=inputs.shape) * (1 + 0.3 * labels[files, None])
    errors = ((outputs - inputs) ** 2).mean(1)
    for pool, function in (("mean", np.mean), ("max", np.max), ("last", lambda values: values[-1])):
        expected = peer.roc_auc_score(labels, [function(errors[files == file]) for file in range(30)])
        record = scored(["auc"], outputs, labels[files], inputs=inputs, files=files, pool=pool)
        assert record["metrics"]["auc"] == pytest.approx(expected)


def coco_precisions(truths, detections):
    def box(row):
        return {
            "bbox": [*row[:2], *(row[2:4] - row[:2])],
            "area": np.prod(row[2:4] - row[:2]),
            "category_id": int(row[-1]),
        }

    boxes = [
        {**box(row), "image_id": at, "iscrowd": 0}
        for at, rows in enumerate(truths)
        for row in rows
        if row[-1] >= 0
    ]
    found = [
        {**box(row), "image_id": at, "score": row[4]}
        for at, rows in enumerate(detections)
        for row in rows
        if row[4] > 0
    ]
    data = COCO()
    data.dataset = {
        "info": {},
        "images": [{"id": at} for at in range(len(truths))],
        "categories": [{"id": label} for label in range(4)],
        "annotations": [{**one, "id": number} for number, one in enumerate(boxes, 1)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        data.createIndex()
        evaluation = COCOeval(data, data.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {"map": evaluation.stats[0], "map50": evaluation.stats[1]}


@pytest.mark.parametrize("seed", range(5))
def test_mean_average_precision(seed):
    random = np.random.default_rng(seed)
    corners = random.integers(0, 30, (12, 5, 2))
    sizes, labels = random.integers(8, 30, (12, 5, 2)), random.choice([-1, 0, 1, 3], (12, 5, 1))
    truths = np.concatenate([corners, corners + sizes, labels], axis=2).astype(np.float64)
    near = np.tile(truths, (1, 3, 1))
    boxes = near[..., :4] + random.integers(-2, 3, (12, 15, 4))
    scores = random.choice([0, 0.3, 0.5, 0.9, np.nan], (12, 15))
    classes = np.where(random.random((12, 15)) < 0.2, 2, np.abs(near[..., 4]))
    detections = np.dstack([boxes, scores, classes])
    expected = coco_precisions(truths, detections)
    assert 0.05 < expected["map"] < 0.9
    for outputs in (detections, [boxes, classes, scores]):
        assert scored(expected, outputs, truths)["metrics"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "truth", "message"),
    [
        ("auc", None, "needs `data` with labels"),
        ("mae", np.zeros((4, 2)), "needs a target for each of the output's 12 values"),
        ("top5", np.arange(4) % 3, "cannot fail with 3 classes"),
        ("map", np.arange(4) % 3, r"needs `y` as \[images, boxes, 5\]"),
    ],
)
def test_a_metric_that_does_not_fit_says_so(name, truth, message):
    labels = truth if truth is not None and truth.ndim == 1 else None
    with pytest.raises(InputError, match=f"d: the metric {name} {message}"):
        scored([name], np.ones((4, 3)), truth, labels)
