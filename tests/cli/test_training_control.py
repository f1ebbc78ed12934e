"""`train --resume`, `--max-minutes` and `--loss-plot`."""

import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from sksegment import load_model

TRAIN = "train images labels --effort 0.3 --set widths=8,8 --set crop_shape=8,8,8"
#: The command line, with a checkpoint after every epoch.
SCRIPT = """
import sys
from sksegment.cli import main
from sksegment.unet import _checkpoint
_checkpoint._INTERVAL_SECONDS = 0
main(sys.argv[1:])
"""


def test_train_resume_after_sigkill_gives_the_same_model(run_cli, cases, tmp_path):
    pytest.importorskip("torch")
    checkpoint = tmp_path / "resumed.checkpoint"
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, *TRAIN.split(), "-o", "resumed"]
    ) as process:
        while not checkpoint.exists() or np.load(checkpoint)["run/progress"][0] < 5:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "resumed").exists()
    assert run_cli(f"{TRAIN} -o resumed").has_error("--resume", "resumed.checkpoint")
    assert run_cli(f"{TRAIN} -o resumed --resume").status == 0
    assert run_cli(f"{TRAIN} -o expected").status == 0
    np.testing.assert_equal(load_model("resumed").weights_, load_model("expected").weights_)
    assert not checkpoint.exists()


def test_train_max_minutes_and_loss_plot(run_cli, cases):
    assert run_cli(f"{TRAIN} -o m --max-minutes 0.0001 --loss-plot loss.png").status == 0
    model = load_model("m")
    assert model.n_steps_ < 30
    assert model.max_minutes is model.checkpoint is None
    assert Image.open("loss.png").size == (900, 525)


@pytest.mark.parametrize("option", ["--max-minutes 1", "--resume", "--loss-plot a.png"])
def test_train_network_option_rejects_other_methods(run_cli, cases, option):
    result = run_cli(f"train images labels -o m --method quick {option}")
    assert result.has_error(option.split()[0], "auto", status=2)
