"""One self-contained HTML page of scores and overlays."""

from ._report import write_report

__all__ = ["write_report"]
