"""Read masks that were painted on a transparent layer."""

import numpy as np


def apply_mask_alpha(values: np.ndarray) -> np.ndarray:
    """Drop the last channel, alpha, so that only what a viewer shows is labelled."""
    color, alpha = values[..., :-1], values[..., -1]
    if alpha.min() < alpha.max():
        if color.min() == color.max():
            return alpha
        visible = alpha > alpha.max() / 2
        color = color * visible[..., None]
        black = visible & ~color.any(axis=-1)
        # Black is foreground on a transparent background, but background if some was erased.
        if np.count_nonzero(black) < np.count_nonzero(~visible):
            white = np.iinfo(color.dtype).max
            color[black] = 1 if (color == white).all(axis=-1).any() else white
    return color[..., 0] if color.shape[-1] == 1 else color
