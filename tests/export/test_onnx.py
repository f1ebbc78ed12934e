"""The exported graph and `examples/predict_onnx.py` reproduce `predict`."""

import ast
import json
import runpy
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import sksegment
from sksegment import Image, ImagePreprocessor, UNetSegmenter, load_model, read_image
from sksegment.cli import main
from sksegment.export import export_onnx
from sksegment.unet import _inference

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:.*was saved with scikit-learn")

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "predict_onnx.py"
STORED = ROOT / "tests" / "persistence" / "stored"
#: Two levels train and export in a few seconds.
SMALL_NETWORK = {"widths": (16, 32), "precision": "float32", "random_state": 0}


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Run the example on ``model.onnx`` and an array with its affine; return the mask."""

    def run_script(array, affine):
        paths = [str(tmp_path / name) for name in ("model.onnx", "scan.nii", "mask.nii")]
        nibabel.save(nibabel.Nifti1Image(np.float32(array), affine), paths[1])
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *paths])
        runpy.run_path(str(EXAMPLE))
        return np.asarray(nibabel.load(paths[2], mmap=False).dataobj)

    return run_script


def list_real_cases(directory, count):
    images = sorted((directory / "images").iterdir())[:count]
    return images, [directory / "labels" / image.name for image in images]


def assert_same_masks(actual, expected, labels):
    for label in labels:
        first, second = actual == label, expected.mask(label)
        assert second.any()
        assert 2 * (first & second).sum() / (first.sum() + second.sum()) >= 0.99


def make_ct_phantom(seed, shape=(40, 36, 6)):
    """Return Hounsfield units with air and a constant border, and a mask of two structures."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), (3, 3, 0.5))
    mask = np.digitize(field, np.quantile(field, [0.7, 0.9]))
    values = np.take([0, 150, -120], mask) + rng.normal(0, 20, shape)
    values[:4], mask[:4] = rng.normal(-1000, 5, values[:4].shape), 0
    padding = (3, 0), (2, 5), (0, 0)
    return np.pad(values, padding, constant_values=-2000), np.pad(mask, padding)


def test_example_length_and_imports():
    source = EXAMPLE.read_text()
    modules = {
        getattr(node, "module", None) or node.names[0].name
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert modules - sys.stdlib_module_names == {"nibabel", "numpy", "onnxruntime", "scipy"}
    assert len(source.splitlines()) < 80


def test_export_onnx_real_volumes(data, tmp_path, run_example):
    model = UNetSegmenter(effort=0.05, stem_stride=2, **SMALL_NETWORK)
    model.fit(*list_real_cases(data / "hippocampus/train", 8))
    export_onnx(model, tmp_path / "model.onnx")
    for path, scale in zip(list_real_cases(data / "hippocampus/test", 2)[0], (1, 0.8), strict=True):
        stored = nibabel.load(path).as_reoriented([[2, -1], [0, 1], [1, -1]])
        scan = Image(stored.get_fdata(), affine=stored.affine @ np.diag([scale, 1, 1 / scale, 1]))
        expected = model.segment(scan, check_input=False).mask
        assert_same_masks(run_example(scan.array, scan.affine), expected, [1, 2])


def test_export_onnx_real_photographs(data, tmp_path, run_example):
    model = UNetSegmenter(effort=0.03, label_threshold=128, **SMALL_NETWORK)
    model.fit(*list_real_cases(data / "horses/train", 8))
    export_onnx(model, tmp_path / "model.onnx")
    for path in list_real_cases(data / "horses/test", 3)[0]:
        expected = model.segment(path, check_input=False).mask
        assert_same_masks(run_example(read_image(path).array, np.eye(4)), expected, [1])


def test_export_onnx_oblique_ct_slices_in_tiles(tmp_path, run_example, monkeypatch):
    affine = np.diag([1.0, 1, 5, 1])[:, [2, 0, 1, 3]][[2, 0, 1, 3]]  # Sagittal slices.
    cases = [[x.transpose(2, 0, 1) for x in make_ct_phantom(seed)] for seed in range(4)]
    model = UNetSegmenter(
        effort=0.1,
        crop_shape=(1, 32, 32),
        stem_stride=1,
        n_neighbors=1,
        mirror_axes=(1,),
        postprocess=["largest_component", "fill_holes"],
        preprocessor=ImagePreprocessor(slice_axis="auto"),
        **SMALL_NETWORK,
    ).fit(*([Image(case[i], affine=affine) for case in cases] for i in (0, 1)))
    monkeypatch.setattr(_inference, "_MAX_POSITIONS", 450)  # Doubled with a stem of stride 1.
    export_onnx(model, tmp_path / "model.onnx")

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["normalization"])[0]["method"] == "ct"
    assert json.loads(metadata["spacing"])["working"] == [1, 1, None]
    assert json.loads(metadata["tiling"])["max_voxels"] == 900
    assert (
        str(Path(sksegment.__file__).parent).encode() not in (tmp_path / "model.onnx").read_bytes()
    )

    oblique = np.diag([-1.2, 1.2, 5, 1])
    oblique[:3] = Rotation.from_euler("y", 40, degrees=True).as_matrix() @ oblique[:3]
    scan = Image(make_ct_phantom(9, (52, 44, 5))[0], affine=oblique)
    expected = model.segment(scan, check_input=False).mask
    assert_same_masks(run_example(scan.array, oblique), expected, [1, 2])


