"""Design problems in closed form. Each gives physical results, as a solver would, and sets limits on them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi, sqrt

import numpy as np
from scipy.optimize import NonlinearConstraint, differential_evolution


@dataclass(frozen=True)
class Design:
    name: str
    bounds: dict[str, tuple[float, float]]
    formulas: Callable  # takes the inputs, and returns `cost` and each result that has a limit
    upper_limits: dict[str, float]
    lower_limits: dict[str, float]
    published: float | None = None  # the least cost
    goals: tuple[str, ...] = ("cost",)  # all are minimised

    @property
    def factors(self):
        return [f"{name}={low}:{high}" for name, (low, high) in self.bounds.items()]

    @property
    def outputs(self):
        return list(dict.fromkeys([*self.goals, *self.upper_limits, *self.lower_limits]))

    @property
    def limits(self):
        upper = [f"{name}<={limit}" for name, limit in self.upper_limits.items()]
        return upper + [f"{name}>={limit}" for name, limit in self.lower_limits.items()]

    def solve(self, setting):
        return self.formulas(*(setting[name] for name in self.bounds))

    def excesses(self, results):
        """The relative violation of each limit, which is negative if the limit is met."""
        upper = [results[name] / limit - 1 for name, limit in self.upper_limits.items()]
        return upper + [1 - results[name] / limit for name, limit in self.lower_limits.items()]

    def is_feasible(self, results):
        return max(self.excesses(results), default=0) <= 0

    def optimum(self):
        if self.published:
            return self.published
        limits = NonlinearConstraint(lambda x: self.excesses(self.formulas(*x)), -np.inf, 0)
        bounds, options = list(self.bounds.values()), {"tol": 1e-8, "rng": 0, "polish": False}
        return differential_evolution(lambda x: self.formulas(*x)["cost"], bounds, constraints=limits, **options).fun


def hollow_cantilever(width, height, flange, web):
    """Steel, 1 m long, with 5 kN at the tip. In mm, N and kg."""
    inner_width, inner_height = width - 2 * web, height - 2 * flange
    inertia = (width * height**3 - inner_width * inner_height**3) / 12
    return {
        "cost": 7.85e-3 * (width * height - inner_width * inner_height),
        "deflection": 5e3 * 1e9 / (3 * 210e3 * inertia),
        "stress": 5e6 * height / (2 * inertia),
    }


def hollow_shaft(diameter, wall, length):
    """A steel spindle under 800 N m, pinned at both ends."""
    bore = diameter - 2 * wall
    area, polar = pi * (diameter**2 - bore**2) / 4, pi * (diameter**4 - bore**4) / 32
    return {
        "cost": 7.85e-6 * area * length,
        "twist": 8e5 * length / (81e3 * polar),
        "frequency": pi / (2 * length**2) * sqrt(210e3 * polar / 2 / (7.85e-9 * area)),
    }


def two_bar_truss(diameter, height, wall):
    """Two tubes: 60 in wide, under 66 kips. In inches and pounds."""
    length = sqrt(30**2 + height**2)
    stress = 33e3 * length / (pi * diameter * wall * height)
    return {
        "cost": 0.3 * 2 * pi * diameter * wall * length,
        "stress": stress,
        "buckling": pi**2 * 30e6 * (diameter**2 + wall**2) / (8 * length**2) / stress,
    }


def turning(speed, feed, depth):
    """The time to remove a given volume, including tool changes, under limits on force, power and roughness."""
    life, force = 6e11 / (speed**5 * feed**1.75 * depth**0.75), 1800 * depth * feed**0.75
    return {
        "cost": 1e3 / (speed * feed * depth) * (1 + 4 / life),
        "force": force,
        "power": force * speed / 6e4,
        "roughness": 0.4 + 32 * feed**2 / 0.8,
    }


def spring(wire, coil, turns):
    shear = (4 * coil**2 - wire * coil) / (12566 * (coil * wire**3 - wire**4)) + 1 / (5108 * wire**2)
    return {
        "cost": (turns + 2) * coil * wire**2,
        "deflection": coil**3 * turns / (71785 * wire**4),
        "shear": shear,
        "surge": 140.45 * wire / (coil**2 * turns),
        "outside": wire + coil,
    }


def welded_beam(weld, length, height, width):
    radius = sqrt(length**2 + (weld + height) ** 2) / 2
    polar = 2 * sqrt(2) * weld * length * (length**2 / 12 + (weld + height) ** 2 / 4)
    direct, twisting = 6000 / (sqrt(2) * weld * length), 6000 * (14 + length / 2) * radius / polar
    return {
        "cost": 1.10471 * weld**2 * length + 0.04811 * height * width * (14 + length),
        "shear": sqrt(direct**2 + direct * twisting * length / radius + twisting**2),
        "stress": 6 * 6000 * 14 / (width * height**2),
        "deflection": 4 * 6000 * 14**3 / (30e6 * height**3 * width),
        "overhang": weld / width,
        "buckling": 4.013 * 30e6 * height * width**3 / 6 / 14**2 * (1 - height / 28 * sqrt(30e6 / 48e6)),
    }


def pressure_vessel(shell, head, radius, length):
    """The continuous form of the problem, in which the plates may have any thickness."""
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return {
        "cost": material + 3.1661 * shell**2 * length + 19.84 * shell**2 * radius,
        "hoop": 0.0193 * radius / shell,
        "dome": 0.00954 * radius / head,
        "volume": pi * radius**2 * length + 4 / 3 * pi * radius**3,
    }


PLANNED = [
    Design(
        "hollow cantilever",
        {"width": (40, 80), "height": (80, 160), "flange": (3, 10), "web": (3, 10)},
        hollow_cantilever,
        {"deflection": 1.2, "stress": 80},
        {},
    ),
    Design(
        "hollow shaft",
        {"diameter": (50, 90), "wall": (4, 14), "length": (700, 1000)},
        hollow_shaft,
        {"twist": 0.0025},
        {"frequency": 400},
    ),
    Design(
        "two-bar truss",
        {"diameter": (1, 3), "height": (15, 45), "wall": (0.05, 0.2)},
        two_bar_truss,
        {"stress": 1e5},
        {"buckling": 1},
    ),
    Design(
        "turning pass",
        {"speed": (80, 240), "feed": (0.1, 0.4), "depth": (1, 4)},
        turning,
        {"force": 1800, "power": 5, "roughness": 3.2},
        {},
    ),
]
STANDARD = [
    Design(
        "tension spring",
        {"wire": (0.05, 0.2), "coil": (0.25, 1.3), "turns": (2, 15)},
        spring,
        {"shear": 1, "outside": 1.5},
        {"deflection": 1, "surge": 1},
    ),
    Design(
        "welded beam",
        {"weld": (0.125, 2), "length": (0.1, 10), "height": (0.1, 10), "width": (0.1, 2)},
        welded_beam,
        {"shear": 13600, "stress": 30000, "deflection": 0.25, "overhang": 1},
        {"buckling": 6000},
    ),
    Design(
        "pressure vessel",
        {"shell": (0.0625, 6.1875), "head": (0.0625, 6.1875), "radius": (10, 200), "length": (10, 200)},
        pressure_vessel,
        {"hoop": 1, "dome": 1},
        {"volume": 1296000},
    ),
]
