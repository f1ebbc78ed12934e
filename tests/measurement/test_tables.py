"""The rows and columns of `measure_masks`, and the features of `StructureMeasurer`."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sksegment import (
    Image,
    Segmentation,
    Segmenter,
    StructureMeasurer,
    TimeSeries,
    VoxelFeatureExtractor,
    load_model,
    measure_masks,
    read_image,
    save_model,
    write_image,
)
from sksegment.core import Header
from sksegment.io import find_layout

nan = np.nan


def make_bars(*lengths, spacing=10.0, names=None):
    """Return a mask with a bar of each length in voxels, whose values count from 1."""
    values = np.zeros((12, 2 * len(lengths) + 1, 3), np.uint8)
    for index, length in enumerate(lengths):
        values[1 : 1 + length, 1 + 2 * index, 1] = index + 1
    return Image(values, spacing, label_names=names)


def assert_column(table, column, expected):
    np.testing.assert_allclose(table[column], expected)


def test_measure_masks_absent_and_unannotated_structures():
    plain = measure_masks([make_bars(2, 3), make_bars(4)])
    assert_column(plain, "volume_ml", [2, 3, 4, 0])
    assert_column(plain, "component_count", [1, 1, 1, 0])
    masks = [make_bars(2, 3, names={1: "Heart", 2: "Lung L"}), make_bars(4, names={1: "lung_l"})]
    named = measure_masks(masks)
    assert named["structure"].tolist() == ["Heart", "Lung L"] * 2
    assert_column(named, "volume_ml", [2, 3, nan, 4])
    assert_column(named, "unlabelled_fraction", [0, 0, 1, 0])
    assert_column(measure_masks(masks, missing="absent"), "volume_ml", [2, 3, 0, 4])
    assert_column(measure_masks(masks, structures=["Heart"]), "volume_ml", [2, nan])


def test_measure_masks_overlapping_structures():
    grid = make_bars(8)
    mask = Segmentation.from_masks(grid, {1: grid.array, 2: make_bars(3).array})
    assert_column(measure_masks([mask]), "feret_diameter_mm", [70, 20])


def test_measure_masks_partly_labelled_structure():
    mask = make_bars(8, 1)
    mask.array[4:6] = 9
    table = measure_masks([mask], ignore_label=9)
    assert_column(table, "unlabelled_fraction", [0.25, 0])
    assert_column(table, "volume_ml", [nan, 1])
    assert_column(table, "voxel_count", [6, 1])


def test_measure_masks_unknown_spacing(tmp_path):
    stack = make_bars(3)
    stack.header[Header.NO_SLICE_SPACING] = True
    for mask in make_bars(3, spacing=None), stack:
        table = measure_masks([mask])
        assert_column(table, "voxels", [3])
        assert not [name for name in table.columns if "_mm" in name or "_ml" in name]
        with pytest.raises(ValueError, match="does not specify its spacing"):
            measure_masks([mask], meshes=tmp_path)
    assert_column(measure_masks([make_bars(3).array], spacing=10), "volume_ml", [3])
    assert_column(measure_masks([make_bars(3).array], [make_bars(1)]), "volume_ml", [3])


def test_measure_masks_intensities_skip_non_finite_values():
    mask, values = make_bars(5), np.random.default_rng(0).normal(size=(12, 3, 3, 2))
    values[1, 1, 1, 0] = nan
    (row,) = measure_masks([mask], [mask.with_array(values)]).rows
    for index, inside in enumerate(values[mask.array > 0].T, start=1):
        names = "mean", "median", "min", "max"
        expected = [getattr(np, f"nan{name}")(inside) for name in names]
        assert [row[f"{name}_intensity_{index}"] for name in names] == pytest.approx(expected)
        assert row[f"stdev_intensity_{index}"] == pytest.approx(np.nanstd(inside, ddof=1))


def test_measure_masks_time_series(tmp_path):
    frames = [make_bars(*lengths) for lengths in [(8, 2), (0, 0), (3, 0), (10, 1)]]
    write_image(TimeSeries(frames, times=[0, 0.1, 0.2, 0.3]), tmp_path / "cine.nii.gz")
    table = measure_masks(tmp_path / "cine.nii.gz", thickness_maps=tmp_path, meshes=tmp_path)
    assert_column(table, "frame", np.repeat(range(4), 2))
    assert_column(table, "volume_ml", [8, 2, nan, nan, 3, 0, 10, 1])
    assert_column(table, "ejection_fraction", [70, 50] * 4)
    assert_column(table, "max_volume_frame", [3, 0] * 4)
    assert_column(table, "min_volume_ml", [3, 1] * 4)
    maps = read_image(tmp_path / "cine_thickness.nii.gz")
    np.testing.assert_array_equal(maps.to_array() > 0, [frame.array > 0 for frame in frames])
    assert len(list(tmp_path.glob("cine/1_frame00[023].stl"))) == 3


def test_measure_masks_repeated_scans():
    masks = dict(zip("abcde", map(make_bars, [10, 8, 4, 5, 7]), strict=True))
    table = measure_masks(masks, groups=[*"PPQQR"], visits=[1, 2, 2, 1, 1])
    assert table["baseline_case"].tolist() == [None, "a", "d", None, None]
    assert_column(table, "volume_change_ml", [nan, -2, -1, nan, nan])
    assert_column(table, "volume_change_percent", [nan, -20, -20, nan, nan])
    variations = [np.std(pair, ddof=1) / np.mean(pair) for pair in [(10, 8), (4, 5)]]
    assert_column(table, "volume_rms_cv", [np.sqrt(np.mean(np.square(variations)))] * 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"measures": ["girth"]}, "girth"), ({"visits": [1, 2]}, "visits"), ({"series": 1}, "images")],
)
def test_measure_masks_invalid_argument(options, message):
    with pytest.raises(ValueError, match=message):
        measure_masks([make_bars(1)], **options)


def test_measure_masks_unsafe_names_stay_in_directory(tmp_path):
    mask = make_bars(2, names={1: "../=x"})
    measure_masks({"a": mask}, meshes=tmp_path / "meshes", csv=tmp_path / "t.csv")
    assert [path.parent for path in tmp_path.rglob("*.stl")] == [tmp_path / "meshes/a"]
    with pytest.raises(ValueError, match="file name"):
        measure_masks({"../a": mask}, meshes=tmp_path / "meshes")


def test_structure_measurer_rows_do_not_depend_on_batch():
    masks = [make_bars(2, 3), make_bars(4, 0)]
    measurer = StructureMeasurer(measures=["components"]).set_output(transform="pandas")
    features = measurer.fit_transform(masks)
    assert [*features] == ["1_volume_ml", "1_component_count", "2_volume_ml", "2_component_count"]
    assert features.to_numpy().tolist() == [[2, 1, 3, 1], [4, 1, 0, 0]]
    assert measurer.transform(masks[1:]).to_numpy().tolist() == [[4, 1, 0, 0]]
    with pytest.raises(ValueError, match="no volume_ml"):
        measurer.transform([make_bars(2, spacing=None)])
    with pytest.raises(ValueError, match="label values"):
        measurer.transform([Image(masks[1].array * 255, 10)])


def test_structure_measurer_series_with_scans(tmp_path):
    masks = TimeSeries(map(make_bars, [10, 4]), times=[0, 1])
    write_image(masks, tmp_path / "labels/a.nii.gz")
    write_image(
        masks.map_frames(lambda x: x.with_array(x.array * 7.0)), tmp_path / "images/a.nii.gz"
    )
    measurer = StructureMeasurer(measures=["intensity"])
    values = measurer.fit_transform(find_layout(tmp_path / "images", tmp_path / "labels").cases)
    features = dict(zip(measurer.get_feature_names_out(), values[0], strict=True))
    assert features["1_ejection_fraction"] == pytest.approx(60)
    assert features["1_volume_ml"] == features["1_mean_intensity"] == 7


def test_structure_measurer_pipeline_from_scans(blobs, tmp_path):
    rows = make_pipeline(VoxelFeatureExtractor((0.8,), ["smoothed"]), LinearDiscriminantAnalysis())
    segmenter = Segmenter(rows).fit(*blobs(n=2))
    scans = blobs(n=3, seed=1)[0] + blobs(n=3, shape=(26, 28, 24))[0]
    diagnoses = [0, 0, 0, 1, 1, 1]
    measurer = StructureMeasurer(segmenter, measures=["diameter"])
    pipeline = make_pipeline(measurer, StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, scans, diagnoses, cv=3).tolist() == [1, 1, 1]

    save_model(pipeline.fit(scans, diagnoses), tmp_path / "a.model")
    expected = measurer.transform(scans[:1])
    for copy in load_model(tmp_path / "a.model")[0], pickle.loads(pickle.dumps(measurer)):
        np.testing.assert_array_equal(copy.transform(scans[:1]), expected)
    assert not hasattr(clone(measurer), "columns_")


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".seg.nrrd", ".mha", ".tif"])
@pytest.mark.parametrize("is_series", [False, True])
def test_measure_masks_converted_mask_keeps_unknown_spacing(suffix, is_series, tmp_path):
    write_image(Image(np.eye(4, 5, dtype=np.uint8)), tmp_path / "scan.png")
    mask = read_image(tmp_path / "scan.png")
    write_image(TimeSeries([mask] * 2) if is_series else mask, tmp_path / f"mask{suffix}")
    assert_column(measure_masks(tmp_path / f"mask{suffix}"), "voxels", [4] * (1 + is_series))
