"""Polygons from LabelMe and QuPath."""

import base64
import io
import json

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as PolygonPath
from numpy.testing import assert_array_equal

from sksegment import Image, read_labels
from sksegment.io import find_cases, load_cases, load_mask_pairs

SHAPE = (20, 30)
SCAN = Image(np.zeros(SHAPE))
ROWS, COLUMNS = np.indices(SHAPE) + 0.5


def make_ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def make_box(left, top, right, bottom):
    inside = np.zeros(SHAPE, bool)
    inside[top:bottom, left:right] = True
    return inside


def write_labelme(path, *shapes):
    keys = ("label", "shape_type", "points", "mask")
    items = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    path.write_text(json.dumps({"shapes": items, "imageHeight": SHAPE[0], "imageWidth": SHAPE[1]}))
    return path


def make_feature(name, geometry_type, coordinates, **fields):
    return {
        "type": "Feature",
        "geometry": {"type": geometry_type, "coordinates": coordinates, **fields},
        "properties": {"classification": {"name": name, "color": [200, 0, 0]}},
    }


def write_geojson(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@given(seed=st.integers(0, 1000))
def test_read_labels_polygon_matches_matplotlib(tmp_path, seed):
    vertices = np.random.default_rng(seed).uniform(0, SHAPE[::-1], (7, 2))
    centers = np.column_stack([COLUMNS.ravel(), ROWS.ravel()])
    expected = PolygonPath(vertices).contains_points(centers).reshape(SHAPE)
    for path in (
        write_labelme(tmp_path / "a.json", ("a", "polygon", vertices.tolist())),
        write_geojson(tmp_path / "a.geojson", make_feature("a", "Polygon", [vertices.tolist()])),
    ):
        assert_array_equal(read_labels(path, SCAN).array, expected)


def test_read_labels_labelme_shapes(tmp_path):
    patch = io.BytesIO()
    PIL.Image.fromarray(np.uint8([[255, 255, 255], [255, 255, 255]])).save(patch, "PNG")
    path = write_labelme(
        tmp_path / "a.json",
        ("ring", "rectangle", [[12, 9], [2, 1]]),
        ("_background_", "polygon", make_ring(4, 3, 8, 6)),
        ("disc", "circle", [[22, 8], [25, 12]]),
        ("patch", "mask", [[3, 14], [5, 15]], base64.b64encode(patch.getvalue()).decode()),
        ("__ignore__", "rectangle", [[20, 16], [30, 20]]),
        ("ruler", "line", [[0, 0], [9, 9]]),
    )
    with pytest.warns(UserWarning, match=r"a\.json: shapes without an area.*line"):
        labels = read_labels(path)
    assert labels.label_names == {1: "disc", 2: "patch", 3: "ring"}
    assert_array_equal(labels.mask(1), np.hypot(COLUMNS - 22, ROWS - 8) < 5)
    assert_array_equal(labels.mask(2), make_box(3, 14, 6, 16))
    assert_array_equal(labels.mask(3), make_box(2, 1, 12, 9) & ~make_box(4, 3, 8, 6))
    assert_array_equal(labels.mask(labels.ignore_label), make_box(20, 16, 30, 20))


def test_read_labels_geojson_holes_and_overlaps(tmp_path):
    ring = [make_ring(2, 2, 12, 12), make_ring(4, 4, 10, 10)]
    path = write_geojson(
        tmp_path / "a.geojson",
        make_feature("Tumor", "MultiPolygon", [ring, [make_ring(6, 6, 8, 8)]]),
        make_feature("Tumor", "Polygon", [make_ring(11, 2, 15, 5)]),
        make_feature("Tissue", "Polygon", [make_ring(0, 0, 30, 15)]),
    )
    labels = read_labels(path, SCAN, structures=["Tumor", "Tissue"])
    tumor = make_box(2, 2, 12, 12) & ~make_box(4, 4, 10, 10)
    assert_array_equal(labels.mask(1), tumor | make_box(6, 6, 8, 8) | make_box(11, 2, 15, 5))
    assert_array_equal(labels.mask(2), make_box(0, 0, 30, 15))
    assert labels.structures[1].color == (200, 0, 0)


def test_read_labels_geojson_uses_plane_of_stack(tmp_path):
    feature = make_feature("a", "Polygon", [make_ring(2, 3, 9, 6)], plane={"z": 2, "t": 0})
    labels = read_labels(write_geojson(tmp_path / "a.geojson", feature), np.zeros((4, *SHAPE)))
    assert_array_equal(labels.array, np.multiply.outer([0, 0, 1, 0], make_box(2, 3, 9, 6)))


@pytest.mark.parametrize(
    ("feature", "like", "message"),
    [
        (make_feature("a", "Polygon", [make_ring(2, 3, 9, 6)]), None, "no grid of its own"),
        (make_feature("a", "Polygon", [make_ring(2, 3, 90, 6)]), SCAN, "extends outside"),
        (make_feature("a", "Polygon", [make_ring(2, 3, np.nan, 6)]), SCAN, "not finite"),
        (make_feature("a", "Polygon", [], plane={"z": 1}), SCAN, "not a slice"),
        ({"images": []}, SCAN, "not a LabelMe or GeoJSON file"),
    ],
)
def test_read_labels_rejects_invalid_geojson(tmp_path, feature, like, message):
    with pytest.raises(ValueError, match=rf"a\.geojson: .*{message}"):
        read_labels(write_geojson(tmp_path / "a.geojson", feature), like)


def test_load_cases_pairs_labelme_files_beside_images(tmp_path):
    corners = [[2, 3], [9, 6]]
    for case, names in {"a": ["nodule"], "b": ["cyst"], "c": []}.items():
        PIL.Image.new("L", SHAPE[::-1]).save(tmp_path / f"{case}.png")
        write_labelme(tmp_path / f"{case}.json", *((name, "rectangle", corners) for name in names))
    (tmp_path / "settings.json").write_text("{}")
    assert list(find_cases(tmp_path)) == ["a", "b", "c"]
    _, masks = load_cases(tmp_path, tmp_path)
    assert [mask.sizes() for mask in masks] == [{1: 0, 2: 21}, {1: 21, 2: 0}, {1: 0, 2: 0}]
    assert not any(mask.unannotated for mask in masks)
    ((_, reference),) = load_mask_pairs([masks[0]], [tmp_path / "a.json"])
    assert_array_equal(reference.array, masks[0].array)
