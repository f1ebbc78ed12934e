"""What reaches the terminal: names as text, single lines, and progress."""

import io
import sys
import warnings
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from sksegment import Segmenter, plugins, save_model, write_image

HOSTILE = "=1+1 [red]\x1b[2J\r\nerror\u202e"


def test_print_line_escapes_control_characters(run_cli, model, cases):
    model.label_names_ = {200: HOSTILE}
    save_model(model, "m")
    Path(f"images/{HOSTILE}.nii").write_text("broken")
    for number, mask in enumerate(cases[1] * 2):
        write_image(mask, f"named/{HOSTILE}{number}.nii")
    for line in ("info m", "predict m images -o out", "evaluate named named --csv scores.csv"):
        _, out, err = run_cli(line)
        assert r"=1+1 [red]\x1b[2J" in out
        assert (out + err).replace("\n", "").isprintable()
        assert err.count("\n") <= 1
    assert Path("scores.csv").read_text().splitlines()[1].startswith("'=1+1 [red]")


def test_print_line_escapes_unencodable_name(run_cli, model, monkeypatch):
    model.label_names_ = {200: "Rückenmark"}
    save_model(model, "m")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert run_cli("info m").status == 0
    assert rb"R\xfcckenmark" in sys.stdout.buffer.getvalue()


def test_main_prints_warnings_and_errors_on_one_line(run_cli, cases, monkeypatch):
    def raise_error(*_, **__):
        warnings.warn("Two\n  lines.", stacklevel=1)
        raise KeyError("surprise")

    monkeypatch.setattr(Segmenter, "fit", raise_error)
    status, _, err = run_cli("train images labels -o m --method quick")
    assert status == 1
    warning, error = err.splitlines()
    assert warning == "warning: Two lines."
    assert error.startswith("error: KeyError: 'surprise'")
    assert "Traceback" in run_cli("--debug train images labels -o m --method quick").err


def test_methods_warns_of_broken_plugin(run_cli, monkeypatch):
    entry = EntryPoint("broken", "no_such_module:method", "sksegment.methods")
    monkeypatch.setitem(plugins._registry._get_installed_entries()["methods"], "broken", [entry])
    status, out, err = run_cli("methods")
    assert (status, "quick" in out, "broken" in out) == (0, True, False)
    assert err.startswith("warning: 'broken'")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_show_progress_only_on_terminal(run_cli, cases, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    _, out, err = run_cli("evaluate labels labels --json")
    assert ("Cases" in err, bool(err)) == (is_terminal, is_terminal)
    assert out.startswith("{")
