"""Generate random label maps and images of them. No real image is involved.

The method follows anatomix (Dey et al., 2025): each label map is rendered twice with independent
intensities, so that a network must represent shapes and not their appearance.
"""

import math

import numpy as np
import torch
from torch.nn import functional

from sksegment.augmentation import Augmentation
from sksegment.augmentation._intensity import _apply_blur, augment_intensity

REGION_COUNT, ELLIPSOID_COUNT, CURVE_COUNT = 12, 6, 2
#: The scales of the regions' fields, by number of axes. 3D crops are smaller.
REGION_KNOT_COUNTS = {2: (3, 5, 8, 14), 3: (2, 3, 4, 7)}
#: Each ellipsoid may have a core; the last label is for small blobs.
LABEL_COUNT = REGION_COUNT + 2 * ELLIPSOID_COUNT + CURVE_COUNT + 1
AUGMENTATION = Augmentation(bias_field=0.25, noise=0.25).get_params()


class ShapeGenerator:
    """Draws one batch of `count` label maps, determined by `seed` and the kind of device."""

    def __init__(self, count, shape, seed, device):
        self.count, self.shape, self.device = count, tuple(shape), device
        self.ndim = len(shape)
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(device).manual_seed(int(self.rng.integers(2**63)))

    def draw_uniform(self, low, high, channel_count=1):
        """Draw one value for each map and channel, shaped to broadcast over the voxels."""
        shape = (self.count, channel_count, *[1] * self.ndim)
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def draw_normal(self, *shape):
        return torch.randn(shape, device=self.device, generator=self.generator)

    def draw_noise(self, channel_count, knot_counts):
        """Draw smooth fields of about unit variance, as random mixtures of several scales."""
        total, variance = 0, 0
        for knot_count in knot_counts:
            amplitudes = self.draw_uniform(0, 1) ** 2 * self.draw_uniform(0.5, 1, channel_count)
            amplitudes = amplitudes / knot_count**0.5 + 1e-3
            field = amplitudes * self.draw_normal(
                self.count, channel_count, *[knot_count] * self.ndim
            )
            total = total + self.upsample_field(field)
            variance = variance + amplitudes**2
        return total * variance.rsqrt()

    def upsample_field(self, field):
        """Interpolate knots with Gaussian weights, which leaves no trace of the grid."""
        knot_count = field.shape[-1]
        for size in self.shape:
            positions = torch.linspace(0, knot_count - 1, size, device=self.device)
            distances = (positions - torch.arange(knot_count, device=self.device)[:, None]).square()
            weights = (-1.5 * distances.clamp(max=16)).exp()
            field = torch.tensordot(field, functional.normalize(weights, dim=0), ([2], [0]))
        return field

    def draw_labels(self):
        """Return label maps of shape (count, 1, *shape)."""
        size = max(self.shape)
        regions = self.draw_noise(REGION_COUNT, REGION_KNOT_COUNTS[self.ndim])
        labels = (regions + self.draw_uniform(-1, 1, REGION_COUNT)).argmax(1, keepdim=True)
        axes = [torch.linspace(-1, 1, length, device=self.device) for length in self.shape]
        points = torch.stack(torch.meshgrid(*axes, indexing="ij"))
        points = points + self.draw_uniform(0, 0.1) * self.draw_noise(self.ndim, (4, 7, 12))
        for index in range(ELLIPSOID_COUNT):
            labels = self.add_ellipsoid(labels, points, REGION_COUNT + 2 * index, index)
        for index in range(CURVE_COUNT):
            # The zero set of one field is a curve in 2D and a sheet in 3D; two fields give tubes.
            fields = self.draw_noise(
                2 + index * (self.ndim - 2), REGION_KNOT_COUNTS[self.ndim][1:3]
            )
            distances = fields[:, 1:].norm(dim=1, keepdim=True)
            widths = (self.draw_uniform(-1, 1) * 14 / size) * (1 + 0.5 * fields[:, :1])
            is_curve = distances < widths * (1 + 0.5 * index * (self.ndim - 2))
            labels = labels.masked_fill(is_curve, LABEL_COUNT - 2 - index)
        is_blob = self.draw_noise(1, (size // 6, size // 4)) > self.draw_uniform(1.5, 4)
        return labels.masked_fill(is_blob, LABEL_COUNT - 1)

    def add_ellipsoid(self, labels, points, label, index):
        """Draw an ellipsoid over the labels; later ones are smaller, and half of them hollow."""
        matrices = torch.eye(self.ndim, device=self.device)
        matrices = matrices + 0.3 * self.draw_normal(self.count, self.ndim, self.ndim)
        offsets = points - self.draw_uniform(-0.8, 0.8, self.ndim)
        distances = (matrices @ offsets.flatten(2)).norm(dim=1).view(labels.shape)
        radii = self.draw_uniform(math.log(0.12), math.log(0.7)).exp() * 0.9**index
        radii = radii * self.ndim / 2
        core_radii = radii * self.draw_uniform(0.4, 0.9) * (self.draw_uniform(0, 1) < 0.5)
        labels = labels.masked_fill(distances < radii, label)
        return labels.masked_fill(distances < core_radii, label + 1)

    def render_images(self, labels):
        """Return images of shape (count, 1, *shape), with a random mean and texture per label."""

        def draw_label_values(low, high):
            values = self.draw_uniform(low, high, LABEL_COUNT).flatten(1)
            return values.gather(1, labels.flatten(1)).view(labels.shape)

        size = max(self.shape)
        images = draw_label_values(0, 1)
        for knot_counts in (4, size // 8), (size // 4, size // 2):
            amplitudes = draw_label_values(0, 1) ** 2 * self.draw_uniform(0, 0.15)
            images = images + amplitudes * self.draw_noise(1, knot_counts)
        volumes = images.view(self.count, 1, *(*self.shape, 1)[:3])
        is_free = np.arange(3) < self.ndim
        sigmas = self.rng.uniform(0.35, 1.1, 4)
        chunks = volumes.tensor_split(min(len(sigmas), self.count))
        volumes = torch.cat(
            [_apply_blur(c, s, is_free) for c, s in zip(chunks, sigmas, strict=False)]
        )
        images = volumes.view(labels.shape)
        images = images + self.draw_uniform(0, 0.3) ** 2 * self.draw_normal(*labels.shape)
        std, mean = torch.std_mean(images, tuple(range(2, images.ndim)), keepdim=True)
        images = (images - mean) / std.clamp(min=1e-3) * self.draw_uniform(0.6, 1.3)
        images = images + self.draw_uniform(-0.5, 0.5)
        augment_intensity(
            images.view(volumes.shape).movedim(1, -1), self.rng, AUGMENTATION, is_free
        )
        return images

    def draw_points(self, labels, point_count, radius):
        """Return flat voxel indices of shape (count, point_count); half lie near the others."""
        limits = labels.shape[-1] - 1
        anchors = torch.randint(
            limits + 1,
            (self.count, point_count // 2, self.ndim),
            device=self.device,
            generator=self.generator,
        )
        shifts = torch.empty_like(anchors).random_(-radius, radius + 1, generator=self.generator)
        points = torch.cat([anchors, (anchors + shifts).clamp(0, limits)], 1)
        return sum(points[..., axis] * labels.stride(2 + axis) for axis in range(self.ndim))
