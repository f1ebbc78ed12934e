"""Check that a model can be exported, and write its ONNX file."""

import os

from sklearn.base import BaseEstimator

from sksegment import io
from sksegment.core import require
from sksegment.persistence._segmenters import fitted_segmenter
from sksegment.segmenter import BaseSegmenter
from sksegment.unet import UNetSegmenter

from ._metadata import OPERATIONS


def export_onnx(
    model: BaseEstimator | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    force: bool = True,
) -> None:
    """Write a U-Net model as one ONNX file, which runs without torch or sksegment.

    The graph takes a scan of any size with its spacing, and returns the probabilities. It contains
    the normalisation, the resampling, the tiling and the test-time augmentation. The metadata
    states those, the orientation, the classes and the post-processing.

    Parameters
    ----------
    model : UNetSegmenter or path-like
        A fitted segmenter, a search over one, or a model file.
    path : path-like
        The file to write, atomically.
    force : bool, default=True
        Whether to replace a file that is already at `path`. The model file is never replaced.

    Raises
    ------
    ValueError
        If `model` is not a fitted U-Net, or has a screener or a post-processor that the file
        cannot describe.
    ImportError
        If onnxscript is not installed.
    FileExistsError
        If `path` is the model file, or exists and ``force=False``.
    """
    with io.guard_outputs([path], [model] if io.is_path(model) else [], force=force):
        segmenter = _check_exportable(fitted_segmenter(model))
        require("onnxscript", "Export to ONNX", "onnxscript")
        from ._model import build_model

        content = build_model(segmenter).SerializeToString()
        with io.atomic_write(path) as temporary_path:
            temporary_path.write_bytes(content)


def _check_exportable(segmenter: BaseSegmenter) -> UNetSegmenter:
    if not isinstance(segmenter, UNetSegmenter):
        raise ValueError(
            f"The model cannot be exported: it is a {type(segmenter).__name__}, and only the U-Net "
            "of the method 'auto' has an ONNX graph. Train with that method, or share the model "
            "file."
        )
    if segmenter.screener_ is not None:
        raise ValueError(
            "The model cannot be exported: its network takes the probabilities of a screener, "
            "whose features and classifiers have no ONNX graph. Train with --set screener=None "
            "(screener=None in Python), or share the model file."
        )
    for step in segmenter.postprocessors_:
        if type(step) not in OPERATIONS:
            raise ValueError(
                f"The model cannot be exported: the metadata cannot describe its post-processor "
                f"{type(step).__name__}, only {', '.join(kind.__name__ for kind in OPERATIONS)}. "
                "Train with postprocess='auto', or share the model file."
            )
    return segmenter
