import numpy as np
from matplotlib import pyplot
from numpy.testing import assert_allclose

from sksegment import Image
from sksegment.core import Segmentation, StructureInfo
from sksegment.plotting import OverlayDisplay


def test_overlay_display_draws_overlaps_in_stored_colors():
    body, organ = np.zeros((2, 9, 9), bool)
    body[1:8, 1:8] = organ[3:5, 3:5] = True
    infos = {1: StructureInfo("body", (0, 0, 255)), 2: StructureInfo("organ", (255, 0, 0))}
    labels = Segmentation.from_masks(Image(body), {1: body, 2: organ}, infos)
    display = OverlayDisplay.from_predictions(body * 1.0, labels, labels)
    (axes,) = display.axes_
    fill = axes.images[1].get_array()
    assert_allclose(fill[1, 1], [0, 0, 1, 0.5])
    assert_allclose(fill[3, 3], [2 / 3, 0, 1 / 3, 0.75])
    # Four sides each: the body's outline has no hole.
    assert [len(lines.get_segments()) for lines in axes.collections] == [4] * 4
    pyplot.close(display.figure_)
