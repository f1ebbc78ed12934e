"""Auto-context: passes of `Segmenter` that see the last pass's probabilities."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state, check_scalar

from sksegment._cases import LabelOptions, MemmapStore
from sksegment.core import UNKNOWN, Image, Seed, check_count, progress, seeded_clone
from sksegment.metrics import mean_dice
from sksegment.preprocessing import ImagePreprocessor
from sksegment.segmenter import BaseSegmenter, Segmenter, TrainingSet, cross_predict

_INDEXED_PARAMETER = re.compile(r"context_segmenter__\d+(__|$)")


class AutoContextSegmenter(BaseSegmenter):
    """Auto-context: segment in passes that get the previous pass's probabilities as channels.

    A later pass's images have one more channel for each foreground class, after their own. It
    trains on out-of-fold probabilities, with folds of whole patients, so it learns how reliable
    they are. With one patient, only the first pass is trained. Label options, such as
    `ignore_label`, are set here and not on the passes.

    Parameters
    ----------
    segmenter : Segmenter
        The first pass. Give it a preprocessor with `coarsening` to find the structures cheaply.
    context_segmenter : Segmenter or list of Segmenter, optional
        Every later pass, or one for each, of which the last repeats. The default is `segmenter`.
    n_passes : int, default=2
        The number of passes, the first included.
    min_gain : float, optional
        Drop a later pass unless it raises the held-out mean Dice by this much.
    cv : int, default=3
        The number of folds of images that are held out in turn.
    preprocessor : ImagePreprocessor, optional
        Prepares the images once for all the passes, whose own preprocessors only resample.
    ignore_label : int, optional
        The label value that marks unknown voxels.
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
    random_state : int, RandomState or None, default=None
        Seeds the folds and every nested ``random_state`` that is None.

    Attributes
    ----------
    passes_ : list of Segmenter
        The fitted passes. Only the last tunes thresholds.
    kept_ : list of int
        The indices of the selected passes among those that were tried.
    pass_scores_ : list of float
        The held-out mean Dice of each pass that was tried; of the last only with `min_gain`.
    rare_classes_ : list of int
        The classes that too few patients have to be held out. Their context channels are 0.
    postprocessors_ : list
        The post-processors in use.

    See Also
    --------
    Segmenter : One pass.
    BaseSegmenter : Lists the attributes that every segmenter has.

    References
    ----------
    .. [1] Z. Tu and X. Bai, "Auto-context and its application to high-level vision tasks and 3D
       brain image segmentation", IEEE TPAMI 32(10), 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import make_segmenter
    >>> images = [np.eye(16, k=shift) for shift in range(6)]
    >>> labels = [image > 0 for image in images]
    >>> passes = AutoContextSegmenter(make_segmenter("perceptron"), cv=2, random_state=0)
    >>> passes.fit(images, labels).score(images, labels)
    1.0
    """

    _uses_postprocess = True

    def __init__(
        self,
        segmenter: Segmenter,
        context_segmenter: Segmenter | Sequence[Segmenter] | None = None,
        *,
        n_passes: int = 2,
        min_gain: float | None = None,
        cv: int = 3,
        preprocessor: ImagePreprocessor | None = None,
        ignore_label: int | None = None,
        label_threshold: float | None = None,
        structures: Any = None,
        channel_axis: int | None = None,
        label_names: Mapping[int, str] | None = None,
        missing_labels: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.segmenter = segmenter
        self.context_segmenter = context_segmenter
        self.n_passes = n_passes
        self.min_gain = min_gain
        self.cv = cv
        self.preprocessor = preprocessor
        self.ignore_label = ignore_label
        self.label_threshold = label_threshold
        self.structures = structures
        self.channel_axis = channel_axis
        self.label_names = label_names
        self.missing_labels = missing_labels
        self.random_state = random_state

    @property
    def postprocess(self) -> Any:
        """The last pass's `postprocess`, which is applied to the masks."""
        return self.templates()[-1].postprocess

    def _make_component(self, name: str, value: Any) -> Any:
        if name == "context_segmenter" and value is None:
            return clone(self.segmenter)
        return super()._make_component(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; those of passes in a list as ``context_segmenter__0__refit``.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the passes' parameters.

        Returns
        -------
        dict
            The values by name.
        """
        params = super().get_params(deep)
        if deep and isinstance(self.context_segmenter, Sequence):
            for index, model in enumerate(self.context_segmenter):
                prefix = f"context_segmenter__{index}"
                params[prefix] = model
                params |= {f"{prefix}__{key}": value for key, value in model.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, by the names that `get_params` returns.

        Parameters
        ----------
        **params
            The new values.

        Returns
        -------
        self
            The segmenter.

        Raises
        ------
        ValueError
            If a name is not a parameter, or refers to a pass that `context_segmenter` does not
            list.
        """
        indexed_params = {
            name: params.pop(name) for name in sorted(params) if _INDEXED_PARAMETER.match(name)
        }
        super().set_params(**params)
        for name, value in indexed_params.items():
            _, index, *rest = name.split("__")
            context_segmenter = self.context_segmenter
            if not isinstance(context_segmenter, Sequence) or int(index) >= len(context_segmenter):
                raise ValueError(f"Invalid parameter {name}: context_segmenter lists no such pass.")
            passes = list(context_segmenter)
            if rest:
                passes[int(index)].set_params(**{"__".join(rest): value})
            else:
                passes[int(index)] = value
                self.context_segmenter = passes
        return self

    def fit_predict_proba(
        self, X: Any, y: Any = None, groups: Sequence[Hashable] | None = None
    ) -> list[Image] | None:
        """Learn from labelled images, and return their out-of-fold probabilities.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            The scans, as in `fit`.
        y : path-like or sequence, optional
            Their labels, as in `fit`.
        groups : sequence, optional
            Each scan's patient.

        Returns
        -------
        list of Image or None
            For each image, one channel for each of `classes_`, on the working grid. None if no
            image can be held out, or if the structures need several layers.

        Raises
        ------
        ValueError
            As in `fit`.
        """
        probabilities: list[Image] = []
        self._fit_inputs(X, y, groups, on_cross_prediction=probabilities.extend)
        return probabilities or None

    def _fit_training_set(self, training: TrainingSet) -> None:
        rng = check_random_state(self.random_state)
        templates = self.templates()
        for template in templates:
            if options := LabelOptions.from_estimator(template).get_changed_params():
                raise ValueError(
                    f"Set {', '.join(options)} on AutoContextSegmenter, not on one of its passes."
                )
        folds = training.folds(self.cv, rng)
        templates = templates if folds else templates[:1]
        is_requested = training.on_cross_prediction is not None
        is_in_every_fold = np.all(
            [training.present[train].any(axis=0) for train, _ in folds], axis=0
        )
        self.rare_classes_ = self.classes_[~is_in_every_fold].tolist() if folds else []
        self.passes_: list[Segmenter] = []
        self.pass_scores_: list[float] = []
        self.kept_: list[int] = []
        out_of_fold: list[Image] = []
        inputs = training.images
        for index, template in enumerate(progress(templates, "Passes")):
            model = seeded_clone(template, rng)
            pass_inputs = self._build_inputs(training.images, out_of_fold)
            if folds and (is_requested or self.min_gain is not None or index + 1 < len(templates)):
                probabilities = cross_predict(
                    _clone_as_intermediate(model),
                    pass_inputs,
                    training.labels,
                    training.groups,
                    folds,
                )
                self.pass_scores_.append(self._score_pass(probabilities, training.labels))
                if not self._has_min_gain():
                    continue
                out_of_fold = probabilities
            if self.passes_:
                finished = _clone_as_intermediate(self.passes_[-1])
                self.passes_[-1] = finished._fit_stage(inputs, training.labels, training.groups)
            self.passes_.append(model)
            self.kept_.append(index)
            inputs = pass_inputs
        if training.on_cross_prediction is not None:
            training.on_cross_prediction(out_of_fold)
        self._fit_last_pass(inputs, training)

    def _fit_last_pass(self, inputs: Sequence[Image], training: TrainingSet) -> None:
        last = self.passes_[-1]

        def predict_blocks(index: int) -> list[tuple[list[slice], np.ndarray]]:
            (scores,) = last.predict_proba([inputs[index]])
            return [([slice(0, size) for size in scores.shape], scores.array)]

        validate = partial(training.validate, predict=predict_blocks)
        last._fit_stage(
            inputs,
            training.labels,
            training.groups,
            validate,
            fixed_held_out=training.fixed_held_out,
        )

    def templates(self) -> list[Segmenter]:
        """List the passes that fitting tries.

        Returns
        -------
        list of Segmenter
            `n_passes` unfitted segmenters, in order.

        Raises
        ------
        ValueError
            If `n_passes`, `cv` or `min_gain` is invalid.
        """
        check_count(self.n_passes, "n_passes")
        check_count(self.cv, "cv", least=2)
        if self.min_gain is not None:
            check_scalar(self.min_gain, "min_gain", Real)
        context_segmenter = self.context_segmenter or self.segmenter
        later = (
            list(context_segmenter)
            if isinstance(context_segmenter, Sequence)
            else [context_segmenter]
        )
        return [self.segmenter, *later, *later[-1:] * self.n_passes][: self.n_passes]

    def _score_pass(self, probabilities: Sequence[Image], labels: Sequence[np.ndarray]) -> float:
        """Compute the mean Dice of a pass's out-of-fold probabilities."""
        masks = [self.classes_[scores.array.argmax(axis=-1)] for scores in probabilities]
        return mean_dice(labels, masks, labels=self.classes_[1:].tolist(), ignore_label=UNKNOWN)

    def _has_min_gain(self) -> bool:
        """Return whether the last scored pass beats the last selected pass by `min_gain`."""
        if self.min_gain is None or not self.kept_:
            return True
        return self.pass_scores_[-1] >= self.pass_scores_[self.kept_[-1]] + self.min_gain

    def _build_inputs(self, images: list[Image], probabilities: Sequence[Image]) -> list[Image]:
        """Return a pass's training images, with the previous pass's probabilities if any."""
        if not probabilities:
            return images
        with MemmapStore() as store:
            return list(map(store.store_image, map(self._add_context, images, probabilities)))

    def _add_context(self, image: Image, probabilities: Image) -> Image:
        """Add a pass's foreground probabilities to an image."""
        # Held out, a rare class is never predicted where it is, so its channel would mislead.
        is_frequent = ~np.isin(self.classes_, self.rare_classes_)
        context = (probabilities.array * is_frequent)[..., 1:]
        channels = np.concatenate([image.channels, np.moveaxis(context, -1, 0)])
        return image.with_array(np.moveaxis(channels, 0, -1))

    def _predict_prepared(self, image: Image) -> np.ndarray:
        pass_input = image
        for model in self.passes_[:-1]:
            pass_input = self._add_context(image, model.predict_proba([pass_input])[0])
        return self.passes_[-1].predict_proba([pass_input])[0].array

    def _method_summary(self) -> list[tuple[str, str]]:
        rows = []
        for index, template in enumerate(self.templates()):
            status = "kept" if index in self.kept_ else "dropped"
            if index < len(self.pass_scores_):
                status += f", Dice {self.pass_scores_[index]:.3f}"
            families = template.get_params().get("estimator__features__features") or ()
            rows.append((f"pass {index + 1}", ", ".join([status, *map(str, families)])))
        return rows


def _clone_as_intermediate(model: Segmenter) -> Segmenter:
    """Clone a pass without the steps that only a final mask needs."""
    return clone(model).set_params(tune_threshold=False, postprocess=None)
