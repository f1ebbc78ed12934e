import time
from threading import Event

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from sksegment import Image, Segmenter, TimeSeries, VoxelFeatureExtractor, read_labels, write_image
from sksegment.batch import predict_files
from sksegment.core import progress
from sksegment.labelling import LabellingSession
from sksegment.metrics import mean_dice
from sksegment.quality import QualityLog

pytestmark = pytest.mark.usefixtures("without_prompts")
AFFINE = np.diag([1.0, 1.0, 2.0, 1.0])


@pytest.fixture
def reference_masks(blobs, tmp_path):
    images, labels = blobs(n=3, shape=(40, 44, 12))
    for name, image in zip("abc", images, strict=True):
        write_image(Image(image.array, affine=AFFINE), tmp_path / "images" / f"{name}.nii.gz")
    return {name: mask.array for name, mask in zip("abc", labels, strict=True)}


@pytest.fixture
def driver(open_window, reference_masks, tmp_path):
    features = VoxelFeatureExtractor(scales=(0.8,), features=["smoothed"])
    method = Segmenter(make_pipeline(features, LinearDiscriminantAnalysis()))
    driver = open_window(LabellingSession(tmp_path / "images", tmp_path / "labels", method=method))
    driver.panel.new_name.setText("Ball")
    driver.click_widget(driver.panel.add)
    driver.panel.layers.show_slice(4)
    driver.panel.layers.labels.brush_size = 3
    return driver


def draw_scribbles(driver):
    driver.select_structure(1)
    driver.drag_mouse((9, 14), (16, 14))
    driver.select_structure(0)
    driver.drag_mouse((26, 3), (26, 39))
    driver.drag_mouse((3, 28), (25, 28))


def test_get_status_names_structure_and_state(driver):
    draw_scribbles(driver)
    layer = driver.panel.layers.labels
    assert "Ball (painted)" in layer.get_status((12, 14, 4))["value"]
    assert "Background (painted)" in layer.get_status((26, 14, 4))["value"]


def test_labelling_widget_paint_train_and_review(driver, reference_masks, tmp_path):
    panel, session = driver.panel, driver.session
    assert "transformers" in panel.prompt_status.text() and not panel.prompt_tool.isEnabled()
    assert not panel.train.isEnabled()
    draw_scribbles(driver)
    assert driver.read_saved_labels()[[12, 26, 35], 14, 4].tolist() == [1, 0, 255]
    assert mean_dice([reference_masks["a"]], [panel.layers.outline.data], labels=[1]) > 0.6

    displayed = session.editor.get_mask()[..., 4]
    driver.click_widget(panel.accept_slice)
    np.testing.assert_array_equal(driver.read_saved_labels()[..., 4], displayed)
    assert (np.delete(driver.read_saved_labels(), 4, axis=2) == 255).all()

    driver.click_widget(panel.train)
    assert session.folder.model_path.exists() and panel.selected_source == "Preview: model"
    driver.click_widget(panel.suggested)
    name = panel.cases.currentText()
    driver.click_widget(panel.finish)
    assert mean_dice([reference_masks[name]], [driver.read_saved_labels()], labels=[1]) > 0.7
    assert name in "bc" and panel.case_summary.text().startswith("Done")
    assert len(driver.viewer.layers) == 4

    model_path = session.folder.model_path
    predict_files(model_path, session.cases, tmp_path / "masks", on_measured=lambda *_: None)
    log = QualityLog(tmp_path / "masks")
    (flagged,) = set("bc") - {name}
    log.add(flagged, [log.read()[flagged].structures[0]._replace(flag="small")], model_path)
    session._masks = LabellingSession(tmp_path / "images", tmp_path / "labels")._masks
    panel.preview_source.setCurrentText("Preview: predicted masks")
    driver.click_widget(panel.next_flagged)
    assert session.case.name == flagged and "Ball (small)" in panel.case_summary.text()
    predicted = read_labels(tmp_path / "masks" / f"{flagged}.nii.gz").array
    np.testing.assert_array_equal(panel.layers.outline.data, predicted)


def test_labelling_widget_tools_act_on_accepted_mask(driver):
    panel, layer = driver.panel, driver.panel.layers.labels
    draw_scribbles(driver)
    scribbles = driver.read_saved_labels()
    driver.click_widget(panel.accept_all)
    accepted = driver.read_saved_labels()
    assert accepted[12, 10, 4] == 1 and scribbles[12, 10, 4] == 255

    layer.mode = "erase"
    driver.drag_mouse((12, 10))
    assert driver.read_saved_labels()[12, 10, 4] == 0
    driver.press_keys("Ctrl+Z")
    np.testing.assert_array_equal(driver.read_saved_labels(), accepted)

    layer.mode = "fill"
    driver.select_structure(1)
    driver.drag_mouse((35, 40))
    driver.drag_mouse((3, 3))
    assert "close the outline" in panel.status.text()
    assert (
        panel.layers.decode_value(layer.data[3, 3, 4]) == driver.read_saved_labels()[3, 3, 4] == 0
    )

    layer.visible = False
    driver.press_keys("Ctrl+Z")
    np.testing.assert_array_equal(driver.read_saved_labels(), scribbles)
    driver.viewer.layers.selection.active = driver.viewer.layers["Scan"]
    driver.press_keys("Ctrl+Shift+Z")
    np.testing.assert_array_equal(driver.read_saved_labels(), accepted)


