"""
Incremental classification
==========================

The two organs in these images look alike and may lie anywhere. Only the white disc in one of them
distinguishes them, so a classifier has to find that disc first, and the other classes by their
spatial relations to it.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.svm import SVC

from sksegment import IncrementalExtrinsicClassifier, Segmenter, WatershedSampler
from sksegment.datasets import make_nested_discs

(image, *images), (y_true, *labels) = make_nested_discs(41, random_state=0)
classifier = IncrementalExtrinsicClassifier(SVC(), order="cv")
segmenter = Segmenter(classifier, WatershedSampler(50), tune_threshold=False, random_state=0)
segmenter.fit(images, labels)
print(f"Mean Dice on a new image: {segmenter.score([image], [y_true]):.3f}")

# %%
# Partition the new image into superpixels as the segmenter does, and predict each step's labels.

(superpixels,) = segmenter.sampler_.batches(segmenter.preprocessor_.prepare(image))
(regions,) = superpixels.region_maps
fitted = segmenter.estimator_
stages = {
    f"Step {step}: class {label}": stage
    for step, (label, stage) in enumerate(
        zip(fitted.order_, fitted.staged_predict(superpixels), strict=True), start=1
    )
}
stages["Final classifier"] = fitted.predict(superpixels)

figure, axes = plt.subplots(2, 5, figsize=(12, 5.4), layout="constrained")
for panel in axes.flat:
    panel.imshow(image.array, cmap="gray")
    panel.set_axis_off()
axes[0, 0].imshow(regions % 20, cmap="tab20", alpha=0.3, interpolation="nearest")
axes[0, 0].set_title("50 superpixels")
for panel, (title, stage) in zip(axes.flat[1:], stages.items(), strict=True):
    assigned = np.ma.masked_less(stage[regions], 0)
    panel.imshow(assigned, cmap="Set1", vmin=0.5, vmax=9.5, interpolation="nearest")
    panel.set_title(title)
plt.show()
