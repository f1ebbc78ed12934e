"""Drive a real napari window. Without a desktop: ``xvfb-run -a pytest tests/napari``."""

import time

import numpy as np
import pytest

from sksegment import read_labels
from sksegment.labelling import PromptSegmenter
from sksegment.napari import check_desktop, open_viewer


class WindowDriver:
    """Sends mouse and key events to the top-level window, which routes them as it does a user's."""

    def __init__(self, viewer, session):
        from qtpy.QtCore import Qt
        from qtpy.QtTest import QTest

        self.viewer, self.session = viewer, session
        self.panel = open_viewer(session, viewer).window.dock_widgets["sksegment"]
        self.window = self.panel.window()
        self.canvas = viewer.window._qt_viewer.canvas.native
        self._test, self._qt = QTest, Qt
        self.window.resize(1366, 700)
        self.window.activateWindow()
        self.wait_until_idle()
        viewer.reset_view()

    def wait_until_idle(self):
        from qtpy.QtWidgets import QApplication

        panel = self.panel
        workers = panel.edits, panel.jobs, panel.previews.worker, panel.tools.loader
        deadline = time.monotonic() + 900
        while time.monotonic() < deadline:
            QApplication.processEvents()
            if not any(worker.is_busy for worker in workers):
                QApplication.processEvents()
                return
            time.sleep(0.02)
        pytest.fail("Timed out waiting for the panel's workers.")

    def click_widget(self, widget, position=None):
        tabs = self.panel.tabs
        for index in range(tabs.count()):
            if tabs.widget(index).isAncestorOf(widget):
                tabs.setCurrentIndex(index)
        self.wait_until_idle()
        assert widget.isEnabled() and widget.isVisible()
        self._send_drag([widget.mapTo(self.window, position or widget.rect().center())])

    def select_structure(self, row):
        structures = self.panel.structures
        structures.scrollToItem(structures.item(row))
        position = structures.visualItemRect(structures.item(row)).center()
        self.click_widget(structures.viewport(), position)

    def get_screen_position(self, pixel):
        """Return where the canvas shows a pixel, given along the displayed slice's array axes."""
        from qtpy.QtCore import QPoint

        camera, order = self.viewer.scene.camera, self.viewer.dims.order[-2:]
        indices = dict(zip(sorted(order), pixel, strict=True))
        world = [indices[axis] * self.session.case.image.spacing[axis] for axis in order]
        signs = [1 if direction in ("down", "right") else -1 for direction in camera.orientation2d]
        y, x = np.subtract(world, camera.center[-2:]) * signs * camera.zoom
        return QPoint(round(x + self.canvas.width() / 2), round(y + self.canvas.height() / 2))

    def drag_mouse(self, *pixels, button="LeftButton"):
        """Press on the first pixel, move through the others, and release. One pixel is a click."""
        positions = [self.canvas.mapTo(self.window, self.get_screen_position(p)) for p in pixels]
        self._send_drag(positions, button)

    def press_keys(self, keys):
        from qtpy.QtGui import QKeySequence

        self._test.keySequence(self.window.windowHandle(), QKeySequence(keys))
        self.wait_until_idle()

    def read_saved_labels(self):
        case = self.session.case
        path = self.session.folder.file(case.name, self.session.cases[case.name])
        return read_labels(path, case.image).array

    def _send_drag(self, positions, button="LeftButton"):
        handle, test = self.window.windowHandle(), self._test
        state = getattr(self._qt.MouseButton, button), self._qt.KeyboardModifier.NoModifier
        test.mouseMove(handle, positions[0])
        test.mousePress(handle, *state, positions[0])
        for position in positions[1:]:
            test.qWait(20)  # napari throttles mouse moves.
            test.mouseMove(handle, position)
        test.qWait(20)
        test.mouseRelease(handle, *state, positions[-1])
        self.wait_until_idle()


@pytest.fixture(scope="session")
def napari():
    try:
        check_desktop()
    except (ImportError, OSError) as error:
        pytest.skip(str(error))
    return pytest.importorskip("napari")


@pytest.fixture
def viewer(napari):
    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def open_window(viewer):
    """Return a function that shows a session, and returns its window's driver."""
    return lambda session: WindowDriver(viewer, session)


@pytest.fixture
def without_prompts(monkeypatch):
    """Behave as an installation without the extra `prompts`."""

    def raise_import_error(self):
        raise ImportError("Boxes and clicks need transformers.")

    monkeypatch.setattr(PromptSegmenter, "load_weights", raise_import_error)
