"""Out-of-distribution detection for a segmenter's input scans."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sksegment.core import Image, check_positive
from sksegment.core._tags import ImageInputMixin

from ._image_statistics import ImageStatistics, compute_image_statistics
from ._ood_rules import find_modality_mismatch, find_rejection_reasons

_MIN_SCANS_FOR_OUTLIERS = 4
_MAX_REFERENCE_SCANS = 40


class UnexpectedScanError(ValueError):
    """A scan is out of distribution for a model: too different from its training scans."""


def make_rejection_error(title: str, reasons: Iterable[str]) -> UnexpectedScanError:
    """Create the error for the out-of-distribution scan `title`."""
    return UnexpectedScanError(
        f"{title} is out of distribution for this model: {'; '.join(reasons)}. To segment it "
        "anyway, use check_input=False (--no-input-check)."
    )


class InputCheck(ImageInputMixin, BaseEstimator):
    """Out-of-distribution detector that compares a scan with the training scans.

    A scan is rejected if its header states another modality, if any channel is blank or a mask, if
    the model expects CT in a channel whose intensities have another scale, or if its extent,
    contrast or texture is far from the training scans'. These statistics are robust to padding,
    bias fields, gamma changes and a somewhat smaller field of view. Only a few dozen summary
    statistics of each training scan are stored.

    Parameters
    ----------
    tolerance : float, default=1
        A multiplier of every threshold. Higher values reject fewer scans.

    Attributes
    ----------
    summaries_ : list of dict
        Each training scan's statistics.
    modalities_ : list of str
        Each training scan's modality, from its header or its intensities; "" if unknown.

    See Also
    --------
    QualityEstimator : Estimates the Dice of the masks of the scans that pass.

    Examples
    --------
    >>> import numpy as np
    >>> check = InputCheck().fit([Image(np.eye(8))])
    >>> check.objections(Image(np.eye(9))), check.objections(Image(np.zeros((8, 8))))
    ([], ['the scan is blank'])
    """

    def __init__(self, tolerance: float = 1) -> None:
        self.tolerance = tolerance

    def fit(self, images: Iterable[Image]) -> Self:
        """Compute the training scans' summary statistics.

        Parameters
        ----------
        images : iterable of Image
            The scans as they were read, before preprocessing.

        Returns
        -------
        self
            The fitted check.

        Raises
        ------
        ValueError
            If `tolerance` is not positive.
        """
        check_positive(self.tolerance, "tolerance")
        self.summaries_: list[dict[str, Any]] = []
        self.modalities_: list[str] = []
        for image in images:
            self.partial_fit(image)
        return self

    def partial_fit(self, image: Image) -> Self:
        """Add one training scan.

        Parameters
        ----------
        image : Image
            The scan as it was read, before preprocessing.

        Returns
        -------
        self
            The fitted check.
        """
        if not hasattr(self, "summaries_"):
            self.fit([])
        statistics = compute_image_statistics(image)
        self.summaries_.append(statistics._asdict())
        inferred_modality = "CT" if statistics.is_ct[0] else ""
        self.modalities_.append(image.header.get("modality") or inferred_modality)
        return self

    @property
    def modality(self) -> str:
        """The training scans' most common modality, or "" if it is unknown."""
        return Counter(self.modalities_).most_common(1)[0][0]

    def check(self, image: Image) -> None:
        """Raise an error if a scan is out of distribution.

        Parameters
        ----------
        image : Image
            The scan as it was read.

        Raises
        ------
        UnexpectedScanError
            If `objections` returns any reasons. The message names the scan and lists them.
        """
        if reasons := self.objections(image):
            raise make_rejection_error(image.title, reasons)

    def objections(self, image: Image) -> list[str]:
        """Return the reasons for rejecting a scan as out of distribution.

        Parameters
        ----------
        image : Image
            The scan as it was read.

        Returns
        -------
        list of str
            The reasons; empty if the scan passes. A different number of axes or channels is not
            reported here, since the preprocessor rejects it.

        Raises
        ------
        NotFittedError
            If the check is not fitted.
        """
        check_is_fitted(self)
        # The header of a scan with several channels describes only one of them.
        modality = image.header.get("modality") if image.n_channels == 1 else None
        if reasons := find_modality_mismatch(modality, self.modalities_):
            return reasons
        training = [ImageStatistics(**summary) for summary in self.summaries_]
        return find_rejection_reasons(compute_image_statistics(image), training, self.tolerance)

    def outliers(self) -> dict[int, list[str]]:
        """Find the outliers among the training scans, by a leave-one-out check.

        Returns
        -------
        dict of int to list of str
            The rejection reasons by scan index. Empty if there are fewer than four scans.

        Raises
        ------
        NotFittedError
            If the check is not fitted.
        """
        check_is_fitted(self)
        scans = [ImageStatistics(**summary) for summary in self.summaries_]
        shapes = {scan.texture.shape + scan.extent.shape for scan in scans}
        if len(scans) < _MIN_SCANS_FOR_OUTLIERS or len(shapes) > 1:
            return {}
        reference_indices = range(0, len(scans), 1 + len(scans) // _MAX_REFERENCE_SCANS)
        reasons_by_index = {
            index: find_rejection_reasons(
                scan, [scans[i] for i in reference_indices if i != index], self.tolerance
            )
            for index, scan in enumerate(scans)
        }
        return {index: reasons for index, reasons in reasons_by_index.items() if reasons}
