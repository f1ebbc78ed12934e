"""
Tune a cascade
==============

Tune a cascade's sensitivity and its SVM with ``GridSearchCV`` on rows that are voxels. The screener
is a pipeline with an imbalanced-learn sampler, so it trains on balanced classes and still scores
every row. ``ImageKFold`` keeps each phantom within one fold.
"""

import matplotlib.pyplot as plt
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sksegment import (
    ApproximateKNeighborsClassifier,
    CascadeClassifier,
    GaussianSVC,
    ImageKFold,
    Segmenter,
    VoxelFeatureExtractor,
    VoxelSampler,
    sample_voxels,
)
from sksegment.datasets import make_knee_phantoms

images, labels = make_knee_phantoms(7, random_state=0)
sampler = VoxelSampler(max_rows=20_000, background_ratio=10, random_state=0)
X, y, groups = sample_voxels(images[:6], labels[:6], sampler)

screener = make_pipeline(
    RandomUnderSampler(sampling_strategy="majority", random_state=0),
    ApproximateKNeighborsClassifier(25, random_state=0),
)
rows = Pipeline(
    [
        ("features", VoxelFeatureExtractor(features=["intensity", "position", "derivatives"])),
        ("scale", StandardScaler()),
        ("cascade", CascadeClassifier(screener, GaussianSVC(gamma="jaakkola"))),
    ]
)

# %%
# The cascade sees only arrays here, so `groups` passes it each row's image.
grid = {"cascade__sensitivity": [0.95, 0.99], "cascade__final_estimator__C": [1, 16]}
search = GridSearchCV(rows, grid, scoring="f1_macro", cv=ImageKFold(2))
search.fit(X, y, cascade__groups=groups)
cascade = search.best_estimator_["cascade"]
print(search.best_params_)
print(f"{cascade.screened_out_:.0%} screened out, {cascade.sensitivity_:.1%} of cartilage retained")

# %%
# The best settings segment a new phantom.
segmenter = Segmenter(search.best_estimator_, sampler, random_state=0).fit(images[:6], labels[:6])
(mask,) = segmenter.predict(images[6:])

_, axes = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
panels = {"Scan": images[6], "Ground truth": labels[6], "Cascade": mask}
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    ax.imshow(image.array[:, :, 8].T, origin="lower", cmap="gray")
    ax.set(title=title, xticks=[], yticks=[])
plt.show()
