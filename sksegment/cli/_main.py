"""Register the commands, and turn every error into one line and an exit status.

The commands import the library inside their bodies, which keeps ``--help`` instant.
"""

import atexit
import gc
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Annotated

import typer

from ._about import list_methods, show_info
from ._case_options import expand_option_groups
from ._check import check_cases
from ._compare import compare_methods
from ._demo import run_demo
from ._evaluate import evaluate_masks
from ._export import export_model
from ._label import open_labelling_window
from ._measure import tabulate_masks
from ._predict import predict_masks
from ._report import report_masks
from ._serve import serve_models
from ._suggest import select_scans
from ._terminal import format_error, print_error
from ._train import train_model
from ._tune import tune_method

_INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 50_000

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "check": check_cases,
    "train": train_model,
    "predict": predict_masks,
    "serve": serve_models,
    "evaluate": evaluate_masks,
    "measure": tabulate_masks,
    "report": report_masks,
    "tune": tune_method,
    "compare": compare_methods,
    "suggest": select_scans,
    "label": open_labelling_window,
    "export": export_model,
    "methods": list_methods,
    "info": show_info,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(expand_option_groups(_command))


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"sksegment {version('sksegment')}")
        raise typer.Exit


@app.callback()
def _set_global_options(
    context: typer.Context,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Learn to segment 2D and 3D medical images from a few labelled scans."""
    context.obj["debug"] = debug


def _run_command(arguments: list[str]) -> int:
    settings = {"debug": False}
    try:
        command = typer.main.get_command(app)
        return command.main(arguments, "sksegment", standalone_mode=False, obj=settings) or 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command_path = context.command_path if context else "sksegment"
        print_error("error", f"{error.format_message().rstrip('.')}. See `{command_path} --help`.")
        return error.exit_code
    except Exception as error:
        if settings["debug"]:
            traceback.print_exc()
        print_error("error", format_error(error))
        return 1


def _reduce_garbage_collection() -> None:
    """Avoid the garbage collections that large imports trigger in a one-command process."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(_skip_final_collections)


def _skip_final_collections() -> None:
    # They would visit all of torch's objects. Triton, which training imports, reports those of its
    # own that are not collected as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    arguments : sequence of str, optional
        The arguments after ``sksegment``. The default is the process's own.

    Returns
    -------
    int
        The exit status: 0, 1 after an error, 2 for wrong usage, or 130 if interrupted.
    """
    if arguments is None:
        arguments = sys.argv[1:]
        _reduce_garbage_collection()
    # A scheduler's SIGTERM then unwinds as Ctrl-C does, which removes the temporary files.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warn_once = cache(partial(print_error, "warning"))  # A search repeats them in each fit.
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            status = _run_command([str(argument) for argument in arguments] or ["--help"])
    finally:
        signal.signal(signal.SIGTERM, previous)
    if status == _INTERRUPTED:
        print_error("error", "Interrupted. No file is left half written.")
    return status
