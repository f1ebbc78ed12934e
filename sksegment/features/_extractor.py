"""The transformer that computes feature vectors for voxels."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Protocol, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from sksegment import plugins
from sksegment.core import (
    Image,
    Voxels,
    check_axes_and_channels,
    check_choice,
    limit_threads,
    map_threads,
    n_workers,
)
from sksegment.core._rows import restore_rows
from sksegment.core._tags import ImageInputMixin

from ._families import FeatureFamily
from ._passes import FeatureColumn, plan_passes, run_passes
from ._slabs import RowChunk, Slab, split_table

#: The candidate features of Prasoon (2014): 139 columns at three scales in 3D.
THESIS_FEATURES = (
    "intensity",
    "position",
    "smoothed",
    "derivatives",
    "hessian_eigenvalues",
    "hessian_eigenvectors",
    "structure_eigenvalues",
    "structure_eigenvectors",
    "third_order_gradient",
)


class _FeatureCache(Protocol):
    def compute_key(self, image: Image, indices: np.ndarray, columns: list) -> str: ...
    def load_features(self, key: str) -> np.ndarray | None: ...
    def store_features(self, key: str, values: np.ndarray, *, is_dense: bool) -> None: ...


#: The feature cache, which is set while a hyperparameter search runs.
active_feature_cache: ContextVar[_FeatureCache | None] = ContextVar(
    "active_feature_cache", default=None
)


class VoxelFeatureExtractor(ImageInputMixin, TransformerMixin, BaseEstimator):
    """Compute Gaussian scale-space features for each voxel.

    Only the requested rows and columns are computed, and a voxel's values do not depend
    on the other rows. Images are reflect-padded. Inside ``joblib.parallel_config``, a
    table's images are distributed among its workers, such as those of a Dask cluster.

    Parameters
    ----------
    scales : sequence of float, optional
        The Gaussians' standard deviations in millimetres. The default is 1, 2 and 4 times the
        training images' finest spacing.
    features : sequence of str or FeatureFamily, optional
        Families, or their names from ``sksegment.plugins.names("features")``; only a name can be
        saved. The default is ``THESIS_FEATURES``, from Prasoon (2014).
    columns : sequence of int or str, optional
        Compute only these of the families' columns, in this order.
    scale_unit : {"mm", "voxel"}, default="mm"
        With "voxel", `scales` are multiples of the training images' finest spacing, which suits a
        method that must work on any data. They are still fixed in millimetres by `fit`.
    channels : sequence of int, optional
        The channels to compute features for. The default is all of them.
    n_jobs : int, optional
        The maximum number of threads. The default is every core.

    Attributes
    ----------
    scales_ : tuple of float
        The scales in millimetres.
    feature_groups_ : list of list of int
        Output columns that belong together, such as a vector's components, for feature selection.
    ndim_ : int
        The number of spatial axes.
    n_channels_ : int
        The number of channels.

    See Also
    --------
    FeatureFamily : Defines further features.
    FloatingFeatureSelector : Selects among the columns.

    References
    ----------
    A. Prasoon, *Deep Feature Learning and Cascaded Classifier for Large Scale Data*, PhD thesis,
    University of Copenhagen, 2014, section 3.3.1.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Image, Voxels
    >>> voxels = Voxels.from_image(Image(np.zeros((8, 8, 8))))
    >>> VoxelFeatureExtractor().fit_transform(voxels).shape
    (512, 139)
    >>> extractor = VoxelFeatureExtractor(scales=(1, 2.5), features=["smoothed"]).fit(voxels)
    >>> extractor.get_feature_names_out().tolist()
    ['smoothed_1mm', 'smoothed_2.5mm']
    """

    def __init__(
        self,
        scales: Sequence[float] | None = None,
        features: Sequence[str | FeatureFamily] | None = None,
        columns: Sequence[int | str] | None = None,
        scale_unit: str = "mm",
        channels: Sequence[int] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.scales = scales
        self.features = features
        self.columns = columns
        self.scale_unit = scale_unit
        self.channels = channels
        self.n_jobs = n_jobs

    def fit(self, X: Voxels, y: object = None) -> Self:
        """Determine the scales in millimetres and the output columns.

        Parameters
        ----------
        X : Voxels
            The training rows.
        y : array-like, optional
            Not used.

        Returns
        -------
        self
            The fitted extractor.

        Raises
        ------
        TypeError
            If `X` is not `Voxels`.
        ValueError
            If `scales`, `features`, `columns`, `scale_unit` or `channels` is invalid.
        """
        X = restore_rows(X)
        image = _get_first_image(X)
        self.ndim_ = image.ndim
        self.n_channels_ = image.n_channels
        check_choice(self.scale_unit, "scale_unit", ("mm", "voxel"))
        scales = np.array((1, 2, 4) if self.scales is None else self.scales, dtype=float, ndmin=1)
        if not 0 < len(set(scales[np.isfinite(scales) & (scales > 0)])) == scales.size:
            raise ValueError(f"scales must be distinct positive numbers; got {self.scales!r}.")
        if self.scales is None or self.scale_unit == "voxel":
            scales *= np.median([min(image.spacing) for image in X.images])
        self.scales_ = tuple(scales.tolist())
        if self.channels is not None and not set(self.channels) <= set(range(self.n_channels_)):
            raise ValueError(f"channels must be below {self.n_channels_}; got {self.channels!r}.")
        groups = defaultdict(list)
        for index, column in enumerate(self._get_columns()):
            groups[column.group].append(index)
        self.feature_groups_ = list(groups.values())
        return self

    def transform(self, X: Voxels) -> np.ndarray:
        """Compute the features.

        Parameters
        ----------
        X : Voxels
            The rows, of any spacing.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            Float32 values, column-major.

        Raises
        ------
        TypeError
            If `X` is not `Voxels`.
        ValueError
            If the images differ from the training images in axes or channels, contain NaN or
            infinity, or have so fine a spacing that a scale exceeds 256 voxels.
        """
        check_is_fitted(self)
        X = restore_rows(X)
        check_axes_and_channels(_get_first_image(X), self.ndim_, self.n_channels_)
        # The cache's keys identify a family by its name.
        has_names = all(isinstance(item, str) for item in self._list_features())
        store = active_feature_cache.get() if has_names else None
        if store is None and len(X.images) > 1 and n_workers() > 1:
            return self._compute_on_workers(X).T
        with limit_threads(self.n_jobs):
            return self._compute_features(X, store).T

    def _compute_on_workers(self, X: Voxels) -> np.ndarray:
        out = np.empty((len(self._get_columns()), len(X)), dtype=np.float32)
        image_rows = list(X.by_image())
        results = Parallel(return_as="generator")(
            delayed(self._compute_features)(Voxels([image], [indices]))
            for image, _, indices in image_rows
        )
        for (_, rows, _), values in zip(image_rows, results, strict=True):
            out[:, rows] = values
        return out

    def _compute_features(self, X: Voxels, store: _FeatureCache | None = None) -> np.ndarray:
        columns = self._get_columns()
        passes = plan_passes(columns)
        out = np.empty((len(columns), len(X)), dtype=np.float32)

        def compute_chunk(chunk: RowChunk, indices: np.ndarray) -> None:
            is_first = True if X.block else np.diff(indices, prepend=-1) > 0
            if np.all(is_first):
                run_passes(passes, Slab(chunk.image, indices), out, chunk.rows)
                return
            # The filters require unique voxels; a resampler may have repeated some.
            unique_values = np.empty((len(columns), np.count_nonzero(is_first)), dtype=np.float32)
            run_passes(passes, Slab(chunk.image, indices[is_first]), unique_values, slice(0, None))
            out[:, chunk.rows] = unique_values[:, np.cumsum(is_first) - 1]

        def load_or_compute_chunk(chunk: RowChunk) -> None:
            indices = chunk.get_indices()
            if store is None:
                compute_chunk(chunk, indices)
                return
            names = [(c.family, c.name, c.channel, c.scale) for c in columns]
            key = store.compute_key(chunk.image, indices, names)
            if (values := store.load_features(key)) is not None:
                out[:, chunk.rows] = values
            else:
                compute_chunk(chunk, indices)
                store.store_features(key, out[:, chunk.rows], is_dense=X.block is not None)

        map_threads(load_or_compute_chunk, split_table(X, len(columns)))
        return out

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the output column names.

        Parameters
        ----------
        input_features : None
            Not used.

        Returns
        -------
        ndarray of str
            Names such as ``dxy_2mm``, prefixed like ``channel1_`` if there are several channels.
        """
        check_is_fitted(self)
        return np.array([column.label for column in self._get_columns()], dtype=object)

    def _list_features(self) -> Sequence[str | FeatureFamily]:
        features = THESIS_FEATURES if self.features is None else self.features
        return [features] if isinstance(features, str | FeatureFamily) else features

    def _load_families(self) -> dict[str, FeatureFamily]:
        """Return the families by name; one that is given as an object is named by its index."""
        return dict(
            (f"features[{index}]", item)
            if isinstance(item, FeatureFamily)
            else (item, plugins.load("features", item))
            for index, item in enumerate(self._list_features())
        )

    def _get_columns(self) -> list[FeatureColumn]:
        columns = [
            column
            for name, family in self._load_families().items()
            for column in self._iter_family_columns(name, family)
        ]
        if self.columns is not None:
            columns_by_key: dict[int | str, FeatureColumn] = {c.label: c for c in columns}
            columns_by_key.update(enumerate(columns))
            if any(
                key not in columns_by_key or isinstance(key, bool | np.bool_)
                for key in self.columns
            ):
                raise ValueError(
                    f"columns must be feature names or indices below {len(columns)}; "
                    f"got {self.columns!r}."
                )
            columns = [columns_by_key[key] for key in self.columns]
        if not columns:
            raise ValueError("features and columns must leave at least one column.")
        return columns

    def _iter_family_columns(
        self, family_name: str, family: FeatureFamily
    ) -> Iterator[FeatureColumn]:
        names = family.columns(self.ndim_)
        selected_channels = range(self.n_channels_) if self.channels is None else self.channels
        channels = selected_channels if family.per_channel else [0]
        for channel, scale in itertools.product(
            channels, self.scales_ if family.per_scale else [0]
        ):
            prefix = f"channel{channel}_" if family.per_channel and self.n_channels_ > 1 else ""
            suffix = f"_{scale:g}mm" if family.per_scale else ""
            for k, (name, orders) in enumerate(names.items()):
                # As in Prasoon (2014), a vector is one group, and a scalar is grouped across
                # scales.
                group = (family_name, channel, scale * (len(names) > 1), k // self.ndim_)
                yield FeatureColumn(
                    prefix + name + suffix,
                    family_name,
                    family.compute,
                    name,
                    channel,
                    scale,
                    orders,
                    group,
                )


def _get_first_image(X: object) -> Image:
    if not isinstance(X, Voxels):
        raise TypeError(
            f"VoxelFeatureExtractor takes Voxels; got {type(X).__name__}. Use Voxels.from_image, "
            "sample_voxels or Segmenter."
        )
    return X.images[0]
