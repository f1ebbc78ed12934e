import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from sksegment import write_image


@pytest.fixture
def masks(tmp_path):
    """Two patients' two scans each, with Dice 1 and 0.8, and 0.6 and 0.4."""
    reference = np.pad(np.ones((10, 3), np.uint8), 8)
    for name, shift in {"p/a": 0, "p/b": 2, "q/c": 4, "q/d": 6}.items():
        write_image(reference, tmp_path / f"labels/{name}.png")
        write_image(np.roll(reference, shift, axis=0), tmp_path / f"masks/{name[-1]}.png")
    (tmp_path / "p.csv").write_text("case,patient\na,p\nb,p\nc,q\nd,q\n")


@pytest.mark.parametrize(
    "words", ["labels/{patient}/{case}.png", "labels/*/{case}.png --groups p.csv"]
)
def test_evaluate_resamples_patients(run_cli, masks, words):
    interval = json.loads(run_cli(f"evaluate masks {words} --json").out)["intervals"]["dice"][
        "mean"
    ]
    assert interval == pytest.approx({"sd": 0.08**0.5, "low": 0.5, "high": 0.9, "n": 2})
    out = run_cli(f"evaluate masks {words}").out
    assert "over 2 patients" in out and "0.283  0.500 to 0.900" in out


def test_evaluate_plot_does_not_overwrite(run_cli, masks):
    line = "evaluate masks labels/*/{case}.png --plot"
    assert run_cli(f"{line} ba.png").status == 0
    assert PIL.Image.open("ba.png").format == "PNG"
    assert run_cli(f"{line} ba.png").has_error("--force")
    assert run_cli(f"{line} masks/a.png --force").has_error("is an input")
    assert run_cli(f"{line} ba.txt").has_error(".svg", status=2) and not Path("ba.txt").exists()
