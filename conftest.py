import os
from importlib.util import find_spec

# Parallel test workers get one core each; this must precede the first import of numpy.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# Collecting doctests imports every module, and those of the napari widget need Qt.
collect_ignore = [] if find_spec("napari") else ["sksegment/napari"]
