"""The incremental classifier against the atlas on head-and-neck CT.

Usage: python benchmarks/bench_incremental.py [incremental] [atlas] [watershed]
"""

import sys
from functools import partial

import numpy as np
from common import list_cases, measure_cpu_time, write_header, write_row
from scipy import ndimage

from sksegment import make_segmenter, read_image
from sksegment.datasets import make_knee_phantoms, make_nested_discs
from sksegment.io import load_cases
from sksegment.metrics import mean_dice
from sksegment.superpixels import watershed_superpixels

ORGANS = {1: "Brainstem", 2: "Spinal cord", 3: "Left parotid", 4: "Right parotid", 5: "Mandible"}


def measure_method(name):
    """Train a method, and print its Dice and times on the test split."""
    training = load_cases(*list_cases("headneck", "train"))
    images, labels = load_cases(*list_cases("headneck", "test"))
    segmenter = make_segmenter(name)
    _, fit_seconds = measure_cpu_time(partial(segmenter.fit, *training))
    masks, predict_seconds = measure_cpu_time(partial(segmenter.predict, images))
    scores = [mean_dice(labels, masks, labels=[organ]) for organ in ORGANS]
    write_header("Method", *ORGANS.values(), "Mean Dice", "Training, CPU s", "A scan, CPU s")
    write_row(name, *scores, mean_dice(labels, masks), fit_seconds, predict_seconds / len(masks))


def measure_watershed():
    """Time `watershed_superpixels` against higra's watershed hierarchy by area."""
    import higra

    def segment_with_higra(graph, values, count):
        weights = higra.weight_graph(graph, values, higra.WeightFunction.L1)
        tree, areas = higra.watershed_hierarchy_by_area(graph, weights)
        level = np.partition(areas, -count)[-count]
        return higra.labelisation_horizontal_cut_from_threshold(tree, areas, level - 0.5)

    ct = read_image(list_cases("headneck", "test")[0][0])
    cases = {
        "Discs": (make_nested_discs(1, random_state=0)[0][0], 200),
        "Head-and-neck CT": (ct, 8000),
        "Knee phantom": (make_knee_phantoms(1, (128, 128, 55), random_state=0)[0][0], 20_000),
    }
    write_header("Image", "Shape", "Regions", "Ours, CPU s", "higra, CPU s", "Ratio")
    for name, (image, count) in cases.items():
        values = ndimage.gaussian_filter(np.ascontiguousarray(image.array, np.float32), 0.6)
        regions, seconds = measure_cpu_time(
            partial(watershed_superpixels, image.with_array(values), count), 2
        )
        faces = higra.mask_2_neighbours(ndimage.generate_binary_structure(image.ndim, 1))
        graph = higra.get_nd_regular_graph(image.shape, faces)  # Not timed: scans can share it.
        _, peer_seconds = measure_cpu_time(partial(segment_with_higra, graph, values, count), 2)
        write_row(
            name, image.shape, int(regions.max()) + 1, seconds, peer_seconds, peer_seconds / seconds
        )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["incremental", "atlas", "watershed"]:
        if section == "watershed":
            measure_watershed()
        else:
            measure_method(section)
