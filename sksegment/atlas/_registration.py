"""Label propagation: register an atlas to a target image with SimpleITK."""

import math
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from sksegment.core import require

from ._matching import AtlasMatch, find_foreground_center

if TYPE_CHECKING:
    import SimpleITK as sitk

_HISTOGRAM_BINS = 32
#: The minimum number of voxels along an axis that ITK's smoothing filters accept.
_MIN_AXIS_VOXELS = 4
#: The bounds of the "auto" parameters, and how they scale with the image's size.
_MAX_AUTO_LEVELS = 3
_MAX_AUTO_MESH_SIZE = 7
_VOXELS_PER_MESH_CELL = 8
_MAX_AUTO_SAMPLES = 8000
_MIN_AUTO_SAMPLES = 1500
_VOXELS_PER_SAMPLE = 8


class RegistrationSettings(NamedTuple):
    """`AtlasSegmenter`'s parameters of the same names, and a seed that is not 0."""

    n_levels: int | str
    mesh_size: int | str
    max_iter: int
    n_samples: int | str
    seed: int


def propagate_labels(
    target: np.ndarray,
    atlas: np.ndarray,
    codes: np.ndarray,
    spacing: tuple[float, ...],
    n_classes: int,
    match: AtlasMatch,
    settings: RegistrationSettings,
) -> np.ndarray:
    """Warp an atlas's class indices to class probabilities on the target's grid."""
    sitk = _import_sitk()
    probabilities = np.zeros((*target.shape, n_classes), dtype=np.float32)
    fixed = _to_itk(target, spacing)
    moving = _to_itk(atlas, spacing)
    transform = sitk.AffineTransform(target.ndim)
    fixed_center = (match.center * spacing)[::-1]
    moving_center = (find_foreground_center(atlas) * spacing)[::-1]
    transform.SetMatrix((np.eye(target.ndim) / match.zoom).ravel().tolist())
    transform.SetCenter(fixed_center.tolist())
    transform.SetTranslation((moving_center - fixed_center).tolist())

    # Air and padding carry no information, and would take most of the samples.
    body_box = _find_padded_box(target > target.min(), 0.05)
    if _can_register(target[body_box], atlas):
        _fit_affine(fixed[body_box[::-1]], moving, transform, settings)
    structures = _to_itk(codes > 0, spacing)
    box = _find_padded_box(
        sitk.GetArrayFromImage(_resample_image(structures, fixed, transform)) > 0, 0.1
    )
    region = fixed[box[::-1]]
    if _can_register(target[box], atlas):
        warp = _fit_bspline(region, moving, transform, settings)
        # A dense field is evaluated once, where the B-spline would be for every class.
        field = sitk.TransformToDisplacementFieldFilter()
        field.SetReferenceImage(region)
        transform = sitk.DisplacementFieldTransform(field.Execute(warp))
    for code in np.unique(codes[codes > 0]):
        warped = _resample_image(_to_itk(codes == code, spacing), region, transform)
        probabilities[box][..., code] = sitk.GetArrayFromImage(warped)
    probabilities[..., 0] = 1
    probabilities[box][..., 0] = np.clip(1 - probabilities[box][..., 1:].sum(axis=-1), 0, 1)
    return probabilities


def _import_sitk() -> ModuleType:
    return require("SimpleITK", "Registering an atlas")


def _to_itk(values: np.ndarray, spacing: tuple[float, ...]) -> sitk.Image:
    """Convert an array to a SimpleITK image, which lists the axes in reverse order."""
    image = _import_sitk().GetImageFromArray(values.astype(np.float32, copy=False))
    image.SetSpacing(spacing[::-1])
    return image


def _resample_image(image: sitk.Image, grid: sitk.Image, transform: sitk.Transform) -> sitk.Image:
    return _import_sitk().Resample(image, grid, transform, _import_sitk().sitkLinear, 0.0)


