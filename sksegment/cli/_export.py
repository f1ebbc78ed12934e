"""The command that exports a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import _options as options
from ._terminal import print_line, show_progress


def export_model(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that `train` wrote.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The ONNX file.")],
    force: options.Force = False,
) -> None:
    """Write a model as ONNX, to run it without Python or torch."""
    from ..export import export_onnx

    with show_progress("Exporting"):
        export_onnx(model, output, force=force)
    print_line(f"Wrote {output}")
