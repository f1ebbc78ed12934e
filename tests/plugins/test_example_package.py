"""The package under examples/plugin, built and installed as a user would."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from sklearn.dummy import DummyClassifier

import sksegment
from sksegment import Image, Segmenter, VoxelFeatureExtractor, Voxels, plugins
from sksegment.cli import main

SOURCE = Path(__file__).parents[2] / "examples" / "plugin"
PLUGIN_TESTS = {
    name: value
    for path in sorted(SOURCE.glob("tests/test_*.py"))
    for name, value in runpy.run_path(str(path)).items()
    if name.startswith("test_")
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(SOURCE, directory / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        "--target",
        directory / "site",
        source,
    ]
    subprocess.run(command, check=True)
    return directory / "site"


@pytest.fixture
def plugin(site, installed):
    with installed(site):
        yield


def test_methods_command_lists_plugin_in_new_process(site):
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-m", "sksegment.cli", "methods"],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"region_forest +Label superpixels.*\[from sksegment-example\]", result.stdout)


def test_main_trains_and_predicts_until_plugin_is_uninstalled(
    site, installed, blobs, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    images, labels = blobs(n=5, values=(1, 2))
    for index, (image, mask) in enumerate(zip(images[:4], labels, strict=False)):
        sksegment.write_image(image, f"images/{index}.nii")
        sksegment.write_image(mask, f"labels/{index}.nii")
    sksegment.write_image(images[4], "new.nii")
    predict = ["predict", "m", "new.nii", "-o", "masks", "--force"]
    with installed(site):
        assert main(["train", "images", "labels", "-o", "m", "--method", "region_forest"]) == 0
        assert main(predict) == 0
        (mask,) = sksegment.load_model("m").predict(images[4:])
    np.testing.assert_array_equal(sksegment.read_labels("masks/new.nii").array, mask.array)
    assert sksegment.metrics.dice(labels[4], mask) > 0.7
    capsys.readouterr()
    assert main(predict) == 1
    assert capsys.readouterr().err.count("pip install sksegment-example") == 1


@pytest.mark.parametrize("name", PLUGIN_TESTS)
def test_example_plugin_passes_its_tests(plugin, name):
    PLUGIN_TESTS[name]()


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("local_extremes", VoxelFeatureExtractor(features=("local_extremes",))),
        ("hops", sksegment.IncrementalExtrinsicClassifier(extrinsic_features=["hops"])),
        ("remove_islands", Segmenter(DummyClassifier(), postprocess=["remove_islands"])),
    ],
)
def test_load_model_reports_missing_plugin_used_by_name(name, model, site, installed, tmp_path):
    with installed(site):
        sksegment.save_model(model, tmp_path / "m")
    with pytest.raises(ImportError, match=f"'{name}'.*pip install sksegment-example"):
        sksegment.load_model(tmp_path / "m")


def test_local_extremes_matches_erosion_and_dilation(plugin):
    image = Image(np.random.default_rng(0).random((9, 11), dtype=np.float32), (1, 2))
    extractor = VoxelFeatureExtractor(scales=[2], features=["local_extremes"])
    expected = [
        f(image.array, (5, 3)).ravel() for f in (ndimage.grey_erosion, ndimage.grey_dilation)
    ]
    np.testing.assert_array_equal(extractor.fit_transform(Voxels.from_image(image)).T, expected)


def test_hops_on_lattice_equals_city_block_distance(plugin):
    table = sksegment.Superpixels([Image(np.zeros((4, 5)))], [np.arange(20).reshape(4, 5)])
    steps = plugins.load("extrinsic_features", "hops")(table, np.arange(20) == 0)
    np.testing.assert_array_equal(steps, np.indices((4, 5)).sum(axis=0).ravel())


def test_remove_islands_keeps_paired_organs(plugin):
    step = plugins.load("postprocessors", "remove_islands")(min_fraction=0.5)
    postprocessed = step.clean(Image([[1, 1, 1, 1, 0, 1, 1, 0, 1, 2]]))
    assert postprocessed.array.tolist() == [[1, 1, 1, 1, 0, 1, 1, 0, 0, 2]]
