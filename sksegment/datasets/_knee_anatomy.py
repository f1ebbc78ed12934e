"""The knee phantom's tissues, as functions of position.

Coordinates are millimetres from the joint's centre: u anterior, v superior and w lateral.
"""

from typing import NamedTuple

import numpy as np

CONDYLE_OFFSET = 20.0

# Intensities, as in a fat-suppressed gradient echo.
_FAT = 0.35
_MARROW = 0.2
_CORTEX = 0.05
_MENISCUS = 0.25
_FLUID = 0.5
_CARTILAGE = 0.75


class Knee(NamedTuple):
    """One knee's proportions: thicknesses and radii in millimetres, and flexion in radians."""

    femoral_thickness: float
    tibial_thickness: float
    condyle_radius: float
    plateau_radius: float
    leg_radius: float
    flexion: float
    phase: float


def draw_knee(rng: np.random.Generator, min_thickness: float) -> Knee:
    """Draw random proportions; `min_thickness` is the thinnest cartilage that the grid resolves."""
    femoral, tibial = (max(2.0, min_thickness) * rng.uniform(1.0, 1.3, 2)).tolist()
    proportions = rng.uniform([21, 24, 62, 0.0, 0.0], [26, 29, 72, 0.25, 2 * np.pi]).tolist()
    return Knee(femoral, tibial, *proportions)


def render_knee(
    knee: Knee, u: np.ndarray, v: np.ndarray, w: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the intensity and the label at each position."""
    ripple = np.sin(0.13 * u + knee.phase) * np.sin(0.11 * v + 0.15 * w + 2 * knee.phase)
    lateral_offset = np.abs(w) - CONDYLE_OFFSET
    femur, femoral, patella = _compute_femur(knee, u, v, w, lateral_offset, ripple)
    tibia, tibial = _compute_tibia(knee, u, v, w, lateral_offset)
    bone = np.minimum(np.minimum(femur, tibia), patella)

    leg = _compute_norm(u + 14, 1.15 * w) - knee.leg_radius + 2 * ripple
    tissue = np.where(leg < 0, np.float32(_FAT), np.float32(0))
    # Muscle touches the cartilage behind the condyles, and thin planes of fat split it.
    muscle = (leg < -7) & (bone > 1) & (_compute_norm(0.8 * (u - 28), v - 10) > 42 + 2 * ripple)
    muscle &= np.sin(0.25 * u + 0.12 * w + 1.5 * ripple) < 0.9
    tissue[muscle] = _CARTILAGE * (1 + 0.1 * ripple[muscle])
    gap = knee.femoral_thickness + knee.tibial_thickness
    joint = (femur + tibia < gap + 9) & ~muscle
    tissue[joint] = np.where(_compute_norm(u, 1.3 * lateral_offset)[joint] > 15, _MENISCUS, _FLUID)
    tissue[femoral | tibial | ((patella < knee.femoral_thickness) & (femur < gap + 3))] = _CARTILAGE
    tissue[bone <= 0] = _CORTEX
    tissue[bone < -1.5] = _MARROW
    label = np.where(femoral, np.uint8(1), tibial * np.uint8(2))
    return tissue, label * (bone > 0)


def _compute_femur(
    knee: Knee,
    u: np.ndarray,
    v: np.ndarray,
    w: np.ndarray,
    lateral_offset: np.ndarray,
    ripple: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distance to the femur, its cartilage mask, and the distance to the patella."""
    radius = knee.condyle_radius
    thickness = knee.femoral_thickness
    cos = float(np.cos(knee.flexion))
    sin = float(np.sin(knee.flexion))
    height = v - radius - 1.1 * thickness
    anterior = cos * u + sin * height
    superior = cos * height - sin * u
    # Each condyle is a sphere elongated along the anterior axis; the shaft flares to meet them.
    condyles = (
        _compute_norm(np.maximum(np.abs(anterior) - 5, 0), superior, 1.3 * lateral_offset) - radius
    )
    flare = np.exp(-np.maximum(superior, 0) / 22)
    shaft = (
        _compute_norm(anterior - 5, w / (1 + flare), np.minimum(superior - 6, 0)) - 14 - 9 * flare
    )
    femur = np.minimum(condyles, shaft)
    cartilage = (femur < thickness * (1 + 0.1 * ripple)) & (superior < 5) & (lateral_offset < 12)
    patella = (
        _compute_norm(anterior - radius - 2.3 * thickness - 13, 0.45 * (superior - 3), 0.3 * w) - 8
    )
    return femur, cartilage, patella


def _compute_tibia(
    knee: Knee, u: np.ndarray, v: np.ndarray, w: np.ndarray, lateral_offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance to the tibia, and its cartilage mask: a dish under each condyle."""
    from_dish = _compute_norm(u, 1.4 * lateral_offset)
    above = v + knee.tibial_thickness - 0.006 * np.minimum(from_dish, 26) ** 2
    flare = np.exp(-((np.minimum(v, 0) / 32) ** 2))
    wall = _compute_norm(u, w / (1 + 0.4 * flare)) - 14 - (knee.plateau_radius - 14) * flare
    tibia = np.maximum(above, wall)
    return tibia, (above < knee.tibial_thickness) & (above > 0) & (from_dish < 20) & (wall < 0)


def _compute_norm(*components: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(component * component for component in components))
