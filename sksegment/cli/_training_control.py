"""The time limit, checkpoint and loss plot of `train`, for the U-Nets in a model."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter

if TYPE_CHECKING:
    from ..segmenter import BaseSegmenter

#: The time that saving the model and exiting take.
_EXIT_SECONDS = 2


def find_networks(model: BaseSegmenter) -> list[Any]:
    """Return the model if it is a U-Net, or else the U-Nets among its parameters."""
    from ..unet import UNetSegmenter

    if isinstance(model, UNetSegmenter):
        return [model]
    return [value for value in model.get_params().values() if isinstance(value, UNetSegmenter)]


def check_network_options(model: BaseSegmenter, options: Mapping[str, object]) -> None:
    """Reject options, given by name with their values, that need a U-Net if the model has none."""
    names = [name for name, value in options.items() if value not in (None, False)]
    if names and not find_networks(model):
        raise BadParameter(f"{names[0]} applies only to the method auto")


def assign_checkpoints(model: BaseSegmenter, output: Path, resume: bool, force: bool) -> None:
    """Give each U-Net a checkpoint beside `output`; one that exists needs `resume` or `force`."""
    for index, network in enumerate(find_networks(model)):
        path = output.with_name(f"{output.name}.checkpoint{index or ''}")
        if path.exists() and not resume:
            if not force:
                raise FileExistsError(
                    f"{path} holds an interrupted run. Pass --resume to continue it, or --force "
                    "to start again."
                )
            path.unlink()
        network.set_params(checkpoint=path)


@contextmanager
def limit_duration(
    model: BaseSegmenter, max_minutes: float | None, start_time: float
) -> Iterator[None]:
    """Divide what is left of `max_minutes` among the U-Nets, for the duration of the block."""
    networks = [] if max_minutes is None else find_networks(model)
    previous_limits = [network.max_minutes for network in networks]
    elapsed_minutes = (time.perf_counter() - start_time + _EXIT_SECONDS) / 60
    for network in networks:
        network.max_minutes = max((max_minutes or 0) - elapsed_minutes, 1e-3) / len(networks)
    yield
    for network, limit in zip(networks, previous_limits, strict=True):
        network.max_minutes = limit


def check_plot_format(path: Path) -> None:
    """Reject a file name whose suffix matplotlib cannot write."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadParameter(f"--loss-plot must end in .png, .svg or .pdf; got {path}")


def write_loss_plot(model: BaseSegmenter, path: Path) -> None:
    """Plot each fitted U-Net's training loss against its steps."""
    from matplotlib.figure import Figure

    from ..io import atomic_write

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Step", "ylabel": "Training loss"})
    for network in getattr(model, "estimators_", [model]):
        if history := getattr(network, "history_", None):
            axes.plot(*([epoch[key] for epoch in history] for key in ("step", "train_loss")))
    axes.set_ylim(bottom=0)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=150)
