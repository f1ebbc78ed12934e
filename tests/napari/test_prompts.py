"""Boxes and clicks with the real SAM, in a real window."""

import numpy as np
import pytest

from sksegment import Image, write_image
from sksegment.labelling import LabellingSession
from sksegment.metrics import mean_dice

pytest.importorskip("transformers")


def test_labelling_widget_draws_ring_with_boxes_and_clicks(open_window, tmp_path):
    x, y, z = np.indices((80, 72, 7))
    radii = np.hypot(x - 30, y - 40)
    y_true = np.where((z >= 2) & (z <= 4), (radii < 20).astype(int) + (radii < 11), 0)
    is_spot = (np.hypot(x - 66, y - 12) < 6) & (z == 2)
    array = np.random.default_rng(0).normal(100 * (y_true + is_spot), 6).astype(np.float32)
    write_image(Image(array, affine=np.diag([1, 1, 4, 1])), tmp_path / "a.nii.gz")
    session = LabellingSession(
        tmp_path / "a.nii.gz", tmp_path / "labels", structures=["Wall", "Core"]
    )
    driver = open_window(session)
    panel, editor = driver.panel, session.editor
    assert panel.prompt_tool.isChecked() and not panel.prompt_status.isVisible()

    panel.layers.show_slice(2)
    center = driver.viewer.scene.camera.center
    driver.drag_mouse((10, 20), (30, 30), (50, 60))
    assert driver.viewer.scene.camera.center == center
    driver.select_structure(2)
    driver.drag_mouse((41, 51), (19, 29))
    assert mean_dice([y_true[..., 2]], [panel.layers.outline.data[..., 2]], labels=[1, 2]) > 0.9
    assert not session.labelled

    driver.drag_mouse((66, 12))
    assert (editor.get_mask()[is_spot] == 2).mean() > 0.8
    driver.drag_mouse((66, 12), button="RightButton")
    assert not (editor.get_mask()[is_spot] == 2).any()

    for row in (1, 2):
        driver.select_structure(row)
        for index, button in ((4, panel.last_slice), (2, panel.first_slice)):
            panel.layers.show_slice(index)
            driver.click_widget(button)
    driver.click_widget(panel.accept_all)
    saved = driver.read_saved_labels()
    assert 255 not in saved and mean_dice([y_true], [saved], labels=[1, 2]) > 0.85
    driver.press_keys("Ctrl+Z")
    assert not session.labelled
