"""
The filters that a triplanar network learns
===========================================

Each of the three planes has its own network. This trains them briefly on knee phantoms, and shows
the first layer's filters with their responses to the middle slice of an unseen scan.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import correlate

from sksegment import make_segmenter
from sksegment.datasets import make_knee_phantoms

images, labels = make_knee_phantoms(5, shape=(32, 32, 20), random_state=0)
segmenter = make_segmenter("triplanar", random_state=0)
segmenter.estimator.set_params(
    patch_size=22, kernel_size=5, width=6, learning_rate=0.03, max_epochs=1, steps_per_epoch=100
)
segmenter.fit(images[1:], labels[1:])
print(f"Dice on the unseen scan: {segmenter.score(images[:1], labels[:1]):.2f}")

# %%
# The weights are plain arrays of shape (maps, channels, height, width).

network, scan = segmenter.estimator_, segmenter.preprocessor_.prepare(images[0]).array
figure, axes = plt.subplots(6, network.width, figsize=(8, 8), layout="constrained")
for plane, (name, normal_axis) in enumerate({"Axial": 2, "Sagittal": 0, "Coronal": 1}.items()):
    middle = np.take(scan, scan.shape[normal_axis] // 2, axis=normal_axis)
    filters = network.weights_[f"plane{plane}_conv0"][:, 0]
    limit = np.abs(filters).max()
    for kernel, (filter_axes, response_axes) in zip(
        filters, axes[2 * plane : 2 * plane + 2].T, strict=True
    ):
        filter_axes.imshow(kernel.T, cmap="RdBu_r", vmin=-limit, vmax=limit, origin="lower")
        response_axes.imshow(correlate(middle, kernel).T, cmap="gray", origin="lower")
    axes[2 * plane, 0].set_ylabel(f"{name}\nfilter")
    axes[2 * plane + 1, 0].set_ylabel("Response")
plt.setp(axes, xticks=[], yticks=[])
plt.show()
