"""The networks' training loop: a skorch net that exists only during ``fit``."""

from collections.abc import Iterable, Iterator
from types import MethodType
from typing import Any

import numpy as np
import sklearn
import skorch
import torch
from torch import Tensor

from sksegment.core import progress
from sksegment.core._progress import TrainingSteps

from ._devices import use_deterministic_cudnn


class Trainer(skorch.NeuralNet):
    """Adds prebuilt batches, a learning rate schedule, progress and Ctrl-C to skorch's loop.

    Its data set is a sized iterable of batches. Over `n_steps`, if given, the learning rate rises
    during the fraction `warm_up` and falls to 0 during the last fraction `cool_down`.
    """

    description = "Training the network"
    #: The precision of cuDNN's float32 convolutions.
    fp32_precision = "ieee"

    def __init__(
        self,
        *args: Any,
        n_steps: int | None = None,
        warm_up: float = 0.03,
        cool_down: float = 0.7,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.n_steps = n_steps
        self.warm_up = warm_up
        self.cool_down = cool_down
        self.steps_ = 0
        self.stopped_ = self.interrupted_ = False

    def run(self, batches: Iterable[Any]) -> list[dict[str, float]]:
        """Train the module in place, and return each epoch's metrics."""
        with (
            use_deterministic_cudnn(self.fp32_precision),
            torch.enable_grad(),
            sklearn.config_context(enable_metadata_routing=False),
        ):
            self.fit(batches, None)
        if self.interrupted_:
            raise KeyboardInterrupt
        return self.get_metrics()

    def get_metrics(self) -> list[dict[str, float]]:
        """Return the losses and scores of each epoch so far."""
        return [
            {key: float(value) for key, value in epoch.items() if _is_metric(key, value)}
            for epoch in self.history
        ]

    def check_loss(self, loss: Tensor) -> Tensor:
        """Raise ValueError if the loss is not finite."""
        if not loss.isfinite():
            raise ValueError(f"Training diverged: lower learning_rate, which is {self.lr}.")
        return loss

    def __getstate__(self) -> dict[str, Any]:
        # Checkpoint(f_pickle=...) pickles the trainer, whose references to the run do not pickle.
        state = vars(self).items()
        return {key: value for key, value in state if not isinstance(value, Iterator | MethodType)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # skorch loads pickled tensors with weights_only=True, which torch rejects for that format.
        self.__dict__.update(state)

    def get_dataset(self, X: Any, y: Any = None) -> Any:
        return X

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        # The previous epoch's last step ends only here, after its validation and its callbacks.
        next(self.progress_, None)
        if self.training_steps_.is_stopped:
            raise KeyboardInterrupt
        super().on_epoch_begin(net, **kwargs)

    def on_batch_begin(self, net: Any, batch: Any, training: bool, **kwargs: Any) -> None:
        super().on_batch_begin(net, batch=batch, training=training, **kwargs)
        if not training:
            return
        if len(self.history[-1]["batches"]) > 1:
            next(self.progress_, None)
        if isinstance(self.optimizer_, torch.optim.LBFGS):
            self.optimizer_.state.clear()  # The last batch's curvature is another function's.
        elif self.n_steps:
            self.update_learning_rate((self.steps_ + 0.5) / self.n_steps)
        self.steps_ += 1

    def update_learning_rate(self, fraction: float) -> None:
        """Set the learning rate for the step at this fraction of `n_steps`."""
        factor = min(fraction / self.warm_up, 1, (1 - fraction) / self.cool_down)
        for group in self.optimizer_.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor

    def make_training_steps(self, epoch_length: int) -> TrainingSteps:
        """Return the steps whose progress is reported."""
        return TrainingSteps(self.n_steps or self.max_epochs * epoch_length, epoch_length)

    # Callbacks stop training with KeyboardInterrupt, which skorch swallows. It would also swallow
    # the user's Ctrl-C, and a half-trained model would be saved.
    def notify(self, method_name: str, **kwargs: Any) -> None:
        try:
            super().notify(method_name, **kwargs)
        except KeyboardInterrupt:
            self.stopped_ = True
            raise

    def fit_loop(self, X: Any, *args: Any, **kwargs: Any) -> None:
        self.training_steps_ = self.make_training_steps(len(X))
        self.progress_: Iterator[int] = iter(progress(self.training_steps_, self.description))
        try:
            super().fit_loop(X, *args, **kwargs)
        except KeyboardInterrupt:
            self.interrupted_ = not self.stopped_
        self.training_steps_.is_stopped = True
        for _ in self.progress_:
            pass


def _is_metric(key: str, value: Any) -> bool:
    return key != "dur" and isinstance(value, float | np.floating)
