import inspect

import numpy as np
import pytest

from sksegment import AtlasSegmenter, AutoContextSegmenter, Segmenter, UNetSegmenter, sample_voxels
from sksegment._cases import CaseSources, LabelOptions, MemmapStore
from sksegment.io import find_layout, read_image, write_image

NAMES = ["a", "b", "c"]


@pytest.fixture
def paths(tmp_path):
    """Three cases, whose image is constant at the case's number and whose label value is that."""
    for value, name in enumerate(NAMES, start=1):
        write_image(np.full((4, 5), value, np.uint8), tmp_path / f"images/{name}.npy")
        write_image(np.eye(4, 5, dtype=np.uint8) * value, tmp_path / f"labels/{name}.npy")
    return tmp_path / "images", tmp_path / "labels"


def list_files(directory):
    return sorted(directory.iterdir())


def load_cases(sources):
    with MemmapStore() as store:
        return sources.load_cases(LabelOptions(), store)


def make_named_masks(images, labels):
    masks = [read_image(path) for path in list_files(labels)]
    for mask, path in zip(masks, list_files(images), strict=True):
        mask.name = str(path)
    return images, masks[::-1]


@pytest.mark.parametrize(
    "make_inputs",
    [
        lambda images, labels: (images, labels),
        lambda images, labels: (find_layout(images, labels),),
        lambda images, labels: (list_files(images), list_files(labels)),
        lambda images, labels: ({p.stem: p for p in list_files(images)}, list_files(labels)),
        lambda images, labels: ({p.stem: p for p in list_files(images)[::-1]}, labels),
        lambda images, labels: (CaseSources.from_inputs(images, labels),),
        make_named_masks,
    ],
    ids=["directories", "layout", "lists", "dict", "dict_and_directory", "sources", "named_masks"],
)
def test_from_inputs_pairs_every_input_form(paths, make_inputs):
    cases = load_cases(CaseSources.from_inputs(*make_inputs(*paths)))
    rows = zip(cases.names, cases.images, cases.labels, strict=True)
    values = {name: (image.array.max(), mask.array.max()) for name, image, mask in rows}
    assert values == {"a": (1, 1), "b": (2, 2), "c": (3, 3)}


@pytest.mark.parametrize(
    ("make_inputs", "message"),
    [
        (lambda images, labels: (images, list_files(labels)), "no reliable order"),
        (lambda images, labels: (list_files(images), labels), "no reliable order"),
        (
            lambda images, labels: (dict(zip("abx", list_files(images), strict=True)), labels),
            "c, x",
        ),
        (lambda images, labels: (images, labels, "abc"), "got a str"),
        (lambda images, labels: (images, labels, {"a": 1, "b": 1, "c": 2}), "got a dict"),
        (lambda images, labels: (images, labels, [1, 2]), "3 cases.*got 2"),
    ],
)
def test_from_inputs_rejects_ambiguous_pairing(paths, make_inputs, message):
    with pytest.raises(ValueError, match=message):
        CaseSources.from_inputs(*make_inputs(*paths))


def test_load_cases_applies_geometry_to_labelled_and_unlabelled_images(paths):
    images, labels = map(list_files, paths)
    sources = CaseSources.from_inputs(
        images, [labels[0], None, labels[2]], ["p", "q", "r"], spacing=(2, 3), orientation="LP"
    )
    cases = load_cases(sources)
    assert (cases.names, cases.groups) == (["a", "c"], ["p", "r"])
    assert [image.array.max() for image in cases.unlabelled_images] == [2]
    for image in [*cases.images, *cases.labels, *cases.unlabelled_images]:
        np.testing.assert_array_equal(np.diag(image.affine)[:2], [-2, -3])
    assert not any(image.array.flags.owndata for image in cases.images)
    assert set(sources.select_labelled().input_paths) == {*images, labels[0], labels[2]}


@pytest.mark.parametrize(
    "function", [Segmenter, AutoContextSegmenter, UNetSegmenter, AtlasSegmenter, sample_voxels]
)
def test_label_options_are_parameters_of_every_segmenter(function):
    parameters, defaults = inspect.signature(function).parameters, LabelOptions().get_params()
    assert {name: parameters[name].default for name in defaults} == defaults
