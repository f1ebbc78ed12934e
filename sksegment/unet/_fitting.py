"""Set up a training run from a `UNetSegmenter`'s parameters, and schedule its events."""

import hashlib
import inspect
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import joblib
import numpy as np

from sksegment._torch import use_deterministic_cudnn
from sksegment.augmentation import Augmentation
from sksegment.core import Image, map_threads
from sksegment.postprocessing import MaskPostProcessor
from sksegment.segmenter import TrainingSet

from ._adapter import NetworkAdapter
from ._batches import BatchSource, split_batch_size
from ._checkpoint import Checkpoint
from ._crop_extractor import CropExtractor
from ._examples import Example, is_scribbled
from ._flips import find_paired_axes, select_flip_axes
from ._inference import TiledPredictor
from ._layout import estimate_crop_cost
from ._loss import SegmentationCriterion
from ._parameters import resolve_augmentation
from ._planning import (
    DEFAULT_BATCH_SIZES,
    compute_crop_count,
    scale_augmentation,
    select_augmentation_strength,
)
from ._screening import FittedScreener
from ._self_training import make_pseudo_labelled_examples
from ._training import Schedule, TrainingRun
from ._volumes import ProbabilityBlocks, Volume, VolumeAxes, pad_to_3d

#: The fractions of the schedule after which flips are tested, and the crops in a test.
_FLIP_TEST_FRACTIONS, _FLIP_TEST_BATCH_COUNT = (0.08, 0.22), 6
#: A test on whole slices enlarges the crops by at most these factors.
_MAX_FLIP_TEST_SCALE = 3, 3, 1
#: Where scans come in any pose and training makes few passes over them, this fraction of the crops
#: gets a random pose. The others keep their own, which is learnt sooner than all eight.
_RANDOM_POSE_FRACTION = 0.4
#: The fraction after which held-out scans are scored and join the training; lower if they are many.
_VALIDATION_FRACTION, _EARLY_VALIDATION_FRACTION = 0.6, 0.35
#: A network is far from its final accuracy before this many steps, so short runs validate later.
_MIN_VALIDATION_STEPS, _MAX_VALIDATION_FRACTION = 800, 0.85
_MAX_HELD_OUT = 10
#: The fractions after which pseudo-labels are renewed, each with the fraction of them that is used.
_PSEUDO_LABEL_ROUNDS = (0.25, 0.6), (0.5, 0.75), (0.75, 0.9)
#: One round labels at most this fraction of the voxels that the whole run trains on.
_PSEUDO_LABEL_VOXEL_FRACTION = 0.12
_SEMI_SUPERVISED_STEP_FACTOR, _CUTMIX_PROBABILITY = 1.7, 0.5
_SCRIBBLE_EDGE_WEIGHT = 8
#: A warm start's fraction of the default steps, and of the learning rate.
_WARM_START_STEP_FACTOR, _WARM_START_RATE_FACTOR = 0.2, 0.5
#: From this fraction of the schedule, batch normalisation uses its running statistics. A 3D shard
#: has two crops, whose own statistics are far from those.
_FREEZE_FRACTIONS = {2: 0.9, 3: 0.5}
#: With this many outputs, the loss is computed on one voxel in each block of the stem's stride.
_MIN_OUTPUTS_TO_SUBSAMPLE = {2: 8, 3: 3}
#: Below this fraction of a full-sized crop's cost, a step's time is mostly fixed overhead.
_SMALL_CROP_COST = 0.3
#: CT has an absolute scale, so its intensities are augmented less.
_CT_STRENGTH = 0.3
#: The fraction of `max_minutes` that is left for what follows the last step.
_TIME_RESERVE_FRACTION = 0.02
#: The parameters that may differ between a run and its resumption.
_RESUMABLE_PARAMS = {"checkpoint", "n_jobs", "callbacks", "criterion", "network", "max_minutes"}


class FitResult(NamedTuple):
    """What training decided, beside the network's weights."""

    step_count: int
    history: list[dict[str, float]]
    flip_axes: Sequence[int]
    augmentation: Augmentation


