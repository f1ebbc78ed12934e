"""Extract rotated, scaled and deformed windows from images and label maps."""

from collections.abc import Sequence

import numpy as np
from numba import float32

from sksegment.core import compiled, mirror

_NO_DISPLACEMENT = np.zeros((0, 0, 0, 3), dtype=np.float32)


def warp(
    volume: np.ndarray,
    origins: np.ndarray,
    steps: np.ndarray,
    shape: Sequence[int],
    *,
    displacement: np.ndarray | None = None,
    mirror_edges: bool = False,
    n_classes: int | None = None,
) -> np.ndarray:
    """Extract windows from a volume, with linear interpolation.

    Voxel ``index`` of window ``n`` lies at ``origins[n] + index @ steps[n]`` in the volume.

    Parameters
    ----------
    volume : ndarray of shape (x, y, z, n_channels)
        The values. A 2D image is a volume one voxel thick.
    origins : ndarray of shape (n_windows, 3)
        Where each window's first voxel lies.
    steps : ndarray of shape (n_windows, 3, 3)
        For each window, the offset in the volume for one step along each of its axes.
    shape : sequence of int
        The windows' size along three axes.
    displacement : ndarray of shape (*shape, 3), optional
        An additional displacement of each voxel, in the volume's voxels.
    mirror_edges : bool, default=False
        Whether to pad by reflection instead of with zeros.
    n_classes : int, optional
        Treat the single channel as class indices, and interpolate their one-hot encoding.
        Negative indices belong to no class.

    Returns
    -------
    ndarray of shape (n_windows, *shape, n_channels or n_classes)
        Float32 values.

    Examples
    --------
    >>> import numpy as np
    >>> ramp = np.float32([0, 2, 4]).reshape(3, 1, 1, 1)
    >>> warp(ramp, np.array([[0.5, 0, 0]]), np.eye(3)[None], (2, 1, 1)).ravel().tolist()
    [1.0, 3.0]
    """
    out = np.zeros((len(origins), *shape, n_classes or volume.shape[3]), dtype=np.float32)
    volume = volume.view()
    volume.flags.writeable = False  # Read-only input would otherwise compile a second kernel.
    field = (
        _NO_DISPLACEMENT if displacement is None else np.ascontiguousarray(displacement, np.float32)
    )
    origins, steps = (np.ascontiguousarray(array, dtype=float) for array in (origins, steps))
    _interpolate_windows(volume, origins, steps, field, mirror_edges, n_classes is not None, out)
    return out


@compiled(fastmath=True, inline="always")
def _get_taps(
    position: float, size: int, mirror_edges: bool
) -> tuple[np.uintp, np.uintp, float, float]:
    """Return the two voxels around a position along one axis, and their weights."""
    floor = np.floor(position)
    low, high = int(floor), int(floor) + 1
    high_weight = float32(position - floor)
    low_weight = float32(1) - high_weight
    if low < 0 or high >= size:
        if mirror_edges:
            low, high = mirror(low, size), mirror(high, size)
        else:
            if not 0 <= low < size:
                low, low_weight = 0, float32(0)
            if not 0 <= high < size:
                high, high_weight = 0, float32(0)
    return np.uintp(low), np.uintp(high), low_weight, high_weight


@compiled(fastmath=True)
def _interpolate_windows(
    volume: np.ndarray,
    origins: np.ndarray,
    steps: np.ndarray,
    field: np.ndarray,
    mirror_edges: bool,
    one_hot: bool,
    out: np.ndarray,
) -> None:
    nx, ny, nz, n_channels = volume.shape
    # Unsigned indices need no test for negative values.
    ni, nj, nk = np.uintp(out.shape[1]), np.uintp(out.shape[2]), np.uintp(out.shape[3])
    for n in range(len(out)):
        window, (dx, dy, dz) = out[n], steps[n, 1]
        for i in range(ni):
            for k in range(nk):  # Not innermost, because a 2D window has only one to three slices.
                row_x = origins[n, 0] + i * steps[n, 0, 0] + k * steps[n, 2, 0]
                row_y = origins[n, 1] + i * steps[n, 0, 1] + k * steps[n, 2, 1]
                row_z = origins[n, 2] + i * steps[n, 0, 2] + k * steps[n, 2, 2]
                for j in range(nj):
                    x, y, z = row_x + j * dx, row_y + j * dy, row_z + j * dz
                    if len(field):
                        x, y, z = (
                            x + field[i, j, k, 0],
                            y + field[i, j, k, 1],
                            z + field[i, j, k, 2],
                        )
                    x0, x1, u0, u1 = _get_taps(x, nx, mirror_edges)
                    y0, y1, v0, v1 = _get_taps(y, ny, mirror_edges)
                    z0, z1, w0, w1 = _get_taps(z, nz, mirror_edges)
                    for z_tap in range(2):
                        c, weight = (z1, w1) if z_tap else (z0, w0)
                        if weight == 0:
                            continue
                        if one_hot:
                            for corner in range(4):
                                a, u = (x1, u1) if corner & 2 else (x0, u0)
                                b, v = (y1, v1) if corner & 1 else (y0, v0)
                                if volume[a, b, c, 0] >= 0:
                                    window[i, j, k, np.uintp(volume[a, b, c, 0])] += u * v * weight
                            continue
                        for m in range(n_channels):
                            near = v0 * volume[x0, y0, c, m] + v1 * volume[x0, y1, c, m]
                            far = v0 * volume[x1, y0, c, m] + v1 * volume[x1, y1, c, m]
                            window[i, j, k, m] += weight * (u0 * near + u1 * far)
