"""The convolutional networks of Prasoon (2014), chapters 5 to 7."""

from sksegment.neural import SCCNN, PatchCNN, TriplanarCNN
from sksegment.sampling import VoxelSampler
from sksegment.segmenter import Segmenter


def make_cnn_segmenter() -> Segmenter:
    """A convolutional network on one plane: the slices as they were acquired.

    Returns
    -------
    Segmenter
        A `PatchCNN`.
    """
    return _make_network_segmenter(PatchCNN())


def make_triplanar_segmenter() -> Segmenter:
    """Three convolutional networks, one for each plane through a voxel.

    Returns
    -------
    Segmenter
        A `TriplanarCNN`.
    """
    return _make_network_segmenter(TriplanarCNN())


def make_sccnn_segmenter() -> Segmenter:
    """The triplanar network, with a loss that also uses the neighbours' labels.

    Returns
    -------
    Segmenter
        An `SCCNN`.
    """
    return _make_network_segmenter(SCCNN())


def _make_network_segmenter(network: PatchCNN | TriplanarCNN | SCCNN) -> Segmenter:
    # A block costs the same however many of its voxels are rows, so the table is dense.
    sampler = VoxelSampler(max_rows=12_000_000, background_ratio=10.0)
    return Segmenter(
        network, sampler, postprocess="auto", validation_fraction=0.1, refit=False, random_state=0
    )
