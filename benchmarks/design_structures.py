"""Further standard problems for `doe refine`: trusses and beams whose limits have kinks, and problems with two goals.

The least costs are the published ones, and SLSQP on these formulas confirms them. For six steps, the bridge and
the tower with stress only, they are SLSQP's own.
"""

from math import pi, sqrt

import numpy as np
from design_problems import STANDARD, Design, welded_beam


def solve_truss(nodes, members, areas, loads):
    """An aluminium truss in inches and kips. `loads` has a row for each free node, and the other nodes are fixed.

    Returns the weight in pounds, the stresses (members, load cases) and the largest displacement.
    """
    nodes, loads = np.array(nodes, float), np.reshape(loads, (len(loads), -1)).T
    first, second = np.transpose(members) - 1
    lengths = np.linalg.norm(spans := nodes[second] - nodes[first], axis=1)
    strains = np.zeros((len(members), *nodes.shape))
    strains[np.arange(len(members)), second] = spans / lengths[:, None] ** 2
    strains[np.arange(len(members)), first] = -spans / lengths[:, None] ** 2
    strains = strains.reshape(len(members), -1)[:, : len(loads)]
    moved = np.linalg.solve(1e4 * strains.T * (areas * lengths) @ strains, loads)
    return 0.1 * lengths @ areas, 1e4 * strains @ moved, np.abs(moved).max()


def ten_bar_truss(*areas):
    nodes = [(720, 360), (720, 0), (360, 360), (360, 0), (0, 360), (0, 0)]
    members = [(5, 3), (3, 1), (6, 4), (4, 2), (3, 4), (1, 2), (5, 4), (6, 3), (3, 2), (4, 1)]
    weight, stresses, moved = solve_truss(nodes, members, np.array(areas), [[(0, 0), (0, -100), (0, 0), (0, -100)]])
    return {"cost": weight, "stress": np.abs(stresses).max(), "displacement": moved}


def tower(*areas):
    """The 25-bar space truss, with eight groups of members and two load cases. `usage` is stress over its limit."""
    square = [(-1, 1), (1, 1), (1, -1), (-1, -1)]
    nodes = [
        (-37.5, 0, 200),
        (37.5, 0, 200),
        *((r * x, r * y, z) for r, z in ((37.5, 100), (100, 0)) for x, y in square),
    ]
    groups = [
        [(1, 2)], [(1, 4), (2, 3), (1, 5), (2, 6)], [(2, 5), (2, 4), (1, 3), (1, 6)], [(3, 6), (4, 5)],
        [(3, 4), (5, 6)], [(3, 10), (6, 7), (4, 9), (5, 8)], [(3, 8), (4, 7), (6, 9), (5, 10)],
        [(3, 7), (4, 8), (5, 9), (6, 10)],
    ]  # fmt: skip
    loads, sizes = np.zeros((2, 6, 3)), list(map(len, groups))
    loads[0, :2], loads[1, :2], loads[1, [2, 5], 0] = [(0, 20, -5), (0, -20, -5)], [(1, 10, -5), (0, 10, -5)], 0.5
    members = [member for group in groups for member in group]
    weight, stresses, moved = solve_truss(nodes, members, np.repeat(areas, sizes), loads)
    buckling = np.repeat([35.092, 11.59, 17.305, 35.092, 35.092, 6.759, 6.959, 11.082], sizes)[:, None]
    return {"cost": weight, "usage": np.maximum(stresses / 40, -stresses / buckling).max(), "displacement": moved}


def bridge(*areas):
    """A truss of ten bars between two pins, with a crossed middle bay and two load cases."""
    nodes = [(240, 0), (480, 0), (240, 180), (480, 180), (0, 0), (720, 0)]
    members = [(5, 1), (1, 2), (2, 6), (5, 3), (3, 4), (4, 6), (1, 3), (2, 4), (1, 4), (2, 3)]
    loads = [[(0, -100), (0, 0), (0, 0), (0, 0)], [(0, 0), (0, -60), (30, 0), (0, 0)]]
    weight, stresses, _ = solve_truss(nodes, members, np.array(areas), loads)
    return {"cost": weight, "stress": np.abs(stresses).max()}


def three_bar_truss(outer, middle):
    shared = sqrt(2) * outer**2 + 2 * outer * middle
    stresses = 2 * (sqrt(2) * outer + middle) / shared, 2 * middle / shared, 2 / (outer + sqrt(2) * middle)
    return {"cost": 100 * (2 * sqrt(2) * outer + middle), "stress": max(stresses)}


def stepped_cantilever(*sizes):
    """Vanderplaats's beam: 500 cm long, with 50 kN at the tip. The widths of its segments, then their heights."""
    widths, heights = np.split(np.array(sizes), 2)
    arms = np.linspace(500, 0, len(widths) + 1)
    return {
        "cost": 500 * np.mean(widths * heights),
        "stress": np.max(6 * 5e4 * arms[:-1] / (widths * heights**2)),
        "deflection": np.sum(4 * 5e4 * -np.diff(arms**3) / (2e7 * widths * heights**3)),
        "slenderness": np.max(heights / widths),
    }


