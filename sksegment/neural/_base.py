"""The base class of the three classifiers, which differ only in their planes and loss."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from sksegment.core import Table, Voxels, check_axes_and_channels, limit_threads, n_threads
from sksegment.core._fit_callbacks import report_fit_tasks
from sksegment.core._rows import resample_metadata, restore_rows
from sksegment.core._tags import ImageInputMixin

from ._extraction import select_planes
from ._inputs import Targets, as_patches, compute_row_weights, get_patch_planes
from ._layout import PatchNetworkLayout
from ._parameters import NetworkParameters
from ._planning import select_patch_size

if TYPE_CHECKING:
    from skorch.history import History
    from torch.nn import Module

_ValidatedInput = Voxels | np.ndarray
#: The layout of a custom module has no layers of its own, and so a stride of 1.
_NO_LAYERS: dict[str, Any] = {
    "kernel_size": 1,
    "width": 1,
    "hidden_layer_sizes": (),
    "max_poolings": 0,
}


class BaseCNN(
    CallbackSupportMixin, ImageInputMixin, ClassifierMixin, NetworkParameters, BaseEstimator
):
    """A patch network that is trained with skorch and stores its weights as NumPy arrays."""

    __metadata_request__fit = {"groups": True}  # noqa: RUF012
    __metadata_request__partial_fit = {"groups": True}  # noqa: RUF012

    classes_: np.ndarray
    history_: list[dict[str, float]]
    layout_: dict[str, Any]
    module_spec_: dict[str, Any] | None
    ndim_: int | None
    weights_: dict[str, np.ndarray]

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : Voxels or array-like of shape (n_rows, n_planes, n_channels, size, size)
            Voxels, or their patches as `PatchExtractor` returns them. Axes of length 1 may be
            omitted, and with an integer `patch_size` the patches may be flattened.
        y : array-like of shape (n_rows,)
            The labels.
        groups : array-like of shape (n_rows,), optional
            Each row's image or patient, for early stopping. `Voxels` supply their images.
        sample_weight : array-like of shape (n_rows,), optional
            The rows' relative weights in the loss.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If a parameter or the shape of `X` is invalid, `y` has only one class, or `warm_start`
            is set and the architecture has changed.
        """
        return self._fit(X, y, groups=groups, sample_weight=sample_weight)

    def partial_fit(
        self,
        X: Table,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for `max_epochs` more epochs, as in skorch, and append them to `history_`.

        Each call starts a new optimiser and learning rate schedule.

        Parameters
        ----------
        X : Voxels or array-like
            The rows, as for `fit`.
        y : array-like of shape (n_rows,)
            The labels.
        classes : array-like, optional
            All the labels, if `y` lacks some in the first call.
        groups : array-like of shape (n_rows,), optional
            As for `fit`.
        sample_weight : array-like of shape (n_rows,), optional
            As for `fit`.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            As for `fit` with ``warm_start=True``.
        """
        return self._fit(X, y, classes, True, groups=groups, sample_weight=sample_weight)

    @property
    def module_(self) -> Module:
        """The fitted torch module, on the CPU and in evaluation mode.

        Each access builds it around the memory of `weights_`, so ``load_state_dict`` takes effect.
        """
        check_is_fitted(self, "weights_")
        from sksegment._torch import select_device

        from ._module import load_network, share_weights

        module = load_network(vars(self), select_device("cpu")).module
        share_weights(module, self.weights_)
        return module

    @property
    def history(self) -> History:
        """`history_` as skorch's type, which allows ``history[:, "train_loss"]``."""
        check_is_fitted(self, "weights_")
        from skorch.history import History

        return History(self.history_)

    def predict_proba(self, X: Table) -> np.ndarray:
        """Compute class probabilities, with dense inference wherever it is cheaper.

        Parameters
        ----------
        X : Voxels or array-like
            The rows, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Float32 probabilities.

        Raises
        ------
        ValueError
            If `X` differs from the training data in type, dimensions or channels, or is not finite.
        """
        check_is_fitted(self, "weights_")
        from sksegment._torch import select_device

        from ._inference import predict_patches, predict_voxels
        from ._module import load_network

        network = load_network(vars(self), select_device(self.device))
        layout, X = network.layout, restore_rows(X)
        if isinstance(X, Voxels):
            if self.ndim_ is None:
                raise ValueError(
                    "This network was trained on extracted patches, so X cannot be Voxels: put "
                    "the same PatchExtractor first."
                )
            check_axes_and_channels(X.images[0], self.ndim_, layout.n_channels)
            with _limit_set_torch_threads(self.n_jobs):
                return predict_voxels(network, X)
        values = validate_data(self, X, reset=False, allow_nd=True, dtype=np.float32)
        patches = as_patches(values, layout.planes, layout.patch_size)
        if patches.shape[2] != layout.n_channels:
            raise ValueError(
                f"The patches must have {layout.n_channels} channel(s); got {patches.shape[2]}."
            )
        with _limit_set_torch_threads(self.n_jobs):
            return predict_patches(network, patches)

    def predict(self, X: Table) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : Voxels or array-like
            The rows, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The labels.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _get_plane(
        self, X: _ValidatedInput, patch_size: int | None, neighbor_labels: ArrayLike | None
    ) -> int | str:
        """Return the planes to use, as a value of `PatchExtractor`'s `plane` parameter."""
        raise NotImplementedError

    def _get_context_term(self, layout: PatchNetworkLayout) -> tuple[float, str]:
        """Return the weight and the divergence of the loss's context term."""
        return 0.0, "kl"

    def _get_neighbors(
        self, neighbor_labels: ArrayLike | None, n_rows: int, layout: PatchNetworkLayout
    ) -> np.ndarray:
        """Return the validated labels around each row, for the context term."""
        raise ValueError(
            f"criterion must have beta=0, because {type(self).__name__} takes no neighbor_labels; "
            "use SCCNN."
        )

    @report_fit_tasks
    def _fit(
        self,
        X: Table,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        is_partial: bool = False,
        **metadata: Any,
    ) -> Self:
        self._check_parameters()
        from ._fitting import fit_network
        from ._training import Objective

        is_warm_start = (self.warm_start or is_partial) and hasattr(self, "weights_")
        X = restore_rows(X)
        metadata = {name: resample_metadata(X, values) for name, values in metadata.items()}
        rows, labels = self._check_training_set(X, y, is_warm_start)
        targets = self._make_targets(labels, classes, metadata["sample_weight"], is_warm_start)
        neighbor_labels = metadata.get("neighbor_labels")
        rows, layout = self._make_layout(rows, targets, neighbor_labels, is_warm_start)
        objective = Objective.from_estimator(self, *self._get_context_term(layout))
        if objective.beta:
            neighbors = self._get_neighbors(neighbor_labels, len(rows), layout)
            targets = dataclasses.replace(targets, neighbors=neighbors)
        previous = None
        if is_warm_start:
            self._check_same_layers(layout)
            previous = vars(self) | {"history_": self.history_ if is_partial else []}
        with _limit_set_torch_threads(self.n_jobs):
            attributes = fit_network(
                self, rows, targets, metadata["groups"], layout, objective, previous
            )
        # Assigned last, so that a cancelled fit leaves the previous network intact.
        self.__dict__.update(attributes)
        return self

    def _check_training_set(
        self, X: Table, y: ArrayLike, is_warm_start: bool
    ) -> tuple[_ValidatedInput, np.ndarray]:
        if isinstance(X, Voxels):
            for name in "n_features_in_", "feature_names_in_":
                self.__dict__.pop(name, None)
            rows, labels = X, column_or_1d(y, warn=True)
            check_consistent_length(X, labels)
        else:
            rows, labels = validate_data(
                self, X, y, allow_nd=True, dtype=np.float32, reset=not is_warm_start
            )
        check_classification_targets(labels)
        return rows, labels

    def _make_targets(
        self,
        y: np.ndarray,
        classes: ArrayLike | None,
        sample_weight: ArrayLike | None,
        is_warm_start: bool,
    ) -> Targets:
        all_classes = np.unique(y)
        if classes is not None:
            if not np.isin(all_classes, classes).all():
                raise ValueError(f"classes must include the labels {all_classes}; got {classes}.")
            all_classes = np.unique(classes)
        if is_warm_start:
            all_classes = unique_labels(all_classes, self.classes_)
        if len(all_classes) < 2:
            raise ValueError(f"y must have at least 2 classes; got {len(all_classes)} class.")
        indices = np.searchsorted(all_classes, y).astype(np.min_scalar_type(len(all_classes)))
        return Targets(
            all_classes, indices, compute_row_weights(y, self.class_weight, sample_weight)
        )

    def _make_layout(
        self,
        X: _ValidatedInput,
        targets: Targets,
        neighbor_labels: ArrayLike | None,
        is_warm_start: bool,
    ) -> tuple[_ValidatedInput, PatchNetworkLayout]:
        if self.training == "blocks" and (self.whitening == "patch" or not isinstance(X, Voxels)):
            raise ValueError(
                "training='blocks' requires Voxels and whitening != 'patch'; use training='auto'."
            )
        patch_size = self.layout_["patch_size"] if is_warm_start else None
        if self.patch_size != "auto":
            patch_size = int(self.patch_size)
        plane = self._get_plane(X, patch_size, neighbor_labels)
        if isinstance(X, Voxels):
            planes = select_planes(plane, X.images[0])
            n_channels = X.images[0].n_channels
            patch_size = patch_size or select_patch_size(
                X,
                targets.class_indices,
                planes,
                self.kernel_size,
                self.whitening,
                self.max_poolings,
            )
        else:
            planes = get_patch_planes(plane)
            X = as_patches(X, planes, patch_size)
            n_channels, patch_size = X.shape[2:4]
        layout = PatchNetworkLayout(
            planes,
            n_channels,
            len(targets.classes),
            patch_size,
            self.kernel_size,
            self.width,
            tuple(self.hidden_layer_sizes),
            self.activation,
            self.whitening,
            self.max_poolings,
        )
        return X, layout if self.module is None else dataclasses.replace(layout, **_NO_LAYERS)

    def _check_same_layers(self, layout: PatchNetworkLayout) -> None:
        fitted = dataclasses.asdict(PatchNetworkLayout(**self.layout_))
        current = dataclasses.asdict(layout)
        if self.module_spec_ is None and self.module is None:
            del fitted["n_classes"]  # Only the built-in network can add outputs.
        elif self.module_spec_ is None or self.module is None:
            fitted = {"module": self.module_spec_ and self.module_spec_["module"]}
            current = {"module": self.module}
        for name, fitted_value in fitted.items():
            if current[name] != fitted_value:
                raise ValueError(
                    f"warm_start=True requires the fitted {name}={fitted_value!r}, as does "
                    f"partial_fit; got {current[name]!r}. Set warm_start=False and call fit to "
                    "train from scratch."
                )


@contextmanager
def _limit_set_torch_threads(n_jobs: int | None) -> Iterator[None]:
    from sksegment._torch import set_torch_threads

    with limit_threads(n_jobs), nullcontext() if n_jobs is None else set_torch_threads(n_threads()):
        yield
