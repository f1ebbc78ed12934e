"""The patch networks' batches, loss, optimisers and callbacks, for the shared trainer."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import skorch
import torch
from skorch.callbacks import EarlyStopping, LRScheduler
from torch import Tensor, nn

from sksegment._torch import Muon, Trainer
from sksegment.augmentation import Augmentation
from sksegment.core._progress import TrainingSteps

from ._batches import ArraySource, PatchInputs, VoxelSource, augment_intensity
from ._inputs import Targets
from ._loss import DIVERGENCES, ContextLoss, mix_losses
from ._module import CustomNetwork, Network, build_component, get_weights, to_patch_tensor
from ._parameters import NetworkParameters

_OPTIMIZERS: dict[str, tuple[type, dict[str, Any]]] = {
    "muon": (Muon, {}),
    "adam": (torch.optim.Adam, {"betas": (0.9, 0.99)}),
    "lbfgs": (
        torch.optim.LBFGS,
        {"max_iter": 20, "max_eval": 50, "line_search_fn": "strong_wolfe"},
    ),
}
_LEARNING_RATES = {torch.optim.Adam: 0.004, torch.optim.AdamW: 0.004, torch.optim.LBFGS: 1.0}
_DEFAULT_LEARNING_RATE = 0.01


class PatchBatch(tuple):
    """skorch's pair of inputs and class indices, with the rows' other targets as attributes."""

    fractions: np.ndarray | None
    weights: np.ndarray | None


@dataclass(eq=False)
class EpochDataset(torch.utils.data.IterableDataset):
    """The batches of one epoch. With an integer `seed`, every iteration yields the same ones."""

    source: ArraySource | VoxelSource
    targets: Targets
    scaling: dict[str, np.ndarray]
    #: Whether the inputs are a tensor of patches, as a custom module takes them.
    yields_tensors: bool
    draw_count: int
    n_steps: int
    augmentation: Augmentation | None
    seed: int | np.random.Generator

    def __iter__(self) -> Iterator[PatchBatch]:
        rng = np.random.default_rng(self.seed)
        targets = self.targets
        for _ in range(self.n_steps):
            inputs, rows = self.source.draw_batch(rng, self.draw_count, self.augmentation)
            if self.augmentation is not None:
                augment_intensity(rng, inputs, self.augmentation, self.scaling)
            ndim = self.source.layout.ndim
            X = to_patch_tensor(inputs.windows, ndim) if self.yields_tensors else inputs
            batch = PatchBatch((X, torch.as_tensor(targets.class_indices[rows], dtype=torch.int64)))
            batch.fractions = targets.compute_fractions(rows)
            batch.weights = None if targets.weights is None else targets.weights[rows]
            yield batch

    def __len__(self) -> int:
        return self.n_steps


@dataclass
class Objective:
    """A batch's loss: the criterion, with the context term and the rows' weights."""

    criterion: nn.Module
    beta: float
    divergence: str

    @classmethod
    def from_estimator(
        cls, estimator: NetworkParameters, beta: float, divergence: str
    ) -> Objective:
        """Build `criterion`. The arguments of a `ContextLoss` override `beta` and `divergence`."""
        source = ContextLoss if estimator.criterion is None else estimator.criterion
        arguments = estimator._get_prefixed("criterion")
        if source is ContextLoss:
            arguments = {"beta": beta, "divergence": divergence} | arguments
        criterion = build_component("criterion", source, arguments)
        if isinstance(criterion, ContextLoss):
            return cls(criterion, criterion.beta, criterion.divergence)
        return cls(criterion, beta, divergence)

    def compute_loss(self, output: Any, logits: Tensor, batch: PatchBatch) -> Tensor:
        """Compute the mean loss from a module's `output`, and the same as `logits`."""
        criterion, y = self.criterion, batch[1].to(logits.device)
        fractions = None if batch.fractions is None else logits.new_tensor(batch.fractions)
        if batch.weights is not None and hasattr(criterion, "reduction"):
            criterion.reduction = "none"  # type: ignore[assignment]
        if isinstance(criterion, ContextLoss):
            losses, fractions = criterion(logits, y, fractions), None
        elif isinstance(criterion, nn.CrossEntropyLoss | nn.NLLLoss):
            losses = criterion(logits.log_softmax(1), y)
        else:
            losses = criterion(output, y)
        if batch.weights is not None and losses.shape != y.shape:
            raise ValueError(
                "class_weight and sample_weight need a criterion that returns one loss per row, "
                f"or does so with reduction='none'; got shape {tuple(losses.shape)}."
            )
        if fractions is not None:
            context = DIVERGENCES[self.divergence](logits.log_softmax(1), fractions)
            losses = mix_losses(losses, context, self.beta)
        if batch.weights is not None:
            losses = losses * logits.new_tensor(batch.weights)
        return losses.mean()


