"""Draw the README's figure: the default's mask of the first head and neck test scan.

Usage: python benchmarks/draw_overlay.py MODELS

MODELS is the directory in which bench_auto.py saved the model of headneck.
"""

import sys
from pathlib import Path

from bench_structures import ORGANS
from common import list_cases

from sksegment import load_model, read_image, read_labels
from sksegment.plotting import OverlayDisplay

if __name__ == "__main__":
    (path, *_), (labels, *_) = list_cases("headneck", "test")
    scan = read_image(path)
    (mask,) = load_model(Path(sys.argv[1]) / "headneck.model").predict([scan])
    masks = (scan.with_array(label_map.array, ORGANS) for label_map in (mask, read_labels(labels)))
    figure = OverlayDisplay.from_predictions(scan, *masks, zoom=True).figure_
    figure.set_size_inches(8, 3.8)
    figure.savefig(Path(__file__).parents[1] / "docs" / "overlay.png", dpi=100)
