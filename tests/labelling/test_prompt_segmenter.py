import sys

import numpy as np
import pytest

from sksegment import read_image, read_labels
from sksegment.labelling import PromptSegmenter, _sam

ROWS, COLUMNS = np.indices((60, 80))
DISC = np.hypot(ROWS - 20, COLUMNS - 50) < 10
BOX = (11, 41, 30, 60)


def test_segment_slice_caches_and_prefetches_embeddings(segmenter):
    array, neighbor = DISC * 1.0, np.roll(DISC, 1, axis=0) * 1.0
    np.testing.assert_array_equal(segmenter.segment_slice(array, BOX, neighbors=[neighbor]), DISC)
    segmenter._prefetch_futures[0].result()
    segmenter.segment_slice(array.copy(), BOX)
    assert segmenter._network.encoded_sizes == [224, 448, 448]
    segmenter.segment_slice(neighbor, BOX)
    assert segmenter._network.encoded_sizes[3:] == [224]


@pytest.mark.parametrize("point", [(30, 22), (30, 25), (30, 40)])
def test_segment_slice_removing_click_changes_only_its_surroundings(empty_segmenter, point):
    mask = np.hypot(ROWS - 30, COLUMNS - 40) < 20
    array = mask + np.random.default_rng(0).normal(0, 0.1, mask.shape)
    result = empty_segmenter.segment_slice(array, points=[point], point_labels=[0], mask=mask)
    assert not result[point] and result.sum() > 0.7 * mask.sum()


def test_segment_slice_removing_click_removes_region_of_other_intensity(segmenter):
    leak = (np.abs(ROWS - 20) < 4) & (COLUMNS > 33) & (COLUMNS < 45) & ~DISC
    result = segmenter.segment_slice(DISC * 1.0, BOX, [(20, 37)], [0], mask=DISC | leak)
    assert not result[leak & (COLUMNS < 39)].any() and result[DISC].all()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"array": np.zeros(5), "box": BOX}, "array must be"),
        ({"box": (5, 5, 5, 9)}, "box must be"),
        ({"box": (0, 0, np.nan, 9)}, "box must be"),
        ({"points": [(60, 0)]}, "points must be"),
        ({"points": [(1, 1)], "point_labels": [2]}, "point_labels must be"),
        ({"points": [(1, 1)], "point_labels": [0]}, "Pass a box"),
        ({"points": [(1, 1)], "mask": DISC.T}, "mask must have"),
    ],
)
def test_segment_slice_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        PromptSegmenter().segment_slice(**{"array": DISC} | arguments)


def test_load_weights_without_transformers_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match="pip install transformers"):
        PromptSegmenter().load_weights()


def test_download_weights_offline_names_option(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *arguments, **options: None)
    monkeypatch.setattr(hub, "hf_hub_download", raise_connection_error)
    with pytest.raises(OSError, match="--prompt-weights"):
        _sam.download_weights()


def test_load_weights_rejects_directory_without_weights(tmp_path):
    pytest.importorskip("transformers")
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        PromptSegmenter(tmp_path).load_weights()
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match="does not hold SAM 2"):
        PromptSegmenter(tmp_path).load_weights()


def test_segment_slice_with_sam_finds_liver(data):
    pytest.importorskip("transformers")
    directory = data / "formats" / "dicom-seg"
    scan = read_image(next(path for path in directory.iterdir() if path.is_dir()))
    y_true = read_labels(next(directory.glob("*liver*.nrrd")), scan).array[..., 1] > 0
    array, pixels = scan.array[..., 1].clip(-160, 240), np.argwhere(y_true)
    box = (*pixels.min(axis=0), *pixels.max(axis=0) + 1)
    segmenter = PromptSegmenter(_sam.download_weights())
    mask = segmenter.segment_slice(array, box)
    assert mask.dtype == bool and 2 * (mask & y_true).sum() / (mask.sum() + y_true.sum()) > 0.8

    points = [np.argwhere(y_true & ~mask)[0], np.argwhere(mask & ~y_true)[-1]]
    corrected = segmenter.segment_slice(array, box, points, [1, 0])
    assert corrected[*np.transpose(points)].tolist() == [True, False]