def speed_reducer(face, module, teeth, first_length, second_length, first, second):
    """Golinski's gearbox. Each result but the cost is the worst of its kind, over its limit."""
    gears = 0.7854 * face * module**2 * (3.3333 * teeth**2 + 14.9334 * teeth - 43.0934)
    shafts = 7.4777 * (first**3 + second**3) + 0.7854 * (first_length * first**2 + second_length * second**2)
    pitch = module * teeth
    return {
        "cost": gears - 1.508 * face * (first**2 + second**2) + shafts,
        "tooth": max(27 / (face * module * pitch), 397.5 / (face * pitch**2)),
        "bending": 1.93 / pitch * max(first_length**3 / first**4, second_length**3 / second**4),
        "first_stress": sqrt((745 * first_length / pitch) ** 2 + 16.9e6) / (110 * first**3),
        "second_stress": sqrt((745 * second_length / pitch) ** 2 + 157.5e6) / (85 * second**3),
        "narrowness": 5 * module / face,
        "room": max((1.5 * first + 1.9) / first_length, (1.1 * second + 1.9) / second_length),
    }


def svanberg_cantilever(*sides):
    return {"cost": 0.0624 * sum(sides), "deflection": np.sum(np.array([61, 37, 19, 7, 1]) / np.array(sides) ** 3)}


def disc_brake(inner, outer, force, faces):
    squares, cubes = outer**2 - inner**2, outer**3 - inner**3
    return {
        "cost": 4.9e-5 * squares * (faces - 1),
        "time": 9.82e6 * squares / (force * faces * cubes),
        "width": outer - inner,
        "pressure": force / (pi * squares),
        "heat": 2.22e-3 * force * cubes / squares**2,
    }


def binh_korn(x, y):
    return {"cost": 4 * x**2 + 4 * y**2, "other": (x - 5) ** 2 + (y - 5) ** 2, "circle": (x - 5) ** 2 + y**2}


def numbered(name, count, low, high):
    return {f"{name}{k + 1}": (low, high) for k in range(count)}


def stepped(segments, published):
    bounds = numbered("b", segments, 1, 5) | numbered("h", segments, 30, 65)
    limits = {"stress": 14000, "deflection": 2.7, "slenderness": 20}
    return Design(f"cantilever of {segments} steps", bounds, stepped_cantilever, limits, {}, published)


TEN_BAR = Design(
    "ten-bar truss", numbered("a", 10, 0.1, 35), ten_bar_truss, {"stress": 25, "displacement": 2}, {}, 5060.85
)
_REDUCER_BOUNDS = {
    "face": (2.6, 3.6), "module": (0.7, 0.8), "teeth": (17, 28), "l1": (7.3, 8.3), "l2": (7.3, 8.3),
    "d1": (2.9, 3.9), "d2": (5, 5.5),
}  # fmt: skip
_REDUCER_LIMITS = dict.fromkeys(["tooth", "bending", "first_stress", "second_stress", "narrowness", "room"], 1)
HELD_OUT = [
    Design("three-bar truss", numbered("a", 2, 0.01, 1), three_bar_truss, {"stress": 2}, {}, 263.896),
    Design("Svanberg's cantilever", numbered("x", 5, 1, 10), svanberg_cantilever, {"deflection": 1}, {}, 1.33996),
    Design("speed reducer", _REDUCER_BOUNDS, speed_reducer, _REDUCER_LIMITS, {}, 2994.47),
    Design("25-bar tower", numbered("a", 8, 0.01, 3.4), tower, {"usage": 1, "displacement": 0.35}, {}, 545.16),
    stepped(5, 63108.7),
    stepped(6, 62641),
]

TWO_GOALS_HELD_OUT = [
    Design("Binh and Korn", {"x": (0, 5), "y": (0, 3)}, binh_korn, {"circle": 25}, {}, goals=("cost", "other")),
    Design(
        "disc brake",
        {"inner": (55, 80), "outer": (75, 110), "force": (1000, 3000), "faces": (2, 11)},
        disc_brake,
        {"pressure": 0.4, "heat": 1},
        {"width": 20},
        goals=("cost", "time"),
    ),
    Design(
        "welded beam, two goals",
        {"weld": (0.125, 5), "length": (0.1, 10), "height": (0.1, 10), "width": (0.125, 5)},
        welded_beam,
        {"shear": 13600, "stress": 30000, "overhang": 1},
        {"buckling": 6000},
        goals=("cost", "deflection"),
    ),
]
# Redundant trusses with a limit on the stress alone, which most members reach. The first was developed on.
FULLY_STRESSED = [
    Design("ten-bar truss, stress only", numbered("a", 10, 0.1, 15), ten_bar_truss, {"stress": 25}, {}, 1593.18),
    Design("25-bar tower, stress only", numbered("a", 8, 0.01, 3.4), tower, {"usage": 1}, {}, 343.51),
    Design("bridge", numbered("a", 10, 0.1, 10), bridge, {"stress": 25}, {}, 499.95),
]
DEVELOPED_ON = [*STANDARD, TEN_BAR]
