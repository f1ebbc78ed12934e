"""Train Prasoon's triplanar network on the hippocampus scans, with ZCA and L-BFGS.

Usage: python benchmarks/bench_neural_thesis.py [CPU_MINUTES_OF_TRAINING [TEST_SCANS]]

ZCA of whole patches allows no dense pass, so each test scan takes many seconds too.
"""

import sys
import time

from common import list_cases, measure_cpu_time, write_header, write_row
from skorch.callbacks import Callback

from sksegment import LargestComponent, Segmenter, TriplanarCNN, VoxelSampler
from sksegment.io import load_cases
from sksegment.metrics import mean_dice
from sksegment.neural import THESIS_SETTINGS
from sksegment.sampling import THESIS_SAMPLING


class Deadline(Callback):
    """Stop when another epoch would end past this processor time."""

    def __init__(self, seconds):
        self.seconds = seconds

    def on_train_begin(self, net, **kwargs):
        self.start_ = time.process_time()

    def on_epoch_end(self, net, **kwargs):
        elapsed = time.process_time() - self.start_
        if elapsed + elapsed / len(net.history) > self.seconds:
            raise KeyboardInterrupt


def main(minutes=60, n_test_scans=40):
    network = TriplanarCNN(
        **THESIS_SETTINGS, steps_per_epoch=1, max_epochs=10_000, callbacks=[Deadline(60 * minutes)]
    )
    segmenter = Segmenter(
        network,
        VoxelSampler(**THESIS_SAMPLING | {"max_rows": 120_000}),
        postprocess=[LargestComponent()],
        validation_fraction=0,  # The threshold is tuned on the training rows.
        random_state=0,
    )
    _, fit_seconds = measure_cpu_time(lambda: segmenter.fit(*list_cases("hippocampus", "train")))
    images, y_true = load_cases(
        *(paths[:n_test_scans] for paths in list_cases("hippocampus", "test"))
    )
    masks, predict_seconds = measure_cpu_time(lambda: segmenter.predict(images))
    write_header(
        "Batches", "Fit, CPU s", "Test scans", "Dice", "Anterior", "Posterior", "A scan, CPU s"
    )
    scores = [mean_dice(y_true, masks, labels=labels) for labels in ([1, 2], [1], [2])]
    write_row(
        len(segmenter.estimator_.history_),
        fit_seconds,
        len(images),
        *scores,
        predict_seconds / len(images),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
