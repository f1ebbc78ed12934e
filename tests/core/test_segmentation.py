import itertools
import pickle
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sksegment.core import Image, Segmentation, StructureInfo, arrange_layers, count_values

GRID = Image(np.zeros((7, 6, 5)), spacing=(1, 2, 3))


def make_random_masks(seed, count, order="C"):
    rng = np.random.default_rng(seed)
    values = rng.choice(np.arange(1, 900), count, replace=False).tolist()
    return {v: np.asarray(rng.random(GRID.shape) < rng.random() ** 3, order=order) for v in values}


def assert_masks_equal(labels, masks):
    assert labels.values == sorted(masks)
    for value, mask in masks.items():
        np.testing.assert_array_equal(labels.mask(value), mask)


@given(st.integers(0, 1000), st.integers(1, 12), st.sampled_from("CF"))
def test_segmentation_masks_and_layers_round_trip(seed, count, order):
    masks = make_random_masks(seed, count, order)
    labels = Segmentation.from_masks(GRID, masks)
    assert_masks_equal(labels, masks)
    assert labels.sizes() == {value: mask.sum() for value, mask in masks.items()}
    intersections = {
        (a, b): (masks[a] & masks[b]).sum() for a, b in itertools.permutations(masks, 2)
    }
    assert labels.overlaps() == {pair: size for pair, size in intersections.items() if size}
    assert labels.overlapping == any(intersections.values())
    boxes = {v: ndimage.find_objects(m.astype(int))[0] for v, m in masks.items() if m.any()}
    assert labels.boxes() == boxes
    layers = labels.to_layers(arrange_layers([labels]))
    assert not any(layer.overlapping for layer in layers)
    assert_masks_equal(Segmentation.from_layers(GRID, layers, labels.structures), masks)
    assert_masks_equal(pickle.loads(pickle.dumps(labels)), masks)


def test_segmentation_of_does_not_copy():
    array = np.arange(210).reshape(GRID.shape) % 3
    labels = Segmentation.of(GRID.with_array(array, {1: "liver", 5: "spleen"}))
    assert labels.array is array
    assert labels.spacing == (1, 2, 3)
    assert labels.sizes() == {1: 70, 2: 70, 5: 0}
    assert labels.structures[1] == StructureInfo("liver")
    assert arrange_layers([labels]) == [[1, 2, 5]]
    assert count_values(array) == {0: 70, 1: 70, 2: 70}


def test_from_masks_nested_structures_use_two_bytes_per_voxel():
    depth = np.broadcast_to(np.arange(64)[:, None, None], (64, 32, 32))
    labels = Segmentation.from_masks(Image(depth), ((v, depth >= v) for v in range(1, 41)))
    assert len(pickle.dumps(labels)) < 2.2 * depth.size
    np.testing.assert_array_equal(labels.array, np.minimum(depth, 40))
    with pytest.raises(ValueError, match="read-only"):
        labels.array[0] = 1


def test_renumber_merges_and_drops_structures():
    masks = dict(zip((1, 2, 3), make_random_masks(3, 3).values(), strict=True))
    info = StructureInfo("a", (1, 2, 3), "PTV", {"type": ("1", "SCT", "A")})
    labels = Segmentation.from_masks(GRID, masks, {1: asdict(info), 4: "d"}, unannotated=[4])
    merged = labels.renumber({1: 7, 2: 7, 3: 0, 4: 9})
    assert_masks_equal(merged, {7: masks[1] | masks[2], 9: np.zeros(GRID.shape, bool)})
    assert (merged.structures[7], merged.unannotated, merged.overlapping) == (info, {9}, False)


def test_regrid_preserves_overlaps():
    masks = make_random_masks(5, 6)
    labels = Segmentation.from_masks(GRID, masks).regrid(Image(GRID.array.T), np.transpose)
    assert_masks_equal(labels, {value: mask.T for value, mask in masks.items()})


def test_to_layers_keeps_ignore_label_in_every_layer():
    masks = {1: [[1, 1, 0, 0]], 2: [[0, 1, 0, 0]], 9: [[0, 0, 1, 0]]}
    labels = Segmentation.from_masks(Image(masks[1]), masks, ignore_label=9)
    layers = [layer.array.tolist() for layer in labels.to_layers(arrange_layers([labels]))]
    assert layers == [[[1, 1, 9, 0]], [[0, 2, 9, 0]]]
    with pytest.raises(ValueError, match="1 and 2 overlap"):
        labels.to_layers([[1, 2]])
