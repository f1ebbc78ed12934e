import numpy as np
import pytest

from sksegment import Voxels


@pytest.fixture(scope="session")
def make_voxel_table():
    def make_table(images, labels):
        X = Voxels(images, [np.arange(label.array.size) for label in labels])
        return X, np.concatenate([label.array.ravel() for label in labels])

    return make_table


@pytest.fixture(scope="module")
def discs(blobs, make_voxel_table):
    return make_voxel_table(*blobs(4, (24, 26), values=(2, 9)))


@pytest.fixture(scope="module")
def balls(blobs, make_voxel_table):
    return make_voxel_table(*blobs(3, (12, 14, 10), values=(2, 9)))
