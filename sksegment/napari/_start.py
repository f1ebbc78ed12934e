"""Open the viewer from Python, the command line or napari's Plugins menu."""

import ctypes
import os
import sys
from pathlib import Path
from typing import Any

from sksegment import labelling
from sksegment.core import require

TITLE = "sksegment"


def check_desktop() -> None:
    """Check that a window can be opened, since Qt would otherwise abort the process.

    Raises
    ------
    ImportError
        If napari is not installed.
    OSError
        If no display is available.
    """
    require("napari", "The labelling window", "napari PyQt6")
    variables = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(map(os.environ.get, variables)):
        raise OSError("No display is available; use a desktop session, or connect with `ssh -X`.")


def open_viewer(session: labelling.LabellingSession, viewer: Any = None) -> Any:
    """Show a labelling session in napari. In a script, call ``napari.run()`` afterwards.

    Parameters
    ----------
    session : LabellingSession
        The scans and their labels.
    viewer : napari.Viewer, optional
        The window. The default is a new one.

    Returns
    -------
    napari.Viewer
        The window, with the controls docked as "sksegment".

    Raises
    ------
    ImportError
        If napari is not installed.
    OSError
        If no display is available.
    ValueError
        If `viewer` already shows a labelling session.
    """
    check_desktop()
    import napari

    from ._widget import LabellingWidget

    viewer = napari.Viewer(title=TITLE) if viewer is None else viewer
    if TITLE in viewer.window.dock_widgets:
        raise ValueError("This window already shows a labelling session; open another window.")
    _block_conflicting_triton()
    viewer.window.add_dock_widget(LabellingWidget(viewer, session), name=TITLE)
    return viewer


def _block_conflicting_triton() -> None:
    """Keep PyTorch from importing Triton, whose LLVM crashes if Mesa has loaded another one."""
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]


def make_start_form() -> Any:
    """Create the form that asks for the image and label directories."""
    import napari

    from sksegment.labelling import LabellingSession

    directory_options: dict[str, Any] = {"mode": "d", "nullable": True}

    def start_session(images: Path | None = None, labels: Path | None = None) -> None:
        if images is None or labels is None:
            raise ValueError("Select an image directory and a label directory.")
        open_viewer(LabellingSession(images, labels), napari.current_viewer())

    magicgui = require("magicgui", "The labelling form").magicgui
    return magicgui(
        start_session,
        call_button="Start labelling",
        images=directory_options,
        labels=directory_options,
    )
