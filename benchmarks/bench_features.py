"""Time the feature engine against scikit-image and scipy.

Usage: OMP_NUM_THREADS=1 python benchmarks/bench_features.py [basic] [thesis] [sizes]
"""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from common import measure_cpu_time, write_header, write_row
from scipy import ndimage
from skimage.feature import multiscale_basic_features

from sksegment import VoxelFeatureExtractor, Voxels
from sksegment.core import n_threads

SCALES = (1, 2, 4)
BASIC = ("smoothed", "gradient_magnitude", "hessian_eigenvalues")


def make_noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def extract_with_sksegment(array, features=None):
    return VoxelFeatureExtractor(SCALES, features).fit_transform(Voxels.from_image(array))


def compute_scipy_scale(array, scale):
    def compute_derivative(axes, sigma=scale):
        return ndimage.gaussian_filter(array, sigma, [axes.count(axis) for axis in range(3)])

    jet = {
        axes: compute_derivative(axes)
        for degree in range(4)
        for axes in itertools.combinations_with_replacement(range(3), degree)
    }
    inner = [compute_derivative((axis,), scale / 2) for axis in range(3)]
    hessian, structure = np.zeros((2, *array.shape, 3, 3), dtype=np.float32)
    for a, b in itertools.combinations_with_replacement(range(3), 2):
        hessian[..., b, a] = jet[a, b]
        structure[..., b, a] = ndimage.gaussian_filter(inner[a] * inner[b], scale)
    unit = np.array([jet[axis,] for axis in range(3)])
    unit /= np.linalg.norm(unit, axis=0)
    third = sum(
        jet[tuple(sorted((a, b, c)))] * unit[a] * unit[b] * unit[c]
        for a, b, c in np.ndindex(3, 3, 3)
    )
    return [*jet.values(), *np.linalg.eigh(hessian), *np.linalg.eigh(structure), third]


def extract_with_scipy(array):
    with ThreadPoolExecutor(n_threads()) as pool:
        blocks = itertools.chain(*pool.map(lambda scale: compute_scipy_scale(array, scale), SCALES))
    blocks = [array, *np.indices(array.shape, dtype=np.float32), *blocks]
    return np.hstack([block.reshape(array.size, -1) for block in blocks])


def compare_with_peer(label, shape, features, peer, peer_repeats, repeats=4):
    array = make_noise(shape)
    values, seconds = measure_cpu_time(lambda: extract_with_sksegment(array, features), repeats)
    expected, peer_seconds = measure_cpu_time(lambda: peer(array), peer_repeats)
    assert values.size == expected.size
    write_row(label, shape, values.shape[1], seconds, peer_seconds, peer_seconds / seconds)


def extract_with_scikit_image(array):
    return multiscale_basic_features(
        array, sigma_min=1, sigma_max=4, num_sigma=3, workers=n_threads()
    )


if __name__ == "__main__":
    sections = sys.argv[1:] or ["basic", "thesis", "sizes"]
    write_header("Peer", "Shape", "Columns", "Ours, CPU s", "Peer, CPU s", "Ratio")
    if "basic" in sections:
        compare_with_peer("scikit-image", (128, 128, 128), BASIC, extract_with_scikit_image, 2)
    if "thesis" in sections:
        compare_with_peer("scipy and eigh", (128, 128, 128), None, extract_with_scipy, 1)
    if "sizes" in sections:
        for shape in [(35, 50, 35), (256, 256), (512, 512), (999, 960), (2000, 1500)]:
            repeats = 30 if np.prod(shape) < 10**5 else 5
            compare_with_peer(
                "scikit-image", shape, BASIC, extract_with_scikit_image, repeats, repeats
            )
