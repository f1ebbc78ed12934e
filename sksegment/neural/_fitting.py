"""One training run of a patch network, from validated rows to fitted attributes."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from sksegment._torch import select_device
from sksegment.core import Voxels, held_out_folds

from ._batches import make_source
from ._inputs import Targets
from ._layout import PatchNetworkLayout, expand_outputs
from ._module import CustomNetwork, Network, seed_torch
from ._network import PatchNetwork
from ._parameters import NetworkParameters
from ._planning import fit_scaling, plan_batches
from ._training import EpochDataset, Objective, resolve_callbacks, train_network, uses_validation

#: The number of patches on which a custom module's output is validated.
_INSPECTION_ROWS = 8


def fit_network(
    estimator: NetworkParameters,
    X: Voxels | np.ndarray,
    targets: Targets,
    groups: ArrayLike | None,
    layout: PatchNetworkLayout,
    objective: Objective,
    previous: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Train a network, from `previous` attributes if given, and return the new attributes."""
    history = previous["history_"] if previous else []
    seed = check_random_state(estimator.random_state).randint(2**31)
    # Successive calls of partial_fit must not repeat their batches.
    rng = np.random.default_rng(seed + len(history))
    splits: tuple[np.ndarray, ...] = (np.arange(len(X)),)
    if any(map(uses_validation, resolve_callbacks(estimator)[1])):
        splits = held_out_folds(X, groups, round(1 / estimator.validation_fraction))[0]
    source, *validation_sources = (make_source(X, rows, layout) for rows in splits)

    is_custom = estimator.module is not None
    if previous:
        weights, scaling = previous["weights_"], previous["scaling_"]
    else:
        weights = {} if is_custom else layout.initialize_weights(rng)
        scaling = fit_scaling(source, layout, rng)
    training = "patches" if is_custom or layout.whitening == "patch" else estimator.training
    draw_count, n_steps = plan_batches(source, training, estimator.batch_size, rng)
    n_steps = estimator.steps_per_epoch or n_steps
    augmentation = estimator._get_augmentation()
    data = EpochDataset(source, targets, scaling, is_custom, draw_count, n_steps, augmentation, rng)
    validation_data = None
    for held_out in validation_sources:
        held_out.shape = source.shape
        validation_data = replace(
            data, source=held_out, n_steps=-(-n_steps // 3), augmentation=None, seed=0
        )

    device = select_device(estimator.device)
    with seed_torch(seed + len(history), device) if is_custom else nullcontext():
        network: Network
        if is_custom:
            spec = {"module": estimator.module, "arguments": estimator._get_prefixed("module")}
            network = CustomNetwork(spec, layout, device)
            network.inspect_output(source.draw_batch(rng, _INSPECTION_ROWS, None)[0].windows)
            if previous:
                network.load_weights(weights)
        else:
            if previous:
                weights = expand_outputs(weights, np.isin(targets.classes, previous["classes_"]))
            network = PatchNetwork(layout, weights, scaling).to(device)
        attributes = {
            "classes_": targets.classes,
            "history_": history,
            "layout_": asdict(layout),
            "layer_shapes_": [] if is_custom else layout.get_feature_map_shapes(),
            "module_spec_": network.spec if isinstance(network, CustomNetwork) else None,
            "ndim_": X.images[0].ndim if isinstance(X, Voxels) else None,
            "training_": "blocks" if math.prod(source.shape) > 1 else "patches",
            "scaling_": scaling,
        }
        return train_network(estimator, network, objective, (data, validation_data), attributes)
