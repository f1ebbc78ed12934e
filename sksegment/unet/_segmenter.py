"""The segmenter that configures, trains and runs a U-Net."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sksegment.augmentation import Augmentation
from sksegment.core import Image, Seed, limit_threads
from sksegment.preprocessing import ImagePreprocessor
from sksegment.segmenter import BaseSegmenter, TrainingSet

from ._examples import Example, make_training_examples
from ._layout import DEFAULT_WIDTHS, Layout, get_crop_scale
from ._parameters import resolve_augmentation, validate_parameters
from ._planning import plan_network
from ._pretrained import adapt_pretrained_weights, load_pretrained_weights
from ._screening import FittedScreener, fit_screener, should_screen
from ._volumes import ProbabilityBlocks, VolumeAxes, pad_to_3d
from ._warm_start import map_output_channels, transfer_weights

if TYPE_CHECKING:
    from torch import nn

    from ._adapter import NetworkAdapter
    from ._inference import TiledPredictor

# An alias is not evaluated with a signature, which scikit-learn reads before torch is imported.
type _Module = nn.Module
_MAX_SEED = 2**31 - 1
#: When `fit` was called; `max_minutes` includes reading and preparing the scans.
_fit_start_time: ContextVar[float] = ContextVar("fit_start_time")


class UNetSegmenter(BaseSegmenter):
    """A small pretrained U-Net whose architecture and schedule are derived from the training data.

    If the preprocessor finds thick slices, the network is 2D and runs on each slice.

    Parameters
    ----------
    screener : segmenter, optional
        Locates small structures in large images, on a coarse grid. The network then receives its
        probabilities beside the image, and predicts a class only near where it did. It is skipped
        unless the structures are small, do not overlap and are annotated in every image.
    screen_from : float, default=3
        The screener is skipped for images smaller than this many crops.
    network : str, callable or torch.nn.Module, default="residual"
        A name from ``plugins.names("networks")``; a function or module class that takes a `Layout`
        or no argument; or a module, which is copied. Only a name can be saved.
    pretrained : bool, default=True
        Whether to fine-tune the weights that were pretrained on generated shapes. They apply only
        with the default `network`, `widths` and `batch_norm`.
    effort : float, default=1
        The training budget: a multiplier on the number of steps, which otherwise follows the
        amount of labels.
    max_minutes : float, optional
        A limit on the wall-clock time of `fit`. If the steps would take longer, the whole schedule
        is compressed to fit, and the result then depends on the machine's speed.
    checkpoint : path-like, optional
        A file that holds the training state while `fit` runs. After an interruption, the same
        call resumes from it and gives the same model. It is deleted when training ends.
    widths : sequence of int, default=(32, 48, 64, 96, 128)
        The channels on each level. Levels that a crop is too small for are omitted.
    stem_stride : {"auto", 1, 2}, default="auto"
        The first level's downsampling. 1 adds a full-resolution level of half the first width, in
        place of the last. "auto" selects it for small or thin structures.
    batch_norm : bool, default=True
        Whether to use batch normalisation.
    crop_shape : sequence of int, optional
        The training crops' shape in working voxels. The default is near a cube in space.
    n_neighbors : int or "auto", default="auto"
        2.5D context: for thick slices, how many on each side are added as channels. "auto" is 1
        with 20 scans or more; with fewer, they cause overfitting.
    foreground_share : float, default=0.7
        The fraction of crops that are centred near a structure.
    mirror_axes : "auto" or sequence of int, default="auto"
        The working axes along which images may be flipped, in training and in prediction.
    augmentation : Augmentation or float, optional
        The data augmentation. A number is the `probability` of the default transforms.
    augmentation_strength : float or "auto", default="auto"
        A factor on those magnitudes of `augmentation` that are at their defaults. "auto" is high,
        with random convolutions, where training repeats few labels often, and low where it cannot.
    batch_size : int, optional
        The crops in a step; by default 8 in 2D and 4 in 3D. A larger batch takes fewer steps.
    learning_rate : float, default=0.012
        Muon's peak learning rate, which decays linearly to 0. A warm start uses half of it.
    weight_decay : float, default=0.1
        The decoupled weight decay of the kernels.
    criterion : callable or torch.nn.Module class, optional
        The loss of one label layer, from logits and target probabilities that both have the shape
        ``(n_crops, n_classes, *crop_shape)``. The targets are all 0 at an unlabelled voxel. The
        default is cross-entropy plus soft Dice.
    edge_weight : float or "auto", default="auto"
        The weight of a gated CRF loss, which moves boundaries to the image's edges. "auto" is 0
        unless the labels are scribbles.
    callbacks : list of skorch callbacks, optional
        Notified during training. An epoch is up to ten steps, and records ``train_loss``.
    views : {"varied", "plain", "single"}, default="varied"
        Test-time augmentation. "plain" averages two predictions, of which the second has its input
        flipped and shifted by one voxel. "varied" also adjusts that input's gamma, and restricts
        it to what the first found. "single" turns test-time augmentation off.
    postprocess : "auto" or sequence of mask post-processors or their names, default="auto"
        Steps to apply to every mask. "auto" selects them as `Segmenter` does.
    validation_fraction : float, default=0.15
        The fraction of images, up to 10, that is held out during the first part of training.
    warm_start : bool, default=False
        Whether `fit` fine-tunes the fitted network, for a fifth of the default steps. Pass the
        previous scans too, or it forgets them. The labels may hold new structures.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        The type of the convolutions. "auto" trains in float32, and predicts in bfloat16 on CPUs
        that have instructions for it.
    device : str, default="cpu"
        A torch device. "auto" is CUDA where there is one, at `fit` and again at `predict`.
    n_jobs : int, optional
        The maximum number of threads; the default is every core. The model does not depend on it.
    preprocessor : ImagePreprocessor, optional
        Sets the working spacing and the normalisation. The default derives both from the data.
    ignore_label : int, optional
        The label value that marks unknown voxels, which are neither learnt nor scored.
    label_threshold : float, optional
        Binarise the labels: values from this threshold up become 1.
    structures : sequence of str, optional
        The structures to read, from files that name them.
    label_names : mapping of int to str, optional
        Names for the values of plain label maps.
    missing_labels : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a class that is missing from a case's labels, as for `Segmenter`.
    channel_axis : int, optional
        The axis that holds channels, in images given as bare arrays.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the crops, the held-out images and the screener.

    Attributes
    ----------
    screener_ : segmenter or None
        The fitted screener, if one is in use.
    coarse_preprocessor_ : ImagePreprocessor or None
        Resamples prepared images to the screener's grid.
    screened_outputs_ : ndarray
        The network's output for each of the screener's classes.
    thresholds_ : ndarray of shape (n_outputs - 1,)
        The screener's probability near which each foreground class may lie; 0 is everywhere.
    strides_ : list of tuple of int
        The downsampling factors into each level.
    kernels_ : list of tuple of int
        The size of each level's kernels.
    widths_ : tuple of int
        The channels on each level.
    pretrained_ : bool
        Whether training started from the pretrained weights.
    crop_shape_ : tuple of int
        The training crops' shape.
    n_neighbors_ : int
        The slices on each side that the network sees.
    n_steps_ : int
        The number of training steps.
    mirror_axes_ : tuple of int
        The axes that were flipped.
    augmentation_ : Augmentation or None
        The augmentation that was applied; None in models of formats 1 and 2.
    history_ : list of dict
        Each epoch's last ``step`` and mean ``train_loss``.
    weights_ : dict of ndarray
        The network's ``state_dict``.

    See Also
    --------
    sksegment.segmenter.BaseSegmenter : The attributes that all segmenters have.
    sksegment.Augmentation : The data augmentation.

    References
    ----------
    .. [1] F. Isensee et al., "nnU-Net: a self-configuring method for deep learning-based
       biomedical image segmentation", Nature Methods 18, 2021.

    Examples
    --------
    >>> import numpy as np
    >>> segmenter = UNetSegmenter(random_state=0).fit([np.eye(9)], [np.eye(9, dtype=int) * 7])
    >>> segmenter.predict([np.eye(9)])[0].array[0].tolist()
    [7, 0, 0, 0, 0, 0, 0, 0, 0]
    """

    _handles_layers = True
    _uses_postprocess = True
    _training_only_params = "criterion", "checkpoint"

    screener_: BaseSegmenter | None
    coarse_preprocessor_: ImagePreprocessor | None
    screened_outputs_: np.ndarray
    thresholds_: np.ndarray
    strides_: list[tuple[int, ...]]
    kernels_: list[tuple[int, ...]]
    widths_: tuple[int, ...]
    pretrained_: bool
    crop_shape_: tuple[int, ...]
    n_neighbors_: int
    n_steps_: int
    mirror_axes_: tuple[int, ...]
    augmentation_: Augmentation | None
    history_: list[dict[str, float]]
    weights_: dict[str, np.ndarray]

    def __init__(
        self,
        screener: BaseSegmenter | None = None,
        *,
        screen_from: float = 3,
        network: str | Callable[..., Any] = "residual",
        pretrained: bool = True,
        effort: float = 1,
        max_minutes: float | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        widths: Sequence[int] = DEFAULT_WIDTHS,
        stem_stride: int | str = "auto",
        batch_norm: bool = True,
        crop_shape: Sequence[int] | None = None,
        n_neighbors: int | str = "auto",
        foreground_share: float = 0.7,
        mirror_axes: Sequence[int] | str = "auto",
        augmentation: Augmentation | float | None = None,
        augmentation_strength: float | str = "auto",
        batch_size: int | None = None,
        learning_rate: float = 0.012,
        weight_decay: float = 0.1,
        criterion: Callable[..., Any] | None = None,
        edge_weight: float | str = "auto",
        callbacks: list[Any] | None = None,
        views: str = "varied",
        postprocess: Any = "auto",
        validation_fraction: float = 0.15,
        warm_start: bool = False,
        precision: str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
        preprocessor: ImagePreprocessor | None = None,
        ignore_label: int | None = None,
        label_threshold: float | None = None,
        structures: Any = None,
        label_names: Mapping[int, str] | None = None,
        missing_labels: str = "auto",
        channel_axis: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.screener = screener
        self.screen_from = screen_from
        self.network = network
        self.pretrained = pretrained
        self.effort = effort
        self.max_minutes = max_minutes
        self.checkpoint = checkpoint
        self.widths = widths
        self.stem_stride = stem_stride
        self.batch_norm = batch_norm
        self.crop_shape = crop_shape
        self.n_neighbors = n_neighbors
        self.foreground_share = foreground_share
        self.mirror_axes = mirror_axes
        self.augmentation = augmentation
        self.augmentation_strength = augmentation_strength
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.criterion = criterion
        self.edge_weight = edge_weight
        self.callbacks = callbacks
        self.views = views
        self.postprocess = postprocess
        self.validation_fraction = validation_fraction
        self.warm_start = warm_start
        self.precision = precision
        self.device = device
        self.n_jobs = n_jobs
        self.preprocessor = preprocessor
        self.ignore_label = ignore_label
        self.label_threshold = label_threshold
        self.structures = structures
        self.label_names = label_names
        self.missing_labels = missing_labels
        self.channel_axis = channel_axis
        self.random_state = random_state

    @property
    def module_(self) -> _Module:
        """A new copy of the fitted network, in evaluation mode."""
        check_is_fitted(self)
        return self._load_adapter().network

    def _make_component(self, name: str, value: Any) -> Any:
        if name == "augmentation":
            return resolve_augmentation(value)
        return super()._make_component(name, value)

    def _fit_inputs(self, X: Any, y: Any, groups: Any, **fields: Any) -> Self:
        with _fit_start_time.set(time.monotonic()):
            return super()._fit_inputs(X, y, groups, **fields)

    def _fit_training_set(self, training: TrainingSet) -> None:
        validate_parameters(self.get_params(deep=False), self.postprocessors_, self._axes.ndim)
        rng = check_random_state(self.random_state)
        with limit_threads(self.n_jobs):
            seeds = rng.randint(_MAX_SEED, size=len(training.images))
            examples = make_training_examples(training, self._axes, seeds)
            if training.previous_layers is None:
                self._plan_network(examples)
                examples = self._fit_screener(training, examples, rng)
                adapter = self._initialize_adapter(rng.randint(_MAX_SEED))
            else:
                adapter = self._prepare_warm_start(training, rng.randint(_MAX_SEED))
                contexts = (self._screener.predict_context(x, self._axes) for x in training.images)
                examples = [e._replace(context=c) for e, c in zip(examples, contexts, strict=True)]
            self._train_network(adapter, training, examples, rng)

    def _plan_network(self, examples: Sequence[Example]) -> None:
        is_default_network = self.network == "residual"
        stem_stride = (
            2 if self.stem_stride == "auto" and not is_default_network else self.stem_stride
        )
        plan = plan_network(
            examples, self._axes, self.widths, stem_stride, self.crop_shape, self.n_neighbors
        )
        self.strides_, self.kernels_, self.widths_, self.crop_shape_, self.n_neighbors_ = plan
        is_pretrained_architecture = (
            is_default_network and self.batch_norm and tuple(self.widths) == DEFAULT_WIDTHS
        )
        self.pretrained_ = bool(self.pretrained and is_pretrained_architecture)
        self.mirror_axes_ = () if self.mirror_axes == "auto" else tuple(map(int, self.mirror_axes))

    def _fit_screener(
        self, training: TrainingSet, examples: list[Example], rng: np.random.RandomState
    ) -> list[Example]:
        """Fit the screener if it is useful; return the examples with its probabilities."""
        n_outputs = sum(map(len, training.layers))
        result = None
        if self.screener is not None and len(training.layers) == 1 and training.annotated.all():
            crop = self._axes.to_volume_shape(self.crop_shape_)
            # Sizes are counted in crops of a stem with stride 2, which are the larger ones.
            scale = get_crop_scale(self.strides_[0])
            if should_screen(examples, np.multiply(crop, scale).tolist(), self.screen_from):
                result = fit_screener(self.screener, training, examples, self._axes, rng)
        unscreened = FittedScreener(None, None, np.zeros(0, int), np.zeros(n_outputs - 1))
        self._screener, examples = result or (unscreened, examples)
        return examples

    def _initialize_adapter(self, seed: int) -> NetworkAdapter:
        adapter = self._build_adapter(seed)
        if self.pretrained_:
            pretrained = load_pretrained_weights(self._layout)
            weights = adapt_pretrained_weights(pretrained, adapter.get_weights(), self.n_neighbors_)
            adapter.load_weights(weights)
        return adapter

    def _prepare_warm_start(self, training: TrainingSet, seed: int) -> NetworkAdapter:
        """Return the fitted network with outputs for the new classes. The screener is kept."""
        previous_layers = training.previous_layers or []
        previous_indices = map_output_channels(previous_layers, training.layers)
        self._screener = self._screener.remap_outputs(previous_indices)
        adapter, previous_count = self._build_adapter(seed), sum(map(len, previous_layers))
        adapter.load_weights(
            transfer_weights(
                self.weights_,
                adapter.get_weights(),
                previous_indices,
                self._layer_sizes,
                previous_count,
            )
        )
        return adapter

    def _train_network(
        self,
        adapter: NetworkAdapter,
        training: TrainingSet,
        examples: list[Example],
        rng: np.random.RandomState,
    ) -> None:
        from ._fitting import UNetFitter

        fitter = UNetFitter(
            self.get_params(deep=False),
            training,
            examples,
            self._axes,
            self._screener,
            self._make_predictor,
            lambda: self.postprocessors_,
            _fit_start_time.get(time.monotonic()),
        )
        result = fitter.fit_network(
            adapter,
            self._axes.to_volume_shape(self.crop_shape_),
            self._flip_axes,
            self.preprocessor_.normalization_,
            rng,
        )
        self.weights_, self.augmentation_ = adapter.get_weights(), result.augmentation
        self.n_steps_, self.history_ = result.step_count, result.history
        self.mirror_axes_ = tuple(self._axes.order[axis] for axis in result.flip_axes)

    def _predict_blocks(self, image: Image) -> ProbabilityBlocks:
        with limit_threads(self.n_jobs):
            context = self._screener.predict_context(image, self._axes)
        predictor = self._make_predictor(self._load_adapter(), self._flip_axes)
        return self._axes.to_image_axes(
            predictor.predict_blocks(self._axes.to_volume(image), context)
        )

    def _make_predictor(self, adapter: NetworkAdapter, flip_axes: Sequence[int]) -> TiledPredictor:
        from ._inference import TiledPredictor

        rules = self.preprocessor_.normalization_
        return TiledPredictor(
            adapter,
            self._screener,
            np.array(pad_to_3d(np.prod(self.strides_, axis=0))),
            self._layer_sizes,
            flip_axes,
            self.views,
            [channel for channel, rule in enumerate(rules) if rule != "ct"],
            self.n_jobs,
        )

    @property
    def _axes(self) -> VolumeAxes:
        return VolumeAxes(len(self.preprocessor_.spacing_), self.preprocessor_.slice_axis_)

    @property
    def _flip_axes(self) -> list[int]:
        """`mirror_axes_` as a volume's axes."""
        return [self._axes.order.index(axis) for axis in self.mirror_axes_]

    @property
    def _layer_sizes(self) -> list[int]:
        return [len(layer) for layer in self.layers_]

    @property
    def _screener(self) -> FittedScreener:
        return FittedScreener(
            self.screener_, self.coarse_preprocessor_, self.screened_outputs_, self.thresholds_
        )

    @_screener.setter
    def _screener(self, value: FittedScreener) -> None:
        self.screener_, self.coarse_preprocessor_, self.screened_outputs_, self.thresholds_ = value

    @property
    def _layout(self) -> Layout:
        return Layout(
            self.preprocessor_.n_channels_ * (1 + 2 * self.n_neighbors_),
            len(self.screened_outputs_),
            sum(self._layer_sizes),
            self.strides_,
            self.kernels_,
            self.widths_,
            self.batch_norm,
        )

    def _build_adapter(self, seed: int = 0) -> NetworkAdapter:
        """Build the network, with its initial weights."""
        from sksegment._torch import select_device

        from ._adapter import NetworkAdapter, build_network

        network, device = (
            build_network(self.network, self._layout, seed),
            select_device(self.device),
        )
        return NetworkAdapter(network, self.strides_[0], self.n_neighbors_, self.precision, device)

    def _load_adapter(self) -> NetworkAdapter:
        adapter = self._build_adapter()
        adapter.load_weights(self.weights_)
        return adapter.eval()

    def _method_summary(self) -> list[tuple[str, str]]:
        rows = [("screener", "none")]
        if self.screener_ is not None and self.coarse_preprocessor_ is not None:
            spacing = " x ".join(f"{step:.3g}" for step in self.coarse_preprocessor_.spacing_)
            thresholds = ", ".join(f"{threshold:.2g}" for threshold in self.thresholds_)
            rows = [("screener", f"{spacing} mm, thresholds {thresholds}")]
            rows += [(f"  {title}", text) for title, text in self.screener_._method_summary()]
        widths = ", ".join(map(str, self.widths_))
        origin = "pretrained on generated shapes" if self.pretrained_ else "trained from scratch"
        crop = " x ".join(map(str, self.crop_shape_))
        return [
            *rows,
            ("U-Net", f"{len(self.strides_[0])}D, {widths} channels, {origin}"),
            ("training", f"{self.n_steps_} steps on crops of {crop}"),
            ("flipped axes", ", ".join(map(str, self.mirror_axes_)) or "none"),
        ]
