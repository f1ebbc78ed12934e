"""The parameters that the networks share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from sklearn.utils import check_scalar

from sksegment.augmentation import Augmentation
from sksegment.core import Seed, check_choice, check_count, check_positive

from ._prefixed import PrefixedParametersMixin, accept_prefixed_parameters

_TYPES: dict[str, tuple[Any, str]] = {
    "module": (Callable | str | None, "None, a torch module, its class or a registered name"),
    "criterion": (Callable | None, "None, a torch module or its class"),
    "class_weight": (dict | str | None, "None, 'balanced' or a dict"),
    "hidden_layer_sizes": (tuple | list, "a tuple of positive integers"),
    "callbacks": (tuple | list | None, "None or a list"),
    "augmentation": (Augmentation | None, "None or an Augmentation"),
}
_CHOICES = {
    "activation": ("relu", "sigmoid", "tanh"),
    "whitening": (None, "filter", "patch"),
    "schedule": ("linear", "constant"),
    "training": ("auto", "blocks", "patches"),
    "augment": (True, False),
    "early_stopping": (True, False),
}
#: The values that a custom module requires of the parameters that act on the built-in layers.
_CUSTOM_MODULE_CHOICES = {
    "whitening": (None,),
    "softmax_decay": (0,),
    "training": ("auto", "patches"),
}

_SHARED_DOCSTRING = """
    module : torch.nn.Module, its class or str, optional
        A network to use instead of the built-in one, with arguments ``module__*``. It maps float32
        patches of shape (n_rows, n_planes * n_channels, size, size), which are not standardised,
        to logits or probabilities. The arguments ``in_channels``, ``n_classes``, ``num_classes``
        and ``patch_size`` are derived from the data. An instance is copied with its weights. Only
        a name from ``plugins.names("modules")`` can be saved in a model file.
    patch_size : int or "auto", default="auto"
        The edge length of a patch in voxels. "auto" derives it from the size of the structures, or
        of extracted patches.
    max_poolings : int, optional
        The maximum number of stages, each a pooling and two convolutions. The default is as many as
        fit in the patch.
    kernel_size : int, default=3
        The edge length of the convolution kernels.
    width : int, default=8
        The number of feature maps N in the first layer. The next has 2N, and all later ones 4N.
    hidden_layer_sizes : tuple of int, default=(48, 48)
        The hidden layers between the planes' feature maps and the softmax. With none, the join is
        linear.
    activation : {"relu", "sigmoid", "tanh"}, default="relu"
        The non-linearity.
    whitening : {None, "filter", "patch"}, default=None
        "patch" applies ZCA to each whole patch, which rules out dense inference. "filter" applies
        the centre row of a 9-voxel ZCA as a filter, which shortens the patch's edges by 8 voxels.
    criterion : torch.nn.Module or its class, optional
        The loss, with arguments ``criterion__*``. It takes the module's output and the class
        indices. The default is `ContextLoss`. It is not saved in a model file.
    class_weight : dict or "balanced", optional
        The weight of each label's rows in the loss. "balanced" is inversely proportional to the
        label's frequency.
    optimizer : {"muon", "adam", "lbfgs"} or torch.optim.Optimizer class, default="muon"
        The optimiser, with arguments ``optimizer__*``. "lbfgs" runs 20 iterations on each batch.
        A class is not saved in a model file.
    learning_rate : float, optional
        The default is 0.004 for Adam and AdamW, 1 for L-BFGS, and otherwise 0.01.
    schedule : {"linear", "constant"}, default="linear"
        "linear" is a learning-rate warm-up followed by linear decay to 0. An ``LRScheduler``
        callback replaces it.
    softmax_decay : float, default=0.0
        The L2 penalty on the softmax's weights: half this times their sum of squares.
    training : {"auto", "blocks", "patches"}, default="auto"
        Whether a batch of `Voxels` is the rows that lie on a lattice in a few blocks, or
        scattered rows. "auto" uses blocks if the rows are dense enough to make them cheaper.
    batch_size : int, default=128
        The number of rows in a batch of patches.
    max_epochs : int, default=40
        The number of epochs.
    steps_per_epoch : int, optional
        The number of batches per epoch. The default is one pass over the rows, from 10 to 100.
    augment : bool, default=True
        Whether to apply `augmentation`.
    augmentation : Augmentation, optional
        The data augmentation. The default varies the contrast and, for `Voxels`, applies small
        rotations and zooms. The planes must stay consistent, so ``elastic``, ``bias_field`` and
        ``blur`` have no effect.
    early_stopping : bool, default=False
        Whether to stop when the validation loss stops decreasing, and restore the best weights.
    n_iter_no_change : int, default=5
        The number of epochs without improvement after which early stopping ends training.
    validation_fraction : float, default=0.2
        The approximate fraction of images held out, for `early_stopping` or callbacks that monitor
        them.
    warm_start : bool, default=False
        Whether `fit` fine-tunes the fitted weights and keeps their input scaling. The new rows may
        add classes, or lack previous ones.
    callbacks : list, optional
        skorch callbacks, or pairs of a name and a callback, with parameters
        ``callbacks__name__*``. They are not saved in a model file.
    device : str, default="auto"
        A torch device. "auto" is CUDA if it is available, at `fit` and again at `predict`.
    n_jobs : int, optional
        The maximum number of threads. The default is all cores.
    verbose : int, default=0
        Whether skorch prints each epoch's losses.
    random_state : int, RandomState or None, default=None
        The seed of the weights and the batches. torch's global generator is left unchanged.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    layout_ : dict
        The network's architecture, with the resolved ``patch_size`` and ``planes``.
    ndim_ : int or None
        The training images' number of spatial axes, or None for extracted patches.
    layer_shapes_ : list of tuple of int
        The shape of one patch's feature maps after each convolution and pooling of a plane.
    module_ : torch.nn.Module
        The fitted network. The built-in one maps `PatchExtractor`'s patches to logits.
    module_spec_ : dict or None
        The `module` and its arguments at the time of `fit`; None for the built-in network.
    weights_ : dict of ndarray
        The learnt parameters. ``"plane0_conv0"`` holds the first plane's first filters.
    scaling_ : dict of ndarray
        Each channel's mean and standard deviation, and the whitening.
    training_ : {"blocks", "patches"}
        The type of batch that was used.
    history_ : list of dict
        Each epoch's losses and scores."""


