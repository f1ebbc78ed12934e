"""The command that runs the whole workflow on generated knees."""

import itertools
import warnings
from pathlib import Path
from typing import Annotated

from typer import Option

from . import _options as options
from ._scores import show_scores
from ._terminal import print_line, show_progress

_N_TRAINING, _N_TEST = 10, 3
_SHAPE = (96, 96, 40)
_EFFORT = 0.12


def _find_unused_directory() -> Path:
    names = itertools.chain(["sksegment-demo"], (f"sksegment-demo-{n}" for n in itertools.count(2)))
    return next(directory for directory in map(Path, names) if not directory.exists())


def run_demo(
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Default: a new directory, sksegment-demo."),
    ] = None,
    force: options.Force = False,
) -> None:
    """Train on generated knees, then score the masks and write a report."""
    from .. import io

    directory = output or _find_unused_directory()
    splits = ["train"] * _N_TRAINING + ["test"] * _N_TEST
    cases = [(split, f"knee_{number:02}.nii.gz") for number, split in enumerate(splits, start=1)]
    inputs = [
        directory / split / kind / name for kind in ("images", "labels") for split, name in cases
    ]
    masks = [directory / "masks" / name for _, name in cases[_N_TRAINING:]]
    model_file, overlay_file, page = (
        directory / n for n in ("knee.model", "overlay.png", "report.html")
    )
    io.check_outputs([*inputs, *masks, model_file, overlay_file, page], force=force)
    print_line(f"Training on {_N_TRAINING} generated knees. A first run also compiles the filters.")

    with show_progress("Demo"):
        import matplotlib

        from ..datasets import make_knee_phantoms
        from ..methods import make_segmenter
        from ..persistence import save_model
        from ..plotting import OverlayDisplay
        from ..quality import QualityWarning
        from ..report import write_report

        images, labels = make_knee_phantoms(len(cases), _SHAPE, random_state=0)
        # Thin cartilage would get a stem of stride 1, which needs more steps than a demo has.
        model = make_segmenter(effort=_EFFORT, stem_stride=2)
        model.fit(images[:_N_TRAINING], labels[:_N_TRAINING])
        # The true scores follow, so the flags would add nothing.
        with warnings.catch_warnings(action="ignore", category=QualityWarning):
            predicted = model.predict(images[_N_TRAINING:])
        save_model(model, model_file)
        for image, path in zip([*images, *labels, *predicted], [*inputs, *masks], strict=True):
            io.write_image(image, path)
        scans, reference_masks = inputs[_N_TRAINING : len(cases)], inputs[-_N_TEST:]
        scores = write_report(
            page, scans, masks, reference_masks, title="sksegment demo: generated knees"
        )
        matplotlib.use("agg")
        display = OverlayDisplay.from_predictions(images[-1], predicted[-1], labels[-1])
        with io.atomic_write(overlay_file) as temporary_path:
            display.figure_.savefig(temporary_path, dpi=130)

    print_line(f"Scores on {_N_TEST} other knees:")
    show_scores(scores)
    print_line(
        f"Wrote the scans, the model and the masks to {directory}. Open {page} in a browser."
    )
