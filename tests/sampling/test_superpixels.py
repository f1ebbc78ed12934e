import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from sksegment import Image, Segmenter, SLICSampler, WatershedSampler, plugins
from sksegment.incremental import SuperpixelFeatureExtractor


@pytest.fixture(params=["watershed", "slic"])
def sampler(request):
    return plugins.load("samplers", request.param)(150)


@pytest.mark.parametrize("shape", [(40, 44), (20, 22, 18)])
def test_superpixel_sampler_rows_cover_every_known_voxel(blobs, sampler, shape):
    images, labels = blobs(2, shape, values=(200, 500))
    masks, classes = [mask.array.astype(int) for mask in labels], np.array([0, 200, 500])
    masks[1][:12] = -1
    rows, y, weights, fractions = sampler.fit(images, masks).sample(images, masks, classes)
    assert len(rows) < sum(len(image_table) for image_table in rows.whole_images())
    for row in range(len(rows)):
        group = rows.groups[row]
        counts = (masks[group][rows.region_maps[group] == rows.regions[row], None] == classes).sum(
            0
        )
        np.testing.assert_allclose(fractions[row] * weights[row], counts)
        assert counts[classes == y[row]] > 0
    assert weights.sum() == sum((mask >= 0).sum() for mask in masks)
    assert np.mean(y == classes[fractions.argmax(axis=1)]) > 0.98


def test_watershed_sampler_minority_class_gets_row(blobs):
    images, _ = blobs(1, (30, 30))
    mask = np.zeros((30, 30), int)
    mask[3, 4] = 1
    sampler = WatershedSampler(5, min_size=20).fit(images, [np.eye(30, dtype=int)])
    rows, y, *_ = sampler.sample(images, [mask], np.array([0, 1]))
    assert np.flatnonzero(y).tolist() == [rows.region_maps[0][3, 4]]


def test_watershed_sampler_window_spans_structure_and_rim():
    values, mask = np.zeros((30, 30)), np.zeros((30, 30), int)
    values[:3], values[-3:], values[12:18, 12:18], mask[12:18, 12:18] = -1000, 3000, 40, 1
    assert WatershedSampler().fit([Image(values)], [mask]).window_.tolist() == [[0], [40]]


@pytest.mark.parametrize("shape", [(40, 44), (20, 22, 18)])
def test_superpixel_sampler_in_segmenter_with_any_classifier(blobs, sampler, shape):
    images, labels = blobs(5, shape, values=(3, 7), spacing=(1, 1.5, 2)[: len(shape)])
    rows = make_pipeline(SuperpixelFeatureExtractor(), RandomForestClassifier(10))
    segmenter = Segmenter(rows, sampler, random_state=0).fit(images[1:], labels[1:])
    assert segmenter.score(images[:1], labels[:1]) > 0.8


def test_superpixel_sampler_paint_covers_constant_image(sampler):
    image = Image(np.zeros((3, 4, 2), np.float32))
    (rows,) = sampler.fit([image], [np.zeros(image.shape, int)]).batches(image)
    output = np.zeros((*image.shape, 2), np.float32)
    sampler.paint(output, rows, np.tile([0.25, 0.75], (len(rows), 1)))
    assert (output == [0.25, 0.75]).all()


@pytest.mark.parametrize(
    ("sampler_class", "name"),
    [(WatershedSampler, "min_size"), (WatershedSampler, "smoothing"), (SLICSampler, "compactness")],
)
def test_superpixel_sampler_rejects_invalid_parameters(sampler_class, name):
    image = Image(np.eye(4))
    with pytest.raises(NotFittedError):
        sampler_class().batches(image)
    with pytest.raises(ValueError, match=name):
        sampler_class(**{name: -1}).fit([image], [np.eye(4, dtype=int)]).batches(image)