def add_shared_docstring[Class: type](cls: Class) -> Class:
    """Insert the shared parameters and attributes into a network's docstring."""
    shared = inspect.cleandoc(_SHARED_DOCSTRING)
    cls.__doc__ = (cls.__doc__ or "").replace("%(shared)s", shared)
    return cls


@accept_prefixed_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class NetworkParameters(PrefixedParametersMixin):
    """A dataclass, so that subclasses add parameters without repeating these."""

    module: Any = None
    patch_size: int | str = "auto"
    max_poolings: int | None = None
    kernel_size: int = 3
    width: int = 8
    hidden_layer_sizes: tuple[int, ...] = (48, 48)
    activation: str = "relu"
    whitening: str | None = None
    criterion: Any = None
    class_weight: dict[Any, float] | str | None = None
    optimizer: Any = "muon"
    learning_rate: float | None = None
    schedule: str = "linear"
    softmax_decay: float = 0.0
    training: str = "auto"
    batch_size: int = 128
    max_epochs: int = 40
    steps_per_epoch: int | None = None
    augment: bool = True
    augmentation: Augmentation | None = None
    early_stopping: bool = False
    n_iter_no_change: int = 5
    validation_fraction: float = 0.2
    warm_start: bool = False
    callbacks: list | None = None
    device: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Seed = None

    def _check_parameters(self) -> None:
        for name in ("kernel_size", "width", "batch_size", "max_epochs", "n_iter_no_change"):
            check_count(getattr(self, name), name)
        check_count(self.patch_size, "patch_size", also=["auto"])
        check_count(self.max_poolings, "max_poolings", 0, also=[None])
        check_count(self.steps_per_epoch, "steps_per_epoch", also=[None])
        check_positive(self.learning_rate, "learning_rate", also=[None])
        check_positive(self.softmax_decay, "softmax_decay", or_zero=True)
        check_positive(self.validation_fraction, "validation_fraction")
        check_scalar(self.validation_fraction, "validation_fraction", Real, max_val=0.5)
        for name, (expected_type, description) in _TYPES.items():
            if not isinstance(getattr(self, name), expected_type):
                raise ValueError(f"{name} must be {description}; got {getattr(self, name)!r}.")
        for size in self.hidden_layer_sizes:
            check_count(size, "hidden_layer_sizes")
        for name, choices in _CHOICES.items():
            check_choice(getattr(self, name), name, choices)
        if self.augmentation is not None:
            self.augmentation.check()
        if not callable(self.optimizer):
            check_choice(self.optimizer, "optimizer", ("muon", "adam", "lbfgs"))
        self._check_module_parameters()

    def _check_module_parameters(self) -> None:
        if self.module is None:
            if names := list(self._get_prefixed("module")):
                raise ValueError(
                    f"module__{names[0]} requires a module; got module=None. The built-in network "
                    "has parameters without a prefix, such as width and kernel_size."
                )
            return
        for name, choices in _CUSTOM_MODULE_CHOICES.items():
            check_choice(getattr(self, name), f"With a custom module, {name}", choices)

    def _make_component(self, name: str, value: Any) -> Any:
        return _make_default_augmentation() if name == "augmentation" and value is None else None

    def _get_augmentation(self) -> Augmentation | None:
        if not self.augment:
            return None
        return _make_default_augmentation() if self.augmentation is None else self.augmentation


def _make_default_augmentation() -> Augmentation:
    return Augmentation(0.7, rotation=16, zoom=0.1, contrast=0.08, gamma=0, remap=0, noise=0)
