"""The bed: a box open below, with three cross ribs and one along it, two guideways and a seat for the column.

The material, pressures and ranges of thickness are the fish-swarm paper's. The shape is our own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from skfem import MeshHex

from cutwise.examples.bed.elements import Bricks, Material, Solution

RANGES = {"top": (57, 67), "side": (45, 55), "rib": (16, 25), "end": (36, 44)}  # thicknesses, mm
MID_RANGE = {name: (low + high) / 2 for name, (low, high) in RANGES.items()}
DEFORMATION, MASS, STRESS, FREQUENCY = OUTPUTS = "deformation [um]", "mass [kg]", "stress [MPa]", "frequency [Hz]"
IRON = Material(modulus=120e3, poisson=0.28, density=7e-9)

_LENGTH, _WIDTH, _HEIGHT, _GUIDE_HEIGHT = 1600, 800, 450, 40
_CROSS_RIBS, _LONG_RIB = (400, 800, 1200), 480
_GUIDEWAYS = ((90, 150), (370, 430))
_SLIDERS, _SLIDER_PRESSURE = ((340, 460), (1140, 1260)), 0.689
_COLUMN, _COLUMN_PRESSURE = ((600, 1000), (560, _WIDTH)), 0.12
BRICK_SIZE = 70.0  # the longest edge, about

Spans = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Bed:
    bricks: Bricks
    pressures: np.ndarray  # on each brick's upper face

    @property
    def is_fixed(self) -> np.ndarray:
        return self.bricks.nodes[:, 2] < 1e-6

    def solve(self) -> Solution:
        return self.bricks.solve(IRON, self.bricks.top_forces(self.pressures), self.is_fixed)

    def results(self, solution: Solution) -> dict[str, float]:
        return {
            MASS: 1e3 * IRON.density * float(self.bricks.sizes.prod(axis=1).sum()),
            DEFORMATION: 1e3 * float(np.linalg.norm(solution.displacements, axis=1).max()),
            STRESS: float(solution.stresses.max()),
            FREQUENCY: solution.frequency,
        }


def solve_bed(thicknesses: Mapping[str, float], brick_size: float = BRICK_SIZE) -> dict[str, float]:
    bed = make_bed(thicknesses, brick_size)
    return bed.results(bed.solve())


def make_bed(thicknesses: Mapping[str, float], brick_size: float = BRICK_SIZE) -> Bed:
    """Every design has the mid-range design's bricks, stretched, so that results vary smoothly."""
    lines = []
    for own, middle in zip(_faces(thicknesses), _faces(MID_RANGE), strict=True):
        counts = np.ceil(np.diff(middle) / brick_size).astype(int)
        parts = [np.linspace(*ends, count + 1)[1:] for ends, count in zip(pairwise(own), counts, strict=True)]
        lines.append(np.concatenate([[0.0], *parts]))
    mesh = MeshHex.init_tensor(*lines)
    centres, (walls_across, walls_along, plate) = mesh.p[:, mesh.t].mean(axis=1), _walls(thicknesses)
    x, y, z = centres
    is_iron = np.where(
        z > _HEIGHT, _within(y, _GUIDEWAYS), _within(x, walls_across) | _within(y, walls_along) | _within(z, plate)
    )

    bricks = Bricks(mesh.restrict(np.flatnonzero(is_iron)))
    (x, y, _), tops = (bricks.lows + bricks.sizes / 2).T, bricks.lows[:, 2] + bricks.sizes[:, 2]
    under_sliders = np.isclose(tops, _HEIGHT + _GUIDE_HEIGHT) & _within(x, _SLIDERS)
    under_column = np.isclose(tops, _HEIGHT) & _within(x, _COLUMN[:1]) & _within(y, _COLUMN[1:])
    return Bed(bricks, _SLIDER_PRESSURE * under_sliders + _COLUMN_PRESSURE * under_column)


def _walls(thicknesses: Mapping[str, float]) -> tuple[Spans, Spans, Spans]:
    top, side, rib, end = (thicknesses[name] for name in RANGES)
    across = ((0, end), *((x - rib / 2, x + rib / 2) for x in _CROSS_RIBS), (_LENGTH - end, _LENGTH))
    along = ((0, side), (_LONG_RIB - rib / 2, _LONG_RIB + rib / 2), (_WIDTH - side, _WIDTH))
    return across, along, ((_HEIGHT - top, _HEIGHT),)


def _faces(thicknesses: Mapping[str, float]) -> list[np.ndarray]:
    """Along each axis, where the iron or a load begins or ends."""
    others = (*_SLIDERS, _COLUMN[0]), (*_GUIDEWAYS, _COLUMN[1]), ((0, _HEIGHT + _GUIDE_HEIGHT),)
    return [np.unique([*walls, *more]) for walls, more in zip(_walls(thicknesses), others, strict=True)]


def _within(values: np.ndarray, spans: Spans) -> np.ndarray:
    return np.any([(low < values) & (values < high) for low, high in spans], axis=0)