def test_labelling_widget_recovers_from_errors(driver, tmp_path, monkeypatch):
    panel = driver.panel
    panel.layers.labels.paint((5, 5, 4), 9)
    driver.wait_until_idle()
    assert "value 9" in panel.status.text() and not panel.layers.labels.data.any()

    (tmp_path / "images" / "b.nii.gz").write_bytes(b"")
    driver.click_widget(panel.next)
    assert "b.nii.gz" in panel.status.text() and panel.cases.currentText() == "a"

    started, ended = Event(), Event()

    def simulate_training(warm_start):
        try:
            for _ in progress(range(10**5), "Learning"):
                started.set()
                time.sleep(0.01)
        finally:
            ended.set()

    driver.drag_mouse((9, 14))
    monkeypatch.setattr(driver.session, "train", simulate_training)
    panel.train.click()
    assert started.wait(60) and not panel.train.isEnabled()
    panel.cancel.click()
    driver.wait_until_idle()
    assert ended.wait(60) and panel.train.isEnabled() and driver.session.model is None


def test_view_controls_show_each_plane_upright(open_window, tmp_path):
    # The axes point superior, left and anterior. The bright corner is left, anterior and superior.
    affine = np.array([[0, -1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    array = np.random.default_rng(0).uniform(0, 10, (20, 24, 28)).astype(np.float32)
    array[9:, 11:, 13:] = 100
    write_image(Image(array, affine=affine), tmp_path / "a.nii.gz")
    driver = open_window(LabellingSession(tmp_path / "a.nii.gz", tmp_path / "labels"))
    viewer, view = driver.viewer, driver.panel.view
    expected = [
        ("Axial", "APRL", (0, 1)),
        ("Sagittal", "SIAP", (0, 0)),
        ("Coronal", "SIRL", (0, 1)),
    ]
    for name, letters, bright_quadrant in [*expected, expected[0]]:
        driver.wait_until_idle()
        axis = viewer.dims.order[0]
        assert view.plane.currentText() == viewer.dims.axis_labels[axis] == name
        assert "".join(overlay.text for overlay in view.letters.values()) == letters
        pixels = viewer.screenshot(flash=False)[..., 0]
        quadrants = [[q.mean() for q in np.array_split(h, 2, 1)] for h in np.array_split(pixels, 2)]
        assert np.unravel_index(np.argmax(quadrants), (2, 2)) == bright_quadrant
        viewer.dims.set_current_step(axis, 15)
        assert driver.panel.layers.get_plane() == (15, axis)
        viewer.dims.roll()

    view.window_width.setValue(40)
    view.window_level.setValue(30)
    assert list(viewer.layers["Scan"].contrast_limits) == [10, 50]
    assert driver.window.height() <= 700 and driver.window.width() <= 1366
    for control in (view.window_level, driver.panel.finish, driver.panel.status):
        assert control.visibleRegion().boundingRect() == control.rect()


def test_labelling_widget_labels_frames(open_window, tmp_path):
    frames = [Image(np.eye(30) * value, spacing=1.0) for value in (1, 2, 3)]
    write_image(TimeSeries(frames, times=[0, 0.1, 0.2]), tmp_path / "cine.nii.gz")
    session = LabellingSession(tmp_path / "cine.nii.gz", tmp_path / "labels", structures=["LV"])
    driver = open_window(session)
    driver.drag_mouse((5, 8))
    driver.panel.frame.setValue(2)
    driver.drag_mouse((20, 8))
    assert driver.viewer.layers["Scan"].data.max() == 3
    saved = read_labels(tmp_path / "labels" / "cine.nii.gz").to_array()
    assert np.argwhere(saved == 1).tolist() == [[0, 5, 8], [2, 20, 8]]


def test_labelling_widget_rgb_image_and_structure_rename(open_window, tmp_path):
    rgb = np.zeros((40, 50, 3), np.uint8)
    rgb[:, 25:, 0] = 200
    write_image(Image(rgb, channel_axis=-1), tmp_path / "a.png")
    driver = open_window(
        LabellingSession(tmp_path / "a.png", tmp_path / "labels", structures=["R"])
    )
    driver.panel.structures.item(1).setText("Red")
    driver.drag_mouse((5, 26), (5, 40))
    driver.select_structure(0)
    driver.drag_mouse((5, 23), (5, 10))
    driver.click_widget(driver.panel.accept_all)
    labels = read_labels(tmp_path / "labels" / "a.png")
    assert driver.viewer.layers["Scan"].rgb and labels.label_names == {1: "Red"}
    assert (labels.array == (rgb[..., 0] > 0)).mean() > 0.95


def test_make_start_form_opens_session_from_plugins_menu(viewer, reference_masks, tmp_path):
    _, form = viewer.window.add_plugin_dock_widget("sksegment", "Label scans")
    form(tmp_path / "images", tmp_path / "labels")
    assert viewer.layers["Scan"].scale.tolist() == [1, 1, 2]