@dataclass
class UNetFitter:
    """Trains a network on examples, with validation, flip selection and self-training on the way.

    `params` are the estimator's. `make_predictor` takes a network and its flip axes.
    """

    params: Mapping[str, Any]
    training: TrainingSet
    examples: list[Example]
    axes: VolumeAxes
    screener: FittedScreener
    make_predictor: Callable[[NetworkAdapter, Sequence[int]], TiledPredictor]
    get_postprocessors: Callable[[], Sequence[MaskPostProcessor]]
    start_time: float

    def fit_network(
        self,
        adapter: NetworkAdapter,
        crop_shape: tuple[int, ...],
        flip_axes: Sequence[int],
        normalization: Sequence[str | None],
        rng: np.random.RandomState,
    ) -> FitResult:
        """Train `adapter` in place. Shapes and axes are a volume's three."""
        params, examples = self.params, self.examples
        self._is_ct = "ct" in normalization
        count = min(math.ceil(params["validation_fraction"] * len(examples)), _MAX_HELD_OUT)
        self._held_out = self.training.hold_out(count, rng)
        self._seed = int(rng.randint(2**31 - 1))
        batch_size = params["batch_size"] or DEFAULT_BATCH_SIZES[adapter.ndim]
        crop_cost = estimate_crop_cost(crop_shape, adapter.first_stride)
        crop_count, has_small_crops = (
            self._count_crops(adapter.first_stride, crop_cost),
            crop_cost < _SMALL_CROP_COST,
        )
        self._trained_voxels = crop_count * math.prod(crop_shape)
        self._derived_strength = select_augmentation_strength(
            examples, crop_shape, crop_count, adapter.ndim
        )
        criterion = self._make_criterion()
        extractor = CropExtractor(
            crop_shape,
            pad_to_3d(adapter.first_stride),
            adapter.ndim == 2,
            adapter.n_context_slices,
            criterion.layer_sizes,
            self._make_augmentation(),
            [_CT_STRENGTH if rule == "ct" else 1 for rule in normalization],
            flip_axes,
        )
        subsample_outputs = (
            sum(criterion.layer_sizes) >= _MIN_OUTPUTS_TO_SUBSAMPLE[adapter.ndim]
            and adapter.device.type == "cpu"
            and not (has_small_crops or criterion.edge_weight or params["criterion"])
        )
        self._batches = BatchSource(
            [example for index, example in enumerate(examples) if index not in self._held_out],
            extractor,
            split_batch_size(batch_size, adapter.ndim),
            params["foreground_share"],
            subsample_outputs,
            adapter.device,
            self._seed,
        )
        checkpoint = params["checkpoint"] and Checkpoint(
            params["checkpoint"], self._compute_fingerprint(adapter)
        )
        schedule = self._make_schedule(math.ceil(crop_count / batch_size), adapter.ndim)
        run = TrainingRun(
            adapter, self._batches, criterion, schedule, params["callbacks"], checkpoint
        )
        self._schedule_events(run)
        history = run.run()
        if checkpoint:
            checkpoint.path.unlink(missing_ok=True)
        return FitResult(
            run.step, history, self._batches.extractor.flip_axes, extractor.augmentation
        )

    @property
    def _is_warm_start(self) -> bool:
        return self.training.previous_layers is not None

    def _count_crops(self, first_stride: Sequence[int], crop_cost: float) -> float:
        count = self.params["effort"] * compute_crop_count(self.examples, first_stride, crop_cost)
        count *= _WARM_START_STEP_FACTOR if self._is_warm_start else 1
        return count * (_SEMI_SUPERVISED_STEP_FACTOR if self.training.unlabelled else 1)

    def _make_augmentation(self) -> Augmentation:
        strength = self.params["augmentation_strength"]
        if strength == "auto":
            strength = self._derived_strength
        return scale_augmentation(resolve_augmentation(self.params["augmentation"]), strength)

    def _make_criterion(self) -> SegmentationCriterion:
        edge_weight, criterion = self.params["edge_weight"], self.params["criterion"]
        if edge_weight == "auto":
            scribbled = map_threads(lambda example: is_scribbled(example.layers[0]), self.examples)
            edge_weight = _SCRIBBLE_EDGE_WEIGHT * (sum(scribbled) > len(scribbled) / 2)
        layer_sizes = [len(layer) for layer in self.training.layers]
        layer_loss: Any = criterion() if inspect.isclass(criterion) else criterion
        return SegmentationCriterion(layer_sizes, edge_weight, layer_loss)

    def _make_schedule(self, step_count: int, ndim: int) -> Schedule:
        params, max_seconds = self.params, math.inf
        if params["max_minutes"] is not None:
            elapsed_seconds = time.monotonic() - self.start_time
            max_seconds = 60 * params["max_minutes"] * (1 - _TIME_RESERVE_FRACTION)
            max_seconds = max(max_seconds - elapsed_seconds, 1e-3)
        rate_factor = _WARM_START_RATE_FACTOR if self._is_warm_start else 1
        rate = params["learning_rate"] * rate_factor
        return Schedule(
            step_count, rate, params["weight_decay"], _FREEZE_FRACTIONS[ndim], max_seconds
        )

    def _compute_fingerprint(self, adapter: NetworkAdapter) -> str:
        """Hash all that determines the run: the parameters, the initial weights and the data."""
        settings = {k: v for k, v in self.params.items() if k not in _RESUMABLE_PARAMS}
        digest = hashlib.sha256(joblib.hash([settings, self._seed, self._held_out]).encode())
        arrays = [*adapter.get_weights().values(), *(x.array for x in self.training.unlabelled)]
        for example in self.examples:
            arrays += [example.volume.values, *example.layers, example.annotated]
        for array in arrays:
            digest.update(np.ravel(array, "K").data)
        return digest.hexdigest()

    def _schedule_events(self, run: TrainingRun) -> None:
        if self.params["mirror_axes"] == "auto" and not self._is_warm_start:
            for index, fraction in enumerate(_FLIP_TEST_FRACTIONS):
                run.schedule_event(fraction, partial(self._test_flips, index))
        if self.training.unlabelled:
            run.schedule_event(_PSEUDO_LABEL_ROUNDS[0][0], self._validate_network)
            for index, (fraction, _) in enumerate(_PSEUDO_LABEL_ROUNDS):
                run.schedule_event(fraction, partial(self._renew_pseudo_labels, index))
        else:
            fraction = self._select_validation_fraction(run.schedule.step_count)
            run.schedule_event(fraction, self._validate_network)

    def _select_validation_fraction(self, step_count: int) -> float:
        if self._is_warm_start:
            return _EARLY_VALIDATION_FRACTION
        holds_out_many = len(self._held_out) > 0.15 * len(self.examples)
        earliest = _EARLY_VALIDATION_FRACTION if holds_out_many else _VALIDATION_FRACTION
        return min(max(earliest, _MIN_VALIDATION_STEPS / step_count), _MAX_VALIDATION_FRACTION)

    def _test_flips(self, index: int, adapter: NetworkAdapter) -> None:
        batches, rng = self._batches, np.random.default_rng([index, self._seed])
        extractor = replace(batches.extractor, augmentation=Augmentation(0))
        paired_axes, batch_count = find_paired_axes(self.examples), _FLIP_TEST_BATCH_COUNT
        # Thick MRI slices are often planned at an angle, so their anatomy comes in any pose.
        any_pose = self.axes.slice_axis is not None and not (self._is_ct or paired_axes)
        if any_pose:
            shapes = [example.volume.shape for example in self.examples]
            factors = np.round(np.median(shapes, axis=0) / extractor.shape + 0.25).astype(int)
            factors = factors.clip(1, _MAX_FLIP_TEST_SCALE)
            extractor = replace(extractor, shape=tuple((factors * extractor.shape).tolist()))
            batch_count //= 2 if factors.max() > 1 else 1
        size = DEFAULT_BATCH_SIZES[adapter.ndim]
        crops = [
            extractor.extract_crops(batches.sample_locations(rng, size), rng)
            for _ in range(batch_count)
        ]
        with use_deterministic_cudnn():
            axes = select_flip_axes(adapter, crops, list(extractor.layer_sizes), any_pose)
        flip_axes = sorted({*extractor.flip_axes, *axes} - paired_axes)
        fraction = _RANDOM_POSE_FRACTION if any_pose and self._derived_strength <= 1 else 1
        batches.extractor = replace(
            batches.extractor, flip_axes=flip_axes, flip_eligible_fraction=fraction
        )

    def _validate_network(self, adapter: NetworkAdapter) -> None:
        """Score the held-out scans, and then train on them too."""
        predictor = self.make_predictor(adapter, self._batches.extractor.flip_axes)

        def predict_example(index: int) -> ProbabilityBlocks:
            example = self.examples[index]
            return self.axes.to_image_axes(
                predictor.predict_blocks(example.volume, example.context)
            )

        self.training.validate(self._held_out, predict_example)
        self._batches.set_examples(self.examples)

    def _renew_pseudo_labels(self, index: int, adapter: NetworkAdapter) -> None:
        batches = self._batches
        predictor = self.make_predictor(adapter, batches.extractor.flip_axes)

        def predict_image(image: Image) -> tuple[Volume, Volume | None, ProbabilityBlocks]:
            volume = self.axes.to_volume(image)
            context = self.screener.predict_context(image, self.axes)
            return volume, context, predictor.predict_blocks(volume, context)

        examples = make_pseudo_labelled_examples(
            self.training.unlabelled,
            predict_image,
            self.training.layers,
            self.get_postprocessors(),
            _PSEUDO_LABEL_VOXEL_FRACTION * self._trained_voxels,
            _PSEUDO_LABEL_ROUNDS[index][1],
            np.random.default_rng([index, self._seed, 1]),
        )
        if any(example.foreground_size for example in examples):
            batches.extractor = replace(batches.extractor, cutmix_probability=_CUTMIX_PROBABILITY)
            batches.set_examples(self.examples, examples)