class _PatchTrainer(Trainer, skorch.NeuralNetClassifier):
    """The `net` that callbacks receive. It predicts and pickles as the estimator that it trains."""

    def __init__(
        self,
        estimator: Any,
        network: Network,
        objective: Objective,
        attributes: dict[str, Any],
        **kwargs: Any,
    ) -> None:
        super().__init__(network.module, criterion=objective.criterion, **kwargs)
        self.estimator_ = estimator
        self.objective_ = objective
        # skorch would register a module that is assigned directly.
        self.get_network_: Callable[[], Network] = lambda: network
        self.attributes_ = attributes

    def get_attributes(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes, as if training ended now."""
        return self.attributes_ | {
            "history_": self.attributes_["history_"] + self.get_metrics(),
            "weights_": get_weights(self.get_network_()),
        }

    def make_training_steps(self, epoch_length: int) -> TrainingSteps:
        steps = super().make_training_steps(epoch_length)
        return replace(steps, estimator=self.estimator_, get_attributes=self.get_attributes)

    def _copy_estimator(self) -> Any:
        """Return the estimator as if training ended now, without callbacks: few of them pickle."""
        params = self.estimator_.get_params(deep=False).items()
        estimator = type(self.estimator_)(
            **{key: value for key, value in params if not key.startswith("callbacks")}
        )
        vars(estimator).update(self.get_attributes())
        return estimator

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self._copy_estimator(),)

    def predict_proba(self, X: Any) -> np.ndarray:
        if _is_training_input(X):
            return super().predict_proba(X)
        return self._copy_estimator().predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        return super().predict(X) if _is_training_input(X) else self._copy_estimator().predict(X)

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset if isinstance(dataset, EpochDataset) else [(dataset, None)]

    def infer(self, x: PatchInputs | Tensor, **fit_params: object) -> Any:
        return self.module_(x.to(self.device) if isinstance(x, Tensor) else x)

    def on_batch_begin(
        self, net: Trainer, batch: PatchBatch, training: bool, **kwargs: object
    ) -> None:
        super().on_batch_begin(net, batch=batch, training=training, **kwargs)
        self.batch_ = batch

    def get_loss(
        self, y_pred: Any, y_true: Tensor, X: object = None, training: bool = False
    ) -> Tensor:
        logits = self.get_network_().to_logits(y_pred)
        loss = self.objective_.compute_loss(y_pred, logits, self.batch_)
        if training and (decay := self.estimator_.softmax_decay):
            loss = loss + decay / 2 * self.module_.compute_softmax_squared_norm()
        return self.check_loss(loss)


def _is_training_input(X: Any) -> bool:
    """Return whether `X` is what a scoring callback passes, whose targets are class indices."""
    return isinstance(X, EpochDataset | PatchInputs | Tensor)


def resolve_callbacks(estimator: NetworkParameters) -> tuple[dict[str, Any], list[Any]]:
    """Return skorch's callback arguments, and the callbacks that they add to its default ones."""
    overrides = {f"callbacks__{k}": v for k, v in estimator._get_prefixed("callbacks").items()}
    callbacks = list(estimator.callbacks or [])
    if overrides:  # skorch sets their values on the instances.
        callbacks = [
            (c[0], copy.copy(c[1])) if isinstance(c, tuple) else copy.copy(c) for c in callbacks
        ]
    if estimator.early_stopping:
        callbacks.append(EarlyStopping(patience=estimator.n_iter_no_change, load_best=True))
    arguments = {"callbacks": callbacks, **overrides}
    net = skorch.NeuralNetClassifier(None, **arguments).initialize_callbacks()
    names = [name for name, _ in net._uniquely_named_callbacks()]
    for key in overrides:
        if key.split("__")[1] not in names:
            raise ValueError(f"{key} must name one of the callbacks {', '.join(names)}.")
    defaults = dict(net.get_default_callbacks())
    return arguments, [callback for name, callback in net.callbacks_ if name not in defaults]


def uses_validation(callback: Any) -> bool:
    """Return whether a skorch callback needs held-out rows."""
    monitor = str(getattr(callback, "monitor", ""))
    return monitor.startswith("valid") or getattr(callback, "on_train", True) is False


def train_network(
    estimator: NetworkParameters,
    network: Network,
    objective: Objective,
    datasets: tuple[EpochDataset, EpochDataset | None],
    attributes: dict[str, Any],
) -> dict[str, Any]:
    """Train on the first data set, and return `attributes` with the weights and the history."""
    callback_arguments, callbacks = resolve_callbacks(estimator)
    has_scheduler = any(isinstance(callback, LRScheduler) for callback in callbacks)
    is_linear = estimator.schedule == "linear" and not has_scheduler
    trainer = _PatchTrainer(
        estimator,
        network,
        objective,
        attributes,
        n_steps=estimator.max_epochs * len(datasets[0]) if is_linear else None,
        max_epochs=estimator.max_epochs,
        batch_size=1,  # The data sets' items are batches; ProgressBar divides their length by this.
        train_split=lambda dataset: datasets,
        classes=np.arange(network.layout.n_classes),
        predict_nonlinearity=lambda output: network.to_logits(output).softmax(1),
        verbose=estimator.verbose,
        device=network.device,
        **callback_arguments,
        **_get_optimizer_arguments(estimator, network),
    )
    trainer.run(datasets[0])
    return trainer.get_attributes()


def _get_optimizer_arguments(estimator: NetworkParameters, network: Network) -> dict[str, Any]:
    name = estimator.optimizer
    optimizer, defaults = _OPTIMIZERS[name] if isinstance(name, str) else (name, {})
    arguments = defaults | estimator._get_prefixed("optimizer")
    if optimizer is Muon:  # Adam updates the first and the last layer.
        patterns = ["softmax*", "*_conv0"]
        if isinstance(network, CustomNetwork):
            kernels = [key for key, x in network.module.named_parameters() if x.ndim > 1]
            patterns = kernels[:1] + kernels[-1:]
        adam_groups = [(pattern, {"orthogonal": False}) for pattern in patterns]
        arguments["param_groups"] = [*arguments.get("param_groups", ()), *adam_groups]
    lr = estimator.learning_rate or _LEARNING_RATES.get(optimizer, _DEFAULT_LEARNING_RATE)
    prefixed = {f"optimizer__{key}": value for key, value in arguments.items()}
    return {"optimizer": optimizer, "lr": arguments.get("lr", lr), **prefixed}
