from ._start import check_desktop as check_desktop
from ._start import open_viewer as open_viewer
