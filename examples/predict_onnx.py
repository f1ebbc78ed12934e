"""Segment a NIfTI scan with an exported model: python predict_onnx.py MODEL.onnx SCAN MASK."""

import json
import sys

import nibabel
import numpy as np
import onnxruntime
from scipy import ndimage, optimize, spatial

model_path, scan_path, mask_path = sys.argv[1:]
session, scan = onnxruntime.InferenceSession(model_path), nibabel.load(scan_path)
meta = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
orientation, layers = meta["orientation"], meta["classes"]["layers"]
ndim, thick_axis = orientation["ndim"], orientation["thick_axis"]

# Orient and crop, as views. Oblique thick slices are first rotated into the model's plane.
axes, spacing = scan.affine[:3, :3], nibabel.affines.voxel_sizes(scan.affine)
directions = (axes / spacing if orientation["reorient"] else np.eye(3))[:, :ndim]
if thick_axis is not None and spacing.max() >= 1.99998 * np.median(spacing):
    normal = directions[:, spacing.argmax()]
    target = np.copysign(np.eye(3)[thick_axis], normal[thick_axis])
    directions = spatial.transform.Rotation.align_vectors(target, normal)[0].apply(directions.T).T
world, order = optimize.linear_sum_assignment(abs(directions), maximize=True)
flipped, order = order[directions[world, order] < 0], np.append(order, 2)[orientation["axis_order"]]
shape = (*scan.shape[:ndim], 1)[:3]
output = np.zeros((*shape, len(layers)), np.min_scalar_type(max(map(max, layers)))) + layers[0][0]
image = scan.get_fdata(dtype=np.float32).reshape(*shape, len(meta["normalization"]))
image = np.nan_to_num(image, nan=np.nanmin(image))
image, masks = (np.flip(x, flipped).transpose(3, *order) for x in (image, output))
for axis in [1, 2, 3][:ndim] * 3 * meta["crop_border"]:
    is_constant = ~np.ptp(image, axis=tuple({1, 2, 3} - {axis})).any(axis=0)
    box = slice(is_constant.argmin(), len(is_constant) - is_constant[::-1].argmin())
    image, masks = (x[(slice(None),) * axis + (box,)] for x in (image, masks))

# The graph normalises, resamples and tiles. A working voxel measures `steps` of the scan's.
spacing = np.float32(meta["spacing"]["assumed"] or spacing[order])
probabilities, steps = session.run(None, {"image": image, "spacing": spacing})
offset = (np.array(probabilities.shape[1:]) - 1 - (np.array(image.shape[1:]) - 1) / steps) / 2
grid = {"matrix": 1 / steps, "offset": offset, "output_shape": image.shape[1:], "mode": "nearest"}
channels = iter(probabilities)

# Interpolate each layer's probabilities, take the most probable class, and post-process.
for index, (mask, (background, *values)) in enumerate(zip(masks, layers, strict=True)):
    best = ndimage.affine_transform(first := next(channels), order=1, **grid)
    uncertainty = ndimage.affine_transform(np.round(first * 255) / 255, order=0, **grid)
    for value in values:
        probability = ndimage.affine_transform(next(channels), order=1, **grid)
        mask[probability > best], best = value, np.maximum(best, probability)
    for step in (step for step in meta["postprocessing"] if step["layer"] == index):
        inside, labels = np.isin(mask, step["labels"]), step["labels"]
        if step["operation"] == "fill_holes":
            filled = ndimage.binary_fill_holes(inside if ndim == 3 else inside[..., 0])
            mask[filled.reshape(mask.shape) & (mask == background)] = labels[0]
            continue
        components, count = ndimage.label(inside, np.ones((3, 3, 3)))
        components, inner = components[inside] - 1, mask[inside]
        sizes = np.array([np.bincount(components[inner == v], minlength=count) for v in labels])
        is_largest = (sizes == sizes.max(axis=1, keepdims=True, initial=0)) & (sizes > 0)
        keep = is_largest[0]
        if step["operation"] == "filter_components" and count:
            majority = sizes.argmax(axis=0)
            keep = sizes.sum(0) * spacing[:ndim].prod() >= np.take(step["min_sizes"], majority)
            medians = ndimage.median(uncertainty[inside], components, np.arange(count))
            lowest = np.where(keep & (sizes > 0), medians, 1).min(axis=1)
            limits = np.maximum(1 - np.array(step["min_confidences"]), 2 * lowest)
            keep &= medians <= limits[majority]
            for row, largest in zip(sizes, is_largest, strict=True):
                keep |= largest & (row[keep].sum() < row.max() / 4)
        mask[inside] = np.where(keep[components], inner, background)

# An outer structure contains its inner ones. Several layers become several volumes.
for inner, outer in meta["classes"]["nested"]:
    masks[[outer in layer for layer in layers].index(True)][(masks == inner).any(axis=0)] = outer
result = output.reshape(shape[:ndim]) if len(layers) == 1 else output
nibabel.save(nibabel.Nifti1Image(result, scan.affine), mask_path)
