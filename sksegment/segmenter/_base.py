"""The base class that reads, prepares, validates and restores around a segmentation method."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sksegment._cases import CaseSources, LabelOptions, LoadedCases, MemmapStore, reorder_channels
from sksegment.core import UNKNOWN, Image, Segmentation, TimeSeries, map_threads, progress
from sksegment.core._fit_callbacks import report_fit_tasks
from sksegment.core._nested_parameters import NestedParametersMixin
from sksegment.core._tags import ImageInputMixin
from sksegment.core._time_series import get_frames
from sksegment.io import find_cases
from sksegment.io._frame_axis import match_channel_count
from sksegment.io._images import as_scan
from sksegment.metrics import mean_dice, read_as_fitted
from sksegment.preprocessing import ImagePreprocessor
from sksegment.preprocessing._grid import WorkingGrid
from sksegment.quality import InputCheck, QualityEstimator
from sksegment.quality._failure import check_expected_dice
from sksegment.quality._warning import warn_about_flags

from ._cross_validation import PredictionList, bypass_label_encoding
from ._layers import (
    compute_annotated,
    find_classes,
    match_previous_layer,
    merge_structure_info,
    plan_layers,
)
from ._postprocessor_selection import resolve_postprocessors, select_postprocessors
from ._prediction import (
    LayerPrediction,
    Prediction,
    estimate_quality,
    merge_masks,
    merge_probabilities,
    predict_layer_masks,
    select_prediction,
)
from ._preparation import build_training_set, compute_scan_digest, select_layer
from ._relations import find_relations
from ._summary import summarize_input, summarize_layers, summarize_postprocessors
from ._time_series import segment_frames
from ._training_set import BlockPredictor, Blocks, TrainingSet
from ._validation import (
    collect_dice,
    fit_quality_control,
    predict_held_out,
    subsample_held_out,
    warn_about_unscored,
)


class BaseSegmenter(CallbackSupportMixin, NestedParametersMixin, ImageInputMixin, BaseEstimator):
    """Base class of estimators whose samples are images and whose predictions are masks.

    A subclass has the parameters ``preprocessor``, ``ignore_label``, ``label_threshold``,
    ``structures`` and ``channel_axis``, and may have ``label_names``, ``missing_labels`` and
    ``warm_start``, as `Segmenter` describes them. It implements ``_fit_prepared`` or the richer
    ``_fit_training_set``, and ``_predict_prepared`` or, to bound memory, ``_predict_blocks``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The label values; the first is the background.
    label_names_ : dict
        The structures' names by label value, where the labels had them.
    structures_ : dict
        Their names, colours, types and codes, as the fields of `StructureInfo`.
    overlapping_ : list of (int, int)
        The structures that overlap in some training scan, in both orders. No others ever will.
    nested_ : list of (int, int)
        Each structure that always lies inside another, and that other.
    layers_ : list of ndarray
        The label layers: sets of classes that are learnt together, each with the background first.
    layer_segmenters_ : list of BaseSegmenter
        If the method learns one layer at a time and there are several, a fitted copy for each.
        The method's own attributes are then theirs.
    preprocessor_ : ImagePreprocessor
        The fitted preprocessor.
    channel_names_ : tuple of str or None
        The channels' names, where the scans had them.
    n_training_scans_ : int
        The number of labelled scans that the model has learnt from.
    scan_digests_ : list of str
        A hash of each, so that a warm start holds none of them out.
    validation_dice_ : dict
        Each structure's mean Dice over held-out scans, on their original grids and after
        post-processing. Empty if none was held out.
    validation_counts_ : dict
        The number of scans behind each of those means.
    n_validation_scans_ : int
        The number of scans behind any of them.
    input_check_ : InputCheck or None
        The out-of-distribution detector, which rejects unsuitable scans. None in format 1 models.
    quality_ : QualityEstimator or None
        Estimates each structure's Dice, calibrated on the held-out scans.
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012
    #: Whether the method takes all the layers at once, and honours ``TrainingSet.annotated``.
    _handles_layers: ClassVar[bool] = False
    #: Whether the base class applies the ``postprocess`` parameter to the masks.
    _uses_postprocess: ClassVar[bool] = False

    preprocessor: ImagePreprocessor | None
    postprocess: Any
    ignore_label: int | None
    label_threshold: float | None
    structures: Any
    channel_axis: int | None

    classes_: np.ndarray
    label_names_: dict[int, str]
    structures_: dict[int, dict[str, Any]]
    overlapping_: list[tuple[int, int]]
    nested_: list[tuple[int, int]]
    layers_: list[np.ndarray]
    layer_segmenters_: list[BaseSegmenter]
    preprocessor_: ImagePreprocessor
    postprocessors_: list[Any]
    channel_names_: tuple[str, ...] | None
    n_training_scans_: int
    scan_digests_: list[str]
    validation_dice_: dict[int, float]
    validation_counts_: dict[int, int]
    n_validation_scans_: int
    input_check_: InputCheck | None
    quality_: QualityEstimator | None

    def _fit_prepared(self, images: Sequence[Image], labels: Sequence[np.ndarray]) -> Any:
        """Learn from prepared images, and label values that are -1 where unknown."""
        raise NotImplementedError("Implement _fit_prepared or _fit_training_set.")

    def _fit_training_set(self, training: TrainingSet) -> None:
        """Learn from a `TrainingSet`, and call its `validate` once while scans are held out."""
        self._fit_prepared(training.images, training.labels)

    def _predict_prepared(self, image: Image) -> np.ndarray:
        """Return a prepared image's probabilities, with shape ``(*image.shape, n_classes)``."""
        raise NotImplementedError("Implement _predict_prepared or _predict_blocks.")

    def _predict_blocks(self, image: Image) -> Blocks:
        """Return those probabilities in blocks, as `ImagePreprocessor.restore` takes them.

        A method that handles layers concatenates the layers' probabilities along the last axis.
        """
        return [([slice(0, size) for size in image.shape], self._predict_prepared(image))]

    def _method_summary(self) -> list[tuple[str, str]]:
        """Return the method's own rows of `summary`."""
        return []

    def fit(self, X: Any, y: Any = None, groups: Sequence[Hashable] | None = None) -> Self:
        """Learn from labelled images. If fitting fails or is cancelled, nothing changes.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            The scans, of any sizes: a directory, pattern or table; the result of `find_layout`; or
            Images, paths or arrays, in a sequence or by case name.
        y : path-like or sequence, optional
            Their labels, unless `X` is a Layout. Structures may overlap, and the smallest value is
            the background. Each labelled frame of a time series is a sample. None marks an
            unlabelled scan, for semi-supervised methods.
        groups : sequence, optional
            Each scan's patient. No inner split separates a patient's scans, nor copies of a scan.

        Returns
        -------
        self
            The fitted segmenter.

        Raises
        ------
        ValueError
            If a parameter is invalid, the inputs cannot be paired or read, or the labels lack a
            background or a structure.
        """
        return self._fit_inputs(X, y, groups)

    def _make_component(self, name: str, value: Any) -> Any:
        return ImagePreprocessor() if name == "preprocessor" and value is None else None

    @property
    def _is_warm_start(self) -> bool:
        return getattr(self, "warm_start", False) and hasattr(self, "classes_")

    def _load_cases(self, sources: CaseSources, store: MemmapStore) -> LoadedCases:
        """Read training cases. `fit` accepts the result as X, and does not read them again."""
        sources.select_labelled()  # Raises if there are no labels.
        return sources.load_cases(
            LabelOptions.from_estimator(self),
            store,
            label_names=self.label_names_ if self._is_warm_start else None,
            extend=self._is_warm_start,
        )

    @report_fit_tasks
    def _fit_inputs(
        self, X: Any, y: Any, groups: Sequence[Hashable] | None, **callbacks: Any
    ) -> Self:
        """Implement `fit`. `callbacks` are fields of the `TrainingSet`."""
        with MemmapStore() as store:
            cases = X
            if not isinstance(cases, LoadedCases):
                cases = self._load_cases(CaseSources.from_inputs(X, y, groups), store)
            names = (self.channel_names_ if self._is_warm_start else None) or cases.channel_names
            cases = cases.reorder_channels(names, store)
            cases = replace(cases, groups=cases.compute_group_indices().tolist())
            self._fit_atomically(cases, names, self.preprocessor, store, **callbacks)
        return self

    def _fit_stage(
        self,
        images: Sequence[Image],
        labels: Sequence[np.ndarray],
        groups: np.ndarray,
        on_held_out: Callable[[Sequence[int]], None] = lambda held_out: None,
        **callbacks: Any,
    ) -> Self:
        """Fit as a stage of another segmenter, which prepares the images and validates."""
        pairs = zip(images, labels, strict=True)
        masks = [Segmentation(image, mask, ignore_label=UNKNOWN) for image, mask in pairs]
        names = [str(index) for index in range(len(masks))]
        cases = LoadedCases(names, list(images), masks, list(groups))
        resampler = clone(self.preprocessor or ImagePreprocessor())
        resampler.set_params(normalization=None, crop_border=False)
        with MemmapStore() as store:
            self._fit_atomically(cases, None, resampler, store, on_held_out, **callbacks)
        return self

    def _fit_atomically(self, *arguments: Any, **callbacks: Any) -> None:
        """Reset the fitted attributes and call `_fit_cases`; restore them if it raises."""
        snapshot = copy.copy(self)
        previous = snapshot if self._is_warm_start else None
        state, params = self.__dict__, self.get_params(deep=False)
        fitted = {k: state.pop(k) for k in list(state) if k.endswith("_") and k not in params}
        try:
            if previous and not previous.layer_segmenters_:
                state.update(copy.deepcopy(fitted))
            self._fit_cases(previous, *arguments, **callbacks)
        except BaseException:
            state.clear()
            state.update(vars(snapshot))
            raise

    def _fit_cases(
        self,
        previous: BaseSegmenter | None,
        cases: LoadedCases,
        channel_names: tuple[str, ...] | None,
        preprocessor: ImagePreprocessor | None,
        store: MemmapStore,
        on_held_out: Callable[[Sequence[int]], None] | None = None,
        **callbacks: Any,
    ) -> None:
        """Fit, warm-starting from `previous`. `on_held_out` replaces the validation."""
        self._fit_structures(cases.labels, previous)
        self.channel_names_ = channel_names
        if previous:
            self.preprocessor_ = previous.preprocessor_
        else:
            unfitted = ImagePreprocessor() if preprocessor is None else clone(preprocessor)
            self.preprocessor_ = unfitted.fit(cases.images, cases.labels, cases.ignore_label)

        seen = previous.scan_digests_ if previous else []
        digests = map_threads(compute_scan_digest, cases.images)
        unseen = np.array([digest not in seen for digest in digests])
        self.scan_digests_ = seen + [digests[index] for index in np.flatnonzero(unseen)]
        self.n_training_scans_ = len(self.scan_digests_)
        self.validation_dice_, self.validation_counts_, self.n_validation_scans_ = {}, {}, 0
        self.input_check_ = self.quality_ = None
        if on_held_out is None:
            self.input_check_, self.quality_ = fit_quality_control(
                cases,
                np.flatnonzero(unseen),
                self.preprocessor_,
                previous.input_check_ if previous else InputCheck(),
                previous.quality_ if previous else None,
            )
        if self._uses_postprocess:
            self.postprocessors_ = resolve_postprocessors(self.postprocess)
            if previous and self.postprocess == "auto":
                steps = previous.postprocessors_
                self.postprocessors_ = [step for step in steps if getattr(step, "labels", None)]

        groups, previous_layers = np.array(cases.groups), previous.layers_ if previous else None
        training = build_training_set(
            cases, groups, self.preprocessor_, self.layers_, unseen, previous_layers, store
        )
        self._fit_method(cases, replace(training, **callbacks), previous, on_held_out)

    def _fit_method(
        self,
        cases: LoadedCases,
        training: TrainingSet,
        previous: BaseSegmenter | None,
        on_held_out: Callable[[Sequence[int]], None] | None,
    ) -> None:
        """Call `_fit_training_set`, once or for each layer, with the validation attached."""
        validate = partial(self._validate_model, cases, training, set(), on_held_out)
        if self._handles_layers:
            self._fit_training_set(replace(training, on_validation=partial(validate, self)))
        elif len(self.layers_) > 1 or (previous and previous.layer_segmenters_):
            training = replace(training, on_cross_prediction=None)
            self.layer_segmenters_ = self._fit_layer_segmenters(training, previous, validate)
        else:
            training = select_layer(training, 0, self.label_names_, partial(validate, self))
            self._fit_training_set(training)

    def _fit_structures(self, masks: list[Segmentation], previous: BaseSegmenter | None) -> None:
        """Set the classes, their descriptions, their relations and their layers."""
        self.classes_ = find_classes(masks, previous.classes_.tolist() if previous else ())
        previous_info = previous.structures_ if previous else {}
        self.structures_ = merge_structure_info(masks, self.classes_, previous_info)
        self.label_names_ = {
            v: info["name"] for v, info in self.structures_.items() if info["name"]
        }
        relations = (previous.overlapping_, previous.nested_) if previous else ([], [])
        self.overlapping_, self.nested_ = find_relations(masks, *relations)
        self.layers_ = plan_layers(
            self.classes_,
            self.overlapping_,
            self.nested_,
            None if self._handles_layers else compute_annotated(masks, self.classes_),
            previous.layers_ if previous else [],
        )
        self.layer_segmenters_ = []

    def _fit_layer_segmenters(
        self, training: TrainingSet, previous: BaseSegmenter | None, validate: Callable[..., None]
    ) -> list[BaseSegmenter]:
        """Fit a copy of this segmenter to each layer, warm-started from the closest old one."""
        candidates = (previous.layer_segmenters_ or [previous]) if previous else []
        models = []
        for index in progress(range(len(self.layers_)), "Layers"):
            match = match_previous_layer(self.layers_[index], [m.classes_ for m in candidates])
            model = clone(self) if match is None else copy.deepcopy(candidates[match])
            model.set_params(**clone(self).get_params(deep=False))
            subset = select_layer(training, index, self.label_names_, partial(validate, model))
            subset = replace(subset, previous_layers=None if match is None else model.layers_)
            models.append(model._fit_layer(subset, self.preprocessor_, self.label_names_))
        return models

    def _fit_layer(
        self, training: TrainingSet, preprocessor: ImagePreprocessor, label_names: dict[int, str]
    ) -> Self:
        """Fit as one of another segmenter's ``layer_segmenters_``."""
        self.classes_, self.layers_, self.layer_segmenters_ = training.classes, training.layers, []
        self.preprocessor_, self.label_names_ = preprocessor, label_names
        if self._uses_postprocess:
            self.postprocessors_ = resolve_postprocessors(self.postprocess)
        self._fit_training_set(training)
        return self

    def _validate_model(
        self,
        cases: LoadedCases,
        training: TrainingSet,
        scored_indices: set[int],
        on_held_out: Callable[[Sequence[int]], None] | None,
        model: BaseSegmenter,
        held_out: Sequence[int],
        predict: BlockPredictor | None,
    ) -> None:
        """Implement `TrainingSet.validate` for `model`, which is `self` or one layer's copy."""
        if on_held_out:
            on_held_out(held_out)
            return
        assert self.quality_ is not None
        indices = subsample_held_out(held_out)

        def predict_layers(index: int) -> list[LayerPrediction]:
            blocks = predict(index) if predict else model._predict_blocks(training.images[index])
            if training.record_blocks:
                blocks = training.record_blocks(model, index, blocks)
            return model._restore_layers(blocks, cases.images[index], quality=True)

        by_layer = predict_held_out(cases, indices, predict_layers)
        scored_indices.update(indices)
        self.n_validation_scans_ = len(scored_indices)
        for layer_index, classes in enumerate(self.layers_):
            if not (predictions := by_layer.pop(classes[1], None)):
                continue
            if self._uses_postprocess:
                if self.postprocess == "auto":
                    pairs = zip(training.images, training.labels, strict=True)
                    masks = [image.with_array(labels[layer_index]) for image, labels in pairs]
                    # On a warm start, the new steps replace the previous ones for these classes.
                    self.postprocessors_ = [
                        *(s for s in self.postprocessors_ if not np.isin(s.labels, classes).any()),
                        *select_postprocessors(predictions, masks, classes),
                    ]
                predictions = [p.apply_postprocessors(self.postprocessors_) for p in predictions]
            for prediction in predictions:
                mask, confidence = prediction.layer.mask, prediction.layer.confidence
                named_mask = prediction.reference.with_array(mask.array)
                self.quality_.calibrate(named_mask, confidence.near(mask), prediction.dice)
            warn_about_unscored(predictions, [cases.names[i] for i in indices], self.label_names_)
            for label, scores in collect_dice(predictions).items():
                self.validation_dice_[label] = float(np.mean(scores))
                self.validation_counts_[label] = len(scores)

    def segment(
        self,
        image: Any,
        *,
        probabilities: bool = False,
        check_input: bool = True,
        quality: bool = True,
    ) -> Prediction[Any, Any]:
        """Segment one image or each frame of a time series, and estimate each structure's quality.

        Parameters
        ----------
        image : Image, TimeSeries, path or array
            The scan.
        probabilities : bool, default=False
            Whether to return the probabilities too.
        check_input : bool, default=True
            Whether to raise ValueError for an out-of-distribution scan: one that `input_check_`
            rejects, or whose expected Dice is near 0 for every structure.
        quality : bool, default=True
            Whether to return each structure's estimated quality.

        Returns
        -------
        Prediction
            The mask, the probabilities and the estimates.

        Raises
        ------
        ValueError
            If the scan cannot be read, has other channels than the model, or fails the input check.
        """
        scan = self._read_scan(image)
        if isinstance(scan, TimeSeries):
            segment = partial(self.segment, probabilities=probabilities, quality=quality)
            return segment_frames(segment, scan, check_input)
        input_check = self.input_check_ if check_input else None
        if input_check:
            input_check.check(self.preprocessor_.conform(scan))
        reformatted_scan = self.preprocessor_._make_reformatted_scan(scan)
        if reformatted_scan is None:
            prediction = self._predict_scan(scan, probabilities, quality or bool(input_check))
        else:
            prediction = select_prediction(
                self._predict_scan(scan, probabilities, quality=True),
                self._predict_scan(reformatted_scan, probabilities, quality=True),
            )
        if input_check and self.quality_:
            tolerance = input_check.tolerance
            check_expected_dice(self.quality_, prediction.quality, scan.title, tolerance)
        return prediction if quality else prediction._replace(quality=[])

    def _predict_scan(self, scan: Image, probabilities: bool, quality: bool) -> Prediction:
        """Predict each layer with its model, post-process the layers and merge them."""
        layers = []
        for model, blocks in self._iter_scan_blocks(scan):
            layers += model._restore_layers(blocks, scan, probabilities, quality)
        if self._uses_postprocess:
            layers = [layer.apply_postprocessors(self.postprocessors_) for layer in layers]
        estimator = self.quality_ or QualityEstimator()
        return Prediction(
            merge_masks(layers, scan, self.structures_, self.overlapping_, self.nested_),
            scan.with_array(merge_probabilities(layers, self.classes_)) if probabilities else None,
            estimate_quality(layers, scan, estimator, self.label_names_) if quality else [],
        )

    def _iter_scan_blocks(self, scan: Image) -> Iterator[tuple[BaseSegmenter, Blocks]]:
        """Yield this segmenter, or each of its layers' segmenters, with its blocks for a scan."""
        image = self.preprocessor_.prepare(scan)
        for model in self.layer_segmenters_ or [self]:
            yield model, model._predict_blocks(image)

    def _compute_block_grid(self, scan: Image) -> WorkingGrid:
        """Compute the grid on which this segmenter's blocks for a scan lie."""
        return self.preprocessor_.grid(scan)

    def _restore_layers(
        self, blocks: Blocks, scan: Image, probabilities: bool = False, quality: bool = False
    ) -> list[LayerPrediction]:
        inputs = blocks, scan, self.preprocessor_, self._compute_block_grid(scan), self.layers_
        return predict_layer_masks(*inputs, probabilities=probabilities, quality=quality)

    def predict_image(
        self,
        image: Any,
        probabilities: bool = False,
        *,
        check_input: bool = True,
        quality: bool = True,
    ) -> tuple[Any, Any]:
        """Segment one image, with or without its probabilities, in one pass.

        Parameters
        ----------
        image : Image, path or array
            The scan.
        probabilities : bool, default=False
            Whether to return the probabilities too.
        check_input : bool, default=True
            Whether to raise ValueError for an out-of-distribution scan.
        quality : bool, default=True
            Whether to estimate the quality, and issue a `QualityWarning` for a flagged mask.

        Returns
        -------
        mask : Segmentation or TimeSeries
            The structures, on the image's original grid.
        probabilities : Image, TimeSeries or None
            One channel for each of `classes_`, on the same grid.

        Raises
        ------
        ValueError
            As in `segment`.
        """
        prediction = self.segment(
            image, probabilities=probabilities, check_input=check_input, quality=quality
        )
        warn_about_flags({prediction.mask.title: prediction.quality})
        return prediction.mask, prediction.probabilities

    def predict(self, X: Any, *, check_input: bool = True, quality: bool = True) -> list[Any]:
        """Segment images.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            The scans, as in `fit`.
        check_input : bool, default=True
            Whether to raise ValueError for an out-of-distribution scan.
        quality : bool, default=True
            Whether to estimate the quality, and issue a `QualityWarning` for a flagged mask.

        Returns
        -------
        list of Segmentation or TimeSeries
            Each image's mask, on its original grid, with the training labels' values.

        Raises
        ------
        ValueError
            As in `segment`.
        """
        sources = self._iter_sources(X)
        masks: list[Any] = PredictionList()
        for index, source in enumerate(sources):
            prediction = self.segment(source, check_input=check_input, quality=quality)
            warn_about_flags({prediction.mask.name or f"X[{index}]": prediction.quality})
            masks.append(prediction.mask)
        return masks

    def predict_proba(self, X: Any, *, check_input: bool = True) -> list[Any]:
        """Estimate the class probabilities whose argmax is the mask before post-processing.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            The scans, as in `fit`.
        check_input : bool, default=True
            Whether to raise ValueError for an out-of-distribution scan.

        Returns
        -------
        list of Image or TimeSeries
            For each image, one channel for each of `classes_`, on its original grid. With several
            layers they do not sum to 1.

        Raises
        ------
        ValueError
            As in `segment`.
        """
        sources = self._iter_sources(X)
        return PredictionList(
            self.predict_image(x, True, check_input=check_input, quality=False)[1] for x in sources
        )

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean Dice over the images and the foreground classes.

        Parameters
        ----------
        X : path-like, Layout, sequence or dict
            The scans, as in `fit`.
        y : path-like or sequence, optional
            Their reference labels, as in `fit`.

        Returns
        -------
        float
            From 0 to 1.
        """
        check_is_fitted(self)
        sources = CaseSources.from_inputs(X, y).select_labelled().select_scorable()
        scans, y_true = read_as_fitted(self, sources.images, sources.labels)
        # A structure that training never saw counts as missed.
        values = set(self.classes_.tolist()).union(*(mask.values for mask in y_true))
        ignore_label = y_true[0].ignore_label
        labels = sorted(values - {int(self.classes_[0]), ignore_label})
        y_pred = self.predict(scans, check_input=False, quality=False)
        return mean_dice(y_true, y_pred, labels=labels, ignore_label=ignore_label)

    def was_trained_on(self, image: Any) -> bool:
        """Return whether a scan with exactly these values was among the labelled training scans.

        Parameters
        ----------
        image : Image, path or array
            The scan.

        Returns
        -------
        bool
            Always False for a model of format 1, which kept no record.
        """
        digests = map(compute_scan_digest, get_frames(self._read_scan(image)))
        return any(digest in self.scan_digests_ for digest in digests)

    def _read_scan(self, image: Any) -> Image | TimeSeries:
        check_is_fitted(self)
        scan = as_scan(image, self.channel_axis)
        scan = match_channel_count(scan, self.preprocessor_.n_channels_)
        reorder = partial(reorder_channels, names=self.channel_names_)
        return scan.map_frames(reorder) if isinstance(scan, TimeSeries) else reorder(scan)

    def _iter_sources(self, X: Any) -> Iterable[Any]:
        """Iterate over the scans in `X`, grouping a directory's files as in training."""
        check_is_fitted(self)
        find_images = partial(
            find_cases,
            n_channels=self.preprocessor_.n_channels_,
            channel_names=self.channel_names_,
            ndim=len(self.preprocessor_.spacing_),
        )
        return progress(CaseSources.from_inputs(X, find_images=find_images).images, "Segmenting")

    def summary(self) -> list[tuple[str, str]]:
        """Describe the fitted model's settings.

        Returns
        -------
        list of (str, str)
            Titles and texts for the input, the spacing, the method and the post-processing.
        """
        check_is_fitted(self)
        rows = summarize_input(self.preprocessor_, self.channel_names_)
        rows += summarize_layers(self.layers_, self.label_names_)
        for model in self.layer_segmenters_ or [self]:
            rows += [row for row in model._method_summary() if row not in rows]
        if self._uses_postprocess:
            rows += summarize_postprocessors(self.postprocessors_, len(self.preprocessor_.spacing_))
        return rows

    def __sklearn_tags__(self) -> Tags:
        bypass_label_encoding()
        # Not a classifier: an integer cv would then try to stratify label maps.
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