@pytest.mark.parametrize("name", ["auto_2d_1", "auto_nested_2"])
def test_export_command_released_model(name, tmp_path, run_example):
    assert main(["export", STORED / f"{name}.model", "-o", tmp_path / "model.onnx"]) == 0
    model = load_model(STORED / f"{name}.model")
    with np.load(STORED / f"{name}.npz") as stored:
        scan = Image(stored["scan"], affine=stored["affine"])
    layers = run_example(scan.array, scan.affine).reshape(*scan.shape, -1)
    for index, layer in enumerate(model.layers_):
        assert_same_masks(layers[..., index], model.segment(scan).mask, layer[1:])


@pytest.mark.parametrize("method", ["zscore", "plain_zscore", "ct", None])
@pytest.mark.parametrize("kind", ["ct", "shifted_ct", "masked", "binary", "constant"])
def test_prepare_image_matches_preprocessor(method, kind, preprocessing_session):
    from sksegment.export._preprocessing_graph import METHODS

    values, mask = make_ct_phantom(0)
    values = {
        "ct": values,
        "shifted_ct": (values + 1000).clip(0),
        "masked": values * (mask > 0),
        "binary": 1.0 * (mask > 0),
        "constant": 0 * values,
    }[kind]
    preprocessor = ImagePreprocessor((2.5, 0.75, 1), method, crop_border=False)
    image = Image(values, spacing=1)
    preprocessor.fit([image], [image.with_array(mask)])
    inputs = {
        "image": np.float32(values[None]),
        "steps": np.float32([2.5, 0.75, 1]),
        "methods": np.array([METHODS.index(method)]),
        "windows": np.float32([preprocessor.windows_.get(0, (0, 0, 1))]),
        "ndim": np.array(3, np.float32),
    }
    actual = preprocessing_session.run(None, inputs)[0][..., 0]
    np.testing.assert_allclose(actual, preprocessor.prepare(image).array, rtol=1e-4, atol=1e-3)


@pytest.fixture(scope="module")
def preprocessing_session():
    from sksegment.export._model import compile_function
    from sksegment.export._preprocessing_graph import prepare_image

    model = compile_function(prepare_image)
    for value in *model.graph.input, *model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(("name", "cause"), [("auto_1", "screener=None"), ("context_2", "U-Net")])
def test_export_onnx_unsupported_model(name, cause, tmp_path):
    with pytest.raises(ValueError, match=f"cannot be exported.*{cause}"):
        export_onnx(STORED / f"{name}.model", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_export_onnx_plugin_postprocessor(tmp_path):
    class CustomFill(sksegment.FillHoles):
        pass

    model = load_model(STORED / "auto_2.model")
    model.postprocessors_ = [CustomFill()]
    with pytest.raises(ValueError, match="post-processor CustomFill"):
        export_onnx(model, tmp_path / "model.onnx")


def test_export_onnx_existing_output(tmp_path):
    path = tmp_path / "a.model"
    path.write_bytes((STORED / "auto_2.model").read_bytes())
    with pytest.raises(FileExistsError):
        export_onnx(path, path)
    with pytest.raises(FileExistsError):
        export_onnx(STORED / "auto_2.model", path, force=False)
