"""The command that opens the labelling window."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import _options as options
from ._case_options import Frames
from ._terminal import format_count, print_line


def open_labelling_window(
    images: options.Images,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="LABELS", help="A new directory, or one to resume."),
    ],
    structures: Annotated[
        list[str] | None,
        Option("--structure", metavar="NAME", help="A structure to label; repeat for more."),
    ] = None,
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="A model to draft the masks with.")
    ] = None,
    masks: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Masks to review. Default: those that `predict` wrote beside LABELS.",
        ),
    ] = None,
    existing: Annotated[
        Path | None,
        Option("--import", metavar="DIR", help="Labels to start from, which are copied."),
    ] = None,
    method: options.Method = "auto",
    settings: options.Settings = None,
    series: options.Series = None,
    frames: Frames = None,
    prompt_weights: Annotated[
        Path | None,
        Option(metavar="DIR", help="A copy of SAM 2.1 tiny, for use without a network."),
    ] = None,
) -> None:
    """Label with boxes, clicks and a brush, review masks, and train, in napari."""
    from ..labelling import LabellingSession
    from ..methods import make_segmenter
    from ..napari import check_desktop, open_viewer

    check_desktop()
    segmenter = make_segmenter(method)
    options.apply_settings(segmenter, settings or [])
    session = LabellingSession(
        images,
        output,
        structures=structures or (),
        model=model,
        method=segmenter,
        existing=existing,
        series=series,
        frames=frames,
        masks=masks,
        prompt_weights=prompt_weights,
    )
    if session.mask_directory is not None:
        print_line(f"Reviewing the masks in {session.mask_directory}")
    open_viewer(session)
    import napari

    napari.run()
    scans = format_count(len(session.cases), "scan")
    print_line(f"{output} has labels for {len(session.labelled)} of {scans}.")
    if session.folder.model_path.exists():
        print_line(f"The model is {session.folder.model_path}")
