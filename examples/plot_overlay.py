"""
Segment a knee
==============

Train on six knee phantoms, and draw the mask of a seventh over its scan.
"""

import matplotlib.pyplot as plt

from sksegment import make_segmenter
from sksegment.datasets import make_knee_phantoms
from sksegment.plotting import OverlayDisplay

(image, *images), (y_true, *labels) = make_knee_phantoms(7, (128, 128, 60), random_state=0)
segmenter = make_segmenter("perceptron", sampler__max_rows=100_000).fit(images, labels)

display = OverlayDisplay.from_estimator(segmenter, image, y_true, zoom=True)
display.figure_.set_size_inches(7.6, 4.5)
plt.show()
