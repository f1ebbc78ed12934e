"""NRRD masks are named so that 3D Slicer opens them as segmentations."""

import json

import nrrd
import numpy as np
import pytest

from sksegment import TimeSeries, read_labels, write_image


@pytest.mark.parametrize("shape", [(30, 32), (20, 22, 18)])
def test_predict_names_nrrd_masks_for_slicer(shape, run_cli, blobs, tmp_path):
    images, masks = blobs(3, shape, values=(200, 500))
    for name, image, mask in zip("abc", images, masks, strict=True):
        write_image(image, f"images/{name}.nrrd")
        write_image(mask, f"labels/{name}.nrrd")
    assert run_cli("train images labels -o m --method quick").status == 0
    assert run_cli("predict m images -o out --probabilities").status == 0
    names = {path.name for path in tmp_path.glob("out/a*")}
    assert names == {"a.seg.nrrd", "a_probabilities.nrrd"}
    header = nrrd.read_header("out/a.seg.nrrd")
    assert [header[f"Segment{index}_LabelValue"] for index in (0, 1)] == ["200", "500"]
    scores = json.loads(run_cli("evaluate out labels --json").out)["classes"]
    assert len(scores) == 2 and min(row["dice"] for row in scores) > 0.8

    write_image(TimeSeries(images, [0, 1, 2]), "series/d.nrrd")
    assert run_cli("predict m series -o frames").status == 0
    (path,) = tmp_path.glob("frames/d.*")
    for frame, name in zip(read_labels(path), "abc", strict=True):
        np.testing.assert_array_equal(frame.array, read_labels(f"out/{name}.seg.nrrd").array)
