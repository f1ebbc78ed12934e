import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from sksegment import Image
from sksegment.plotting import BlandAltmanDisplay

matplotlib.use("agg")


def test_bland_altman_display_points_and_limits():
    def make_mask(length):
        return Image((np.arange(9) < length).astype(int).reshape(9, 1, 1), spacing=10)

    display = BlandAltmanDisplay.from_predictions(
        [make_mask(n) for n in (2, 4, 6, 0)], [make_mask(n) for n in (2, 5, 8, 0)]
    )
    (ax,) = display.axes_
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[2, 0], [4.5, 1], [7, 2]])
    assert [line.get_ydata()[0] for line in ax.lines] == pytest.approx([1, -0.96, 2.96])
    assert ax.get_ylabel() == "predicted minus true (mL)"
    pyplot.close(display.figure_)