def _find_padded_box(mask: np.ndarray, margin_fraction: float) -> tuple[slice, ...]:
    """Return a mask's bounding box with a relative margin, or the whole grid if it is empty."""
    boxes = ndimage.find_objects(mask.view(np.uint8)) or [[slice(0, n) for n in mask.shape]]
    pads = [
        max(_MIN_AXIS_VOXELS, round(margin_fraction * (axis_slice.stop - axis_slice.start)))
        for axis_slice in boxes[0]
    ]
    return tuple(
        slice(max(axis_slice.start - pad, 0), min(axis_slice.stop + pad, size))
        for axis_slice, pad, size in zip(boxes[0], pads, mask.shape, strict=True)
    )


def _can_register(*images: np.ndarray) -> bool:
    return all(min(values.shape) >= _MIN_AXIS_VOXELS and np.ptp(values) > 0 for values in images)


def _compute_shrink_factors(size: tuple[int, ...], n_levels: int | str) -> list[int]:
    coarsest = max(1, min(size) // (2 * _MIN_AXIS_VOXELS))
    if isinstance(n_levels, str):
        return sorted(set(_compute_shrink_factors(size, _MAX_AUTO_LEVELS)), reverse=True)
    return [min(2**level, coarsest) for level in reversed(range(n_levels))]


def _make_registration_method(
    fixed: sitk.Image, settings: RegistrationSettings
) -> sitk.ImageRegistrationMethod:
    """Set up mutual information on a pyramid whose levels each halve the resolution."""
    method = _import_sitk().ImageRegistrationMethod()
    # With several threads the summation order varies between runs, and the mask with it.
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsMattesMutualInformation(_HISTOGRAM_BINS)
    method.SetInterpolator(_import_sitk().sitkLinear)
    shrink_factors = _compute_shrink_factors(fixed.GetSize(), settings.n_levels)
    method.SetShrinkFactorsPerLevel(shrink_factors)
    method.SetSmoothingSigmasPerLevel(
        [factor / 2 if factor > 1 else 0 for factor in shrink_factors]
    )
    method.SmoothingSigmasAreSpecifiedInPhysicalUnitsOff()
    method.SetMetricSamplingStrategy(method.RANDOM)
    sizes = [math.prod(length // factor for length in fixed.GetSize()) for factor in shrink_factors]
    n_samples = settings.n_samples
    if isinstance(n_samples, str):
        n_samples = fixed.GetNumberOfPixels() // _VOXELS_PER_SAMPLE
        n_samples = min(max(n_samples, _MIN_AUTO_SAMPLES), _MAX_AUTO_SAMPLES)
    sampling_fractions = [min(1.0, n_samples / size) for size in sizes]
    method.SetMetricSamplingPercentagePerLevel(sampling_fractions, settings.seed)
    # Gradients at the samples only: filtering the whole images would take longer than the fit.
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    return method


def _fit_affine(
    fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform, settings: RegistrationSettings
) -> None:
    method = _make_registration_method(fixed, settings)
    min_spacing = min(fixed.GetSpacing())
    method.SetOptimizerAsRegularStepGradientDescent(
        min_spacing, 0.02 * min_spacing, 3 * settings.max_iter, gradientMagnitudeTolerance=1e-10
    )
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed, moving)


def _fit_bspline(
    fixed: sitk.Image, moving: sitk.Image, affine: sitk.Transform, settings: RegistrationSettings
) -> sitk.Transform:
    sitk = _import_sitk()
    lengths = np.multiply(fixed.GetSize(), fixed.GetSpacing())
    n_cells = settings.mesh_size
    if isinstance(n_cells, str):
        n_cells = min(math.ceil(max(fixed.GetSize()) / _VOXELS_PER_MESH_CELL), _MAX_AUTO_MESH_SIZE)
    mesh = np.maximum(np.rint(n_cells * lengths / lengths.max()), 1)
    bspline = sitk.BSplineTransformInitializer(fixed, mesh.astype(int).tolist())
    method = _make_registration_method(fixed, settings)
    step = min(fixed.GetSpacing()) * math.sqrt(bspline.GetNumberOfParameters()) / 4
    method.SetOptimizerAsRegularStepGradientDescent(
        step, 0.05 * step, settings.max_iter, 0.7, gradientMagnitudeTolerance=1e-10
    )
    method.SetMovingInitialTransform(affine)
    method.SetInitialTransform(bspline, inPlace=True)
    method.Execute(fixed, moving)
    return sitk.CompositeTransform([affine, bspline])
