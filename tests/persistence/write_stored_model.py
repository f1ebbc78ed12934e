"""Write the stored models of the current format, each with a scan and its predictions.

Run this once for each new format version. The files of a released version never change: they
represent users' models, which every later release must load and reproduce.
"""

from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

from sksegment import (
    AutoContextSegmenter,
    Image,
    IncrementalExtrinsicClassifier,
    PerceptronClassifier,
    Segmenter,
    VotingSegmenter,
    VoxelFeatureExtractor,
    VoxelSampler,
    WatershedSampler,
    make_segmenter,
    save_model,
)
from sksegment.core import Segmentation
from sksegment.persistence import FORMAT_VERSION

SPACING = (1.0, 1.0, 1.5)


def make_case(rng, ndim):
    """Make a noisy scan with a bright ball and a dark one."""
    spacing = SPACING[:ndim]
    grid = np.moveaxis(np.indices((16, 16, 12)[:ndim]), 0, -1) * spacing
    mask = np.zeros(grid.shape[:-1], dtype=np.uint8)
    for value, center in ((3, 5), (7, 11)):
        mask[np.linalg.norm(grid - center - rng.uniform(-1, 1, ndim), axis=-1) < 4] = value
    scan = rng.normal(100, 12, mask.shape) + 50 * (mask == 3) - 50 * (mask == 7)
    names = {3: "bright", 7: "dark"}
    return Image(scan.astype(np.int16), spacing), Image(mask, spacing, label_names=names)


def make_nested_labels(mask):
    """Return labels in which the first structure contains the second."""
    return Segmentation.from_masks(mask, {3: mask.array > 0, 7: mask.array == 7}, mask.label_names)


def write_stored_model(model, name, ndim=3, nested=False):
    stem = Path(__file__).parent / "stored" / f"{name}_{FORMAT_VERSION}"
    if stem.with_suffix(".model").exists():
        return
    rng = np.random.default_rng(0)
    images, labels = zip(*(make_case(rng, ndim) for _ in range(6)), strict=True)
    model.set_params(random_state=0).fit(
        images[1:], [make_nested_labels(m) if nested else m for m in labels[1:]]
    )
    mask, probabilities = model.predict_image(images[0], probabilities=True)
    save_model(model, stem.with_suffix(".model"))
    np.savez_compressed(
        stem.with_suffix(".npz"),
        scan=images[0].array,
        affine=images[0].affine,
        truth=labels[0].array,
        mask=mask.array,
        probabilities=probabilities.array.astype(np.float16),
    )


def make_voxel_pipeline(classifier):
    return make_pipeline(VoxelFeatureExtractor(scales=(1.5,)), classifier)


def main():
    perceptron = make_voxel_pipeline(PerceptronClassifier((16,)))
    write_stored_model(
        Segmenter(perceptron, postprocess=["largest_component", "fill_holes"]), "format"
    )
    unet = {"widths": (8, 8), "effort": 2, "precision": "float32"}  # bfloat16 differs by CPU.
    write_stored_model(make_segmenter(crop_shape=(12, 12, 6), screen_from=3, **unet), "auto")
    write_stored_model(make_segmenter(**unet), "auto_2d", ndim=2)
    write_stored_model(make_segmenter(**unet), "auto_nested", ndim=2, nested=True)
    members = [("unet", make_segmenter(stem_stride=1, **unet)), ("mlp", Segmenter(perceptron))]
    write_stored_model(VotingSegmenter(members), "voting", ndim=2)
    write_stored_model(Segmenter(perceptron), "perceptron_nested", ndim=2, nested=True)
    forest = make_voxel_pipeline(RandomForestClassifier(5, max_depth=5))
    write_stored_model(
        AutoContextSegmenter(Segmenter(forest, postprocess=["mrf"])), "context", ndim=2
    )
    write_stored_model(
        make_segmenter("cascade", sampler=VoxelSampler(max_rows=600)), "cascade", ndim=2
    )
    write_stored_model(make_segmenter("atlas"), "atlas", ndim=2)
    superpixels = IncrementalExtrinsicClassifier(
        RandomForestClassifier(5), RandomForestClassifier(5)
    )
    write_stored_model(Segmenter(superpixels, WatershedSampler()), "incremental", ndim=2)
    network = {"estimator__width": 4, "estimator__max_epochs": 8, "estimator__steps_per_epoch": 10}
    write_stored_model(make_segmenter("sccnn", **network), "sccnn")
    write_stored_model(
        make_segmenter("cnn", estimator__whitening="filter", estimator__patch_size=16, **network),
        "cnn",
        ndim=2,
    )


if __name__ == "__main__":
    main()
