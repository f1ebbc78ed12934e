"""The meta-estimator that makes any row classifier segment images."""

import copy
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state, check_scalar

from sksegment import plugins
from sksegment._utils.estimators import describe_estimator
from sksegment.core import Image, Rows, Seed, class_probabilities, seeded_clone
from sksegment.postprocessing import ProbabilityPostProcessor
from sksegment.sampling import Sample, VoxelSampler

from ._base import BaseSegmenter
from ._row_estimator import fit_rows, prepare_warm_start
from ._threshold_tuning import tune_class_weights
from ._training_set import TrainingSet


class Segmenter(BaseSegmenter):
    """Segment images with a classifier of voxels or superpixels.

    Parameters
    ----------
    estimator : estimator
        A classifier of the sampler's rows, usually a pipeline that starts with
        `VoxelFeatureExtractor`. Its steps may request the metadata ``groups``,
        ``inclusion_weight`` and ``neighbor_labels``.
    sampler : sampler or str, optional
        Supplies the rows. A name from ``plugins.names("samplers")``; the default is "voxels".
    preprocessor : ImagePreprocessor, optional
        Sets the working spacing and the normalisation. The default derives both from the data.
    postprocess : "auto" or sequence of post-processors or their names, optional
        Steps to apply to every prediction. "auto" removes connected components that are small or
        uncertain relative to the training set, and fills holes where that raises held-out Dice.
    tune_threshold : bool, default=True
        Whether to weight the classes for the best Dice on held-out images. If no image can be
        held out, the training rows are used.
    validation_fraction : float, default=0.2
        The fraction of images to hold out for those two choices.
    refit : bool, default=True
        Whether to then train again on all the images.
    ignore_label : int, optional
        The label value that marks unknown voxels, which are neither sampled nor scored.
    label_threshold : float, optional
        Read labels as 1 from this value up, and as 0 below it.
    structures : sequence of str, optional
        The structures to read, from files that name them.
    channel_axis : int, optional
        The axis that holds channels, in images given as bare arrays.
    label_names : mapping of int to str, optional
        Names for the values of label maps that have none.
    missing_labels : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a case's labels. With "auto" it is
        unannotated if the case names its structures, and absent if the case is a plain label map.
    warm_start : bool, default=False
        Whether `fit` fine-tunes the fitted classifier, which must have a ``warm_start`` parameter,
        and keeps the preprocessor.
    random_state : int, RandomState or None, default=None
        Seeds the choice of held-out images and every nested ``random_state`` that is None.

    Attributes
    ----------
    estimator_ : estimator
        The fitted classifier.
    sampler_ : sampler
        The fitted sampler.
    postprocessors_ : list
        The post-processors in use.
    class_weights_ : ndarray of shape (n_classes,)
        The factors on the classifier's probabilities.

    See Also
    --------
    BaseSegmenter : Lists the attributes that every segmenter has.
    AutoContextSegmenter : Runs several of these in passes.
    sample_voxels : Returns the rows, for use with scikit-learn directly.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from sksegment import VoxelFeatureExtractor
    >>> import numpy as np
    >>> rows = make_pipeline(VoxelFeatureExtractor(features=["intensity"]), LogisticRegression())
    >>> segmenter = Segmenter(rows).fit([np.eye(9)], [np.eye(9, dtype=int) * 7])
    >>> segmenter.predict([np.eye(9)[::-1]])[0].array[0].tolist()
    [0, 0, 0, 0, 0, 0, 0, 0, 7]
    """

    _uses_postprocess = True
    estimator_: BaseEstimator

    def __init__(
        self,
        estimator: Any,
        sampler: Any = None,
        *,
        preprocessor: Any = None,
        postprocess: Any = None,
        tune_threshold: bool = True,
        validation_fraction: float = 0.2,
        refit: bool = True,
        ignore_label: int | None = None,
        label_threshold: float | None = None,
        structures: Any = None,
        channel_axis: int | None = None,
        label_names: Mapping[int, str] | None = None,
        missing_labels: str = "auto",
        warm_start: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.sampler = sampler
        self.preprocessor = preprocessor
        self.postprocess = postprocess
        self.tune_threshold = tune_threshold
        self.validation_fraction = validation_fraction
        self.refit = refit
        self.ignore_label = ignore_label
        self.label_threshold = label_threshold
        self.structures = structures
        self.channel_axis = channel_axis
        self.label_names = label_names
        self.missing_labels = missing_labels
        self.warm_start = warm_start
        self.random_state = random_state

    def _make_component(self, name: str, value: Any) -> Any:
        if name == "sampler":
            return _resolve_sampler(value)
        return super()._make_component(name, value)

    def _fit_training_set(self, training: TrainingSet) -> None:
        fraction = self.validation_fraction
        check_scalar(fraction, "validation_fraction", Real, min_val=0, max_val=0.9)
        images, labels = training.images, training.labels
        rng = check_random_state(self.random_state)
        self.sampler_ = seeded_clone(_resolve_sampler(self.sampler), rng)
        sample = self.sampler_.fit(images, labels).sample(images, labels, self.classes_)
        initial_estimator = seeded_clone(self.estimator, rng)
        if training.previous_classes is not None:
            same_classes = np.array_equal(training.previous_classes, self.classes_)
            initial_estimator = prepare_warm_start(self.estimator_, initial_estimator, same_classes)

        held_out_count = 0
        if fraction and (self.tune_threshold or self.postprocess == "auto"):
            held_out_count = max(round(fraction * len(images)), int(self.refit))
        held_out = training.hold_out(held_out_count, rng)
        is_held_out = np.isin(sample.rows.groups, held_out)
        rows = _select_rows(sample, ~is_held_out) if held_out else sample
        # Unlike a deep copy, a clone shares the callbacks and a frozen estimator.
        copy_estimator = clone if training.previous_classes is None else copy.deepcopy
        self.estimator_ = fit_rows(copy_estimator(initial_estimator), rows, labels, training.groups)

        self.class_weights_ = np.ones(len(self.classes_))
        if self.tune_threshold:
            rows = _select_rows(sample, is_held_out) if held_out else sample
            self.class_weights_ = self._compute_class_weights(rows, len(held_out))
        training.validate(held_out)
        if held_out and self.refit:
            self.estimator_ = fit_rows(initial_estimator, sample, labels, training.groups)

    def _compute_class_weights(self, sample: Sample, n_held_out: int) -> np.ndarray:
        probabilities = self._predict_rows(sample.rows)
        fractions = sample.fractions
        if fractions is None:
            fractions = sample.y[:, None] == self.classes_
        volumes = fractions * sample.weights[:, None]
        return tune_class_weights(probabilities, volumes, n_held_out)

    def _predict_rows(self, rows: Rows) -> np.ndarray:
        all_classes = np.union1d(self.classes_, self.estimator_.classes_)
        scores = class_probabilities(self.estimator_, rows, all_classes)
        if len(all_classes) == len(self.classes_):
            return scores
        # After a warm start, the classifier may know classes that are now another layer's.
        is_in_layer = np.isin(all_classes, self.classes_)
        scores[:, 0] += scores[:, ~is_in_layer].sum(axis=1)
        return scores[:, is_in_layer]

    def _predict_prepared(self, image: Image) -> np.ndarray:
        output = np.zeros((*image.shape, len(self.classes_)), dtype=np.float32)
        output[..., 0] = 1
        weights = self.class_weights_.astype(np.float32)
        for rows in self.sampler_.batches(image):
            # The base class checks the result, which is cheaper than checking at every step.
            with config_context(assume_finite=True):
                scores = self._predict_rows(rows)
            totals = scores @ weights
            self.sampler_.paint(output, rows, scores * weights / totals[:, None])
        for step in self.postprocessors_:
            if isinstance(step, ProbabilityPostProcessor):
                output = step.refine(output, image)
        return output

    def _method_summary(self) -> list[tuple[str, str]]:
        steps = getattr(self.estimator_, "steps", [("estimator", self.estimator_)])
        steps = [(name, step) for name, step in steps if step not in (None, "passthrough")]
        steps.append(("sampler", self.sampler_))
        return [(name, describe_estimator(step)) for name, step in steps]


def _resolve_sampler(sampler: Any) -> Any:
    if isinstance(sampler, str):
        return plugins.load("samplers", sampler)()
    return sampler or VoxelSampler()


def _select_rows(sample: Sample, is_selected: np.ndarray) -> Sample:
    return Sample._make(None if field is None else field[is_selected] for field in sample)
