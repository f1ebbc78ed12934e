"""The default is robust to ordinary changes of the scans and the training set."""

import numpy as np
import pytest

from sksegment import make_segmenter
from sksegment.metrics import mean_dice


def make_disc(shape, center, radius):
    return np.hypot(*(np.indices(shape) - np.reshape(center, (2, 1, 1)))) <= radius


def make_body(seed):
    """An organ in a darker body, in air."""
    rng, shape = np.random.default_rng(seed), (64, 56)
    organ = make_disc(shape, rng.integers(26, 34, 2), 9)
    return np.abs(rng.normal(100 * make_disc(shape, (32, 28), 25) + 60 * organ, 8)), organ * 1


TRANSFORMS = {
    "border": lambda x, y: (np.pad(x, 5), np.pad(y, 5)),
    "ramp": lambda x, y: (x * np.geomspace(0.6, 1.65, len(x))[:, None], y),
    "gamma 0.7": lambda x, y: (x**0.7, y),
    "gamma 1.4": lambda x, y: (x**1.4, y),
    "cut": lambda x, y: (x[8:-8], y[8:-8]),
    "widened": lambda x, y: (
        np.vstack([x[:6], x[:2], x, x[:6], x[:2]]),
        np.pad(y, [(8, 8), (0, 0)]),
    ),
    "second organ": lambda x, y: (np.vstack([x, x]), np.vstack([y, y])),
}


@pytest.fixture(scope="module")
def model():
    return make_segmenter(widths=(16, 16, 16)).fit(*zip(*map(make_body, range(5)), strict=True))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_predict_transformed_scan_keeps_its_dice(model, transform):
    cases = [make_body(seed) for seed in (7, 8, 9)]
    baseline = model.score(*zip(*cases, strict=True))
    scans, labels = zip(*(TRANSFORMS[transform](*case) for case in cases), strict=True)
    assert baseline > 0.95
    assert mean_dice(labels, model.predict(scans)) > baseline - (
        0.01 if transform == "border" else 0.02
    )


def test_fit_rare_thin_class_limits_coarsening():
    scans, labels = [], []
    for seed in range(12):
        rng, shape = np.random.default_rng(seed), (220, 100)
        labels.append(make_disc(shape, rng.integers(-5, 5, 2) + np.array([120, 50]), 42) * 1)
        if seed in (1, 3, 11):
            labels[-1][10 + seed : 12 + seed, 10:90] = 2
        scans.append(rng.normal(labels[-1], 0.2))
    model = make_segmenter(widths=(16, 16), crop_shape=(32, 32), screener=None, effort=0.2)
    model.fit(scans[:11], labels[:11])
    assert mean_dice(labels[11:], model.predict(scans[11:]), labels=[2]) > 0.9


def test_fit_class_in_one_scan_keeps_the_screener():
    scans, labels = [], []
    for seed in range(8):
        rng, shape = np.random.default_rng(seed), (130, 110)
        upper, lower = (
            make_disc(shape, rng.integers(-4, 5, 2) + np.array([row, 55]), 7) for row in (35, 95)
        )
        scans.append(rng.normal(upper | lower, 0.3))
        labels.append(upper + 2 * lower)
    labels[0][8:12, 8:12] = 3
    model = make_segmenter(widths=(12, 16), crop_shape=(24, 24)).fit(scans[:6], labels[:6])
    assert model.screener_ is not None
    assert mean_dice(labels[6:], model.predict(scans[6:]), labels=[1, 2]) > 0.93
