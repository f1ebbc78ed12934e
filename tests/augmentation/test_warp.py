import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sksegment.augmentation import warp


@given(st.booleans(), st.booleans(), st.integers(0, 1000))
def test_warp_matches_scipy(mirror_edges, is_deformed, seed):
    rng, shape = np.random.default_rng(seed), (6, 8, 5)
    values = rng.random((9, 7, 8, 2), np.float32)
    labels = rng.integers(-1, 3, (9, 7, 8, 1), np.int8)
    origins, steps = rng.uniform(0, 8, (2, 3)), rng.normal(size=(2, 3, 3))
    bend = rng.normal(size=(*shape, 3)).astype(np.float32) * is_deformed
    options = {"displacement": bend if is_deformed else None, "mirror_edges": mirror_edges}
    positions = (
        np.einsum("aijk,nab->nijkb", np.indices(shape), steps) + origins[:, None, None, None]
    )
    positions = np.moveaxis(positions + bend, -1, 0)

    def interpolate_with_scipy(volume):
        mode = "reflect" if mirror_edges else "grid-constant"
        channels = np.moveaxis(volume, -1, 0).astype(float)
        return np.stack(
            [ndimage.map_coordinates(c, positions, float, 1, mode) for c in channels], -1
        )

    actual = warp(values, origins, steps, shape, **options)
    np.testing.assert_allclose(actual, interpolate_with_scipy(values), atol=1e-5)
    one_hot = warp(labels, origins, steps, shape, n_classes=3, **options)
    np.testing.assert_allclose(one_hot, interpolate_with_scipy(labels == [0, 1, 2]), atol=1e-5)
