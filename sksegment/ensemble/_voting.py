"""The soft-voting ensemble of segmenters."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Bunch, check_random_state, check_scalar

from sksegment._cases import LabelOptions, LoadedCases, MemmapStore
from sksegment.core import Image, Seed, check_count, progress
from sksegment.postprocessing import MaskPostProcessor
from sksegment.preprocessing import ImagePreprocessor
from sksegment.preprocessing._grid import WorkingGrid
from sksegment.segmenter import BaseSegmenter, TrainingSet
from sksegment.segmenter._postprocessor_selection import resolve_postprocessors
from sksegment.segmenter._summary import summarize_input
from sksegment.segmenter._training_set import Blocks
from sksegment.segmenter._validation import MAX_VALIDATION_SCANS

from ._averaging import average_predictions, is_same_grid
from ._members import fit_member, name_members, select_members, store_prediction

_SEED_COUNT = 2**32


class VotingSegmenter(BaseSegmenter):
    """Average the probabilities of several segmenters (soft voting).

    The members may differ in method and preprocessor. They hold out the same scans, on which the
    average is post-processed and validated as any segmenter's prediction is. Label options, such
    as `ignore_label`, are set here and not on the members.

    Parameters
    ----------
    estimators : list of (str, segmenter), or list of segmenters
        The members, which are cloned. Their parameters are set as ``name__parameter``, and "drop"
        removes one. Without names, they are named as in `make_pipeline`.
    weights : array-like of shape (n_estimators,), optional
        Each member's weight in the average. The default is equal weights.
    postprocess : "auto" or sequence of mask post-processors or their names, default="auto"
        Steps to apply to the ensemble's mask. "auto" selects them as `Segmenter` does.
    validation_fraction : float, default=0.15
        The fraction of images, up to 10, that every member holds out. A member that does not
        validate, such as an atlas, is fitted a second time without them.
    warm_start : bool, default=False
        Whether `fit` fine-tunes the fitted members, which must all support it.
    preprocessor : ImagePreprocessor, optional
        Replaces every member's preprocessor. By default each keeps its own.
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
        How to treat a structure that is missing from a case's labels, as for `Segmenter`.
    random_state : int, RandomState or None, default=None
        Seeds the choice of held-out images, and every member whose ``random_state`` is None.

    Attributes
    ----------
    estimators_ : list of BaseSegmenter
        The fitted members, without those that are dropped or have a weight of 0. Each is a
        complete segmenter, with its own held-out Dice.
    estimator_names_ : list of str
        Their names.
    weights_ : ndarray
        Their weights, which sum to 1.
    postprocessors_ : list
        The post-processors in use.

    See Also
    --------
    sksegment.segmenter.BaseSegmenter : The attributes that all segmenters have.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import make_segmenter
    >>> images = [np.eye(16, k=shift) for shift in range(6)]
    >>> labels = [image > 0 for image in images]
    >>> members = [(f"seed{n}", make_segmenter("perceptron", random_state=n)) for n in (0, 1)]
    >>> VotingSegmenter(members, random_state=0).fit(images, labels).score(images, labels)
    1.0
    """

    _handles_layers = True
    _uses_postprocess = True

    estimators_: list[BaseSegmenter]
    estimator_names_: list[str]
    weights_: np.ndarray

    def __init__(
        self,
        estimators: Sequence[Any],
        weights: ArrayLike | None = None,
        *,
        postprocess: Any = "auto",
        validation_fraction: float = 0.15,
        warm_start: bool = False,
        preprocessor: ImagePreprocessor | None = None,
        ignore_label: int | None = None,
        label_threshold: float | None = None,
        structures: Any = None,
        channel_axis: int | None = None,
        label_names: Mapping[int, str] | None = None,
        missing_labels: str = "auto",
        random_state: Seed = None,
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.postprocess = postprocess
        self.validation_fraction = validation_fraction
        self.warm_start = warm_start
        self.preprocessor = preprocessor
        self.ignore_label = ignore_label
        self.label_threshold = label_threshold
        self.structures = structures
        self.channel_axis = channel_axis
        self.label_names = label_names
        self.missing_labels = missing_labels
        self.random_state = random_state

    @classmethod
    def from_seeds(cls, segmenter: BaseSegmenter, n_seeds: int) -> Self:
        """Build an ensemble of copies of one segmenter that differ in ``random_state``.

        Parameters
        ----------
        segmenter : BaseSegmenter
            The template. The ensemble takes over its label options, mask post-processors,
            validation fraction and seed; an integer seed is also the first member's.
        n_seeds : int
            The number of members, which are named ``member1``, ``member2`` and so on.

        Returns
        -------
        VotingSegmenter
            The unfitted ensemble.

        Raises
        ------
        ValueError
            If `n_seeds` is below 1, or `segmenter` has no ``random_state``.
        """
        check_count(n_seeds, "n_seeds")
        params = clone(segmenter).get_params(deep=False)
        if "random_state" not in params:
            raise ValueError(
                f"{type(segmenter).__name__} has no random_state, so its copies would be identical."
            )
        seed = params["random_state"]
        options = LabelOptions.from_estimator(segmenter).get_changed_params()
        defaults = {name: LabelOptions().get_params()[name] for name in options}
        members = []
        for index in range(n_seeds):
            member_seed = (int(seed) + index) % _SEED_COUNT if isinstance(seed, Integral) else None
            member = clone(segmenter).set_params(random_state=member_seed, **defaults)
            members.append((f"member{index + 1}", member))
        postprocess = getattr(segmenter, "postprocess", None)
        if postprocess != "auto":  # The members apply the steps that change probabilities.
            steps = resolve_postprocessors(postprocess)
            postprocess = [step for step in steps if isinstance(step, MaskPostProcessor)]
        if "validation_fraction" in params:
            options["validation_fraction"] = params["validation_fraction"]
        return cls(members, postprocess=postprocess, random_state=seed, **options)

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members by name."""
        return Bunch(**dict(zip(self.estimator_names_, self.estimators_, strict=True)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters; a member's as ``name__parameter``.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the members and their parameters.

        Returns
        -------
        dict
            The values by name.
        """
        params = super().get_params(deep)
        for name, member in name_members(self.estimators) if deep else ():
            member_params = member.get_params() if isinstance(member, BaseSegmenter) else {}
            params |= {f"{name}__{key}": value for key, value in member_params.items()}
            params.setdefault(name, member)
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, or replace members, by the names that `get_params` returns.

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
            If a name is not a parameter.
        """
        self.estimators = params.pop("estimators", self.estimators)
        pairs = name_members(self.estimators)
        if any(name in params for name, _ in pairs):
            self.estimators = [(name, params.pop(name, member)) for name, member in pairs]
        return super().set_params(**params)

    def _select_members(self) -> tuple[dict[str, BaseSegmenter], np.ndarray]:
        return select_members(self.estimators, self.weights, list(self.get_params(deep=False)))

    def _fit_cases(
        self,
        previous: BaseSegmenter | None,
        cases: LoadedCases,
        channel_names: tuple[str, ...] | None,
        preprocessor: ImagePreprocessor | None,
        *arguments: Any,
        **fields: Any,
    ) -> None:
        # The first member's preprocessor describes the input, and selects the post-processors.
        first_member, *_ = self._select_members()[0].values()
        preprocessor = preprocessor or first_member.preprocessor
        super()._fit_cases(previous, cases, channel_names, preprocessor, *arguments, **fields)

    def _fit_method(
        self,
        cases: LoadedCases,
        training: TrainingSet,
        previous: BaseSegmenter | None,
        on_held_out: Callable[[Sequence[int]], None] | None,
    ) -> None:
        fraction = self.validation_fraction
        check_scalar(fraction, "validation_fraction", Real, min_val=0, max_val=0.9)
        if not all(isinstance(step, MaskPostProcessor) for step in self.postprocessors_):
            raise ValueError(
                f"postprocess must hold mask post-processors; got {self.postprocess!r}. Set a "
                "post-processor of probabilities on the members."
            )
        rng = check_random_state(self.random_state)
        count = min(math.ceil(fraction * len(training.images)), MAX_VALIDATION_SCANS)
        held_out = training.hold_out(count, rng)
        templates, self.weights_ = self._select_members()
        self.estimators_ = [
            self._prepare_member(name, template, rng, previous is not None)
            for name, template in templates.items()
        ]
        self.estimator_names_ = list(templates)
        with MemmapStore() as store:
            pairs = list(zip(self.estimators_, self.weights_, strict=True))
            results = [
                fit_member(member, weight, cases, training, held_out, store)
                for member, weight in progress(pairs, "Ensemble members")
            ]

            def predict_case(index: int) -> Blocks:
                predictions = [prediction for result in results for prediction in result[index]]
                grid = self._compute_block_grid(cases.images[index])
                return average_predictions(predictions, grid, self.layers_)

            if held_out:
                self._validate_model(
                    cases, training, set(), on_held_out, self, held_out, predict_case
                )
        for member in self.estimators_ if previous else ():
            member.set_params(warm_start=False)

    def _prepare_member(
        self, name: str, template: BaseSegmenter, rng: np.random.RandomState, is_warm_start: bool
    ) -> BaseSegmenter:
        """Return a seeded clone of `template`, or the fitted member with its parameters."""
        member = clone(template)
        params = member.get_params(deep=False)
        options = LabelOptions.from_estimator(self).get_params()
        for option, value in LabelOptions.from_estimator(member).get_changed_params().items():
            if not np.array_equal(value, options[option]):
                raise ValueError(f"Set {option} on VotingSegmenter, not on its member {name!r}.")
        params |= {option: value for option, value in options.items() if option in params}
        if self.preprocessor is not None:
            params["preprocessor"] = clone(self.preprocessor)
        if params.get("random_state", 0) is None:
            params["random_state"] = int(rng.randint(2**31 - 1))
        if is_warm_start:
            previous = self.named_estimators_.get(name)
            if "warm_start" not in params or type(previous) is not type(member):
                raise ValueError(
                    f"warm_start=True needs members that are fitted and support it; got {name!r}. "
                    "Set warm_start=False (omit --from) to train from scratch."
                )
            member, params["warm_start"] = previous, True
        return member.set_params(**params)

    def _compute_block_grid(self, scan: Image) -> WorkingGrid:
        """Return the members' common working grid, or else the scan's own grid."""
        first, *others = (member._compute_block_grid(scan) for member in self.estimators_)
        if all(is_same_grid(first, other) for other in others):
            return first
        return WorkingGrid(self.preprocessor_.conform(scan))

    def _iter_scan_blocks(self, scan: Image) -> Iterator[tuple[BaseSegmenter, Blocks]]:
        with MemmapStore() as store:
            predictions = [
                prediction
                for member, weight in zip(self.estimators_, self.weights_, strict=True)
                for prediction in store_prediction(member, scan, weight, store)
            ]
            yield (
                self,
                average_predictions(predictions, self._compute_block_grid(scan), self.layers_),
            )

    def _method_summary(self) -> list[tuple[str, str]]:
        """Describe each member, without the rows that the ensemble or an earlier member has."""
        input_rows = summarize_input(self.preprocessor_, self.channel_names_)
        rows = []
        for name, member, weight in zip(
            self.estimator_names_, self.estimators_, self.weights_, strict=True
        ):
            dice = list(member.validation_dice_.values())
            dice_text = f", held-out Dice {np.mean(dice):.3f}" if dice else ""
            rows.append((name, f"weight {weight:.2g}{dice_text}"))
            details = summarize_input(member.preprocessor_, self.channel_names_)
            for model in member.layer_segmenters_ or [member]:
                details += model._method_summary()
            rows += [
                (f"  {title}", text) for title, text in details if (title, text) not in input_rows
            ]
        return list(dict.fromkeys(rows))
