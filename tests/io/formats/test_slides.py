import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sksegment import read_image
from sksegment.io import mask_path


@pytest.mark.parametrize("suffix", [".svs", ".tif"])
def test_read_image_aperio_baseline(tmp_path, suffix):
    rgb = np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8)
    path, title = tmp_path / f"a{suffix}", "Aperio Image Library v12.0.0\n96x64"
    options = {"photometric": "rgb", "metadata": None}
    with pytest.importorskip("tifffile").TiffWriter(path) as writer:
        writer.write(rgb, tile=(32, 32), description=f"{title}|MPP = 0.25", **options)
        writer.write(rgb[::4, ::4], description=f"{title} -> 24x16", **options)
        writer.write(rgb[::2, ::2], tile=(32, 32), description=f"{title} -> 48x32", **options)
        writer.write(rgb[:16], subfiletype=9, description="Aperio\nmacro", **options)
    image = read_image(path)
    assert_array_equal(image.array, rgb)
    assert image.spacing == pytest.approx((2.5e-4, 2.5e-4))
    assert mask_path(path, "out").name == "a.tif"
