import pytest

from sksegment import Segmenter
from sksegment.persistence._migrations import _table


@pytest.fixture
def migrations(monkeypatch):
    """Register migrations that record their order, for a release that writes format 3."""
    monkeypatch.setattr(_table, "_MIGRATIONS", {})
    monkeypatch.setattr(_table, "FORMAT_VERSION", 3)
    for name, version in [("Segmenter", 2), ("Segmenter", 1), ("BaseSegmenter", 1), ("Image", 1)]:
        _table.register_migration(name, from_format=version)(
            lambda state, step=f"{name} {version}": {"steps": [*state["steps"], step]}
        )


@pytest.mark.parametrize(
    ("version", "steps"),
    [(1, ["BaseSegmenter 1", "Segmenter 1", "Segmenter 2"]), (2, ["Segmenter 2"]), (3, [])],
)
def test_migrate_orders_by_format_then_base_class(migrations, version, steps):
    class CustomSegmenter(Segmenter):
        pass

    assert _table.migrate_state(CustomSegmenter, {"steps": []}, version) == {"steps": steps}


def test_migrate_ignores_plugin_class_with_same_name(migrations):
    assert _table.migrate_state(type("Segmenter", (), {}), {"steps": []}, 1) == {"steps": []}
