"""The wear model on held-out tools of the real studies: with microscope readings, and with miswired sensors."""

import re
from itertools import combinations

import numpy as np
from common import DATA, LIMITS, STUDIES, geometric_mean
from measuring import print_header, print_row

import cutwise
from cutwise.wear.decision import DEFAULT_RISK
from cutwise.wear.measured import cuts_by_tool
from cutwise.wear.regression import fit_regressor
from cutwise.wear.tracker import WearTracker

READ_EVERY = {"NUAA": 4, "PHM 2010": 50, "Vicomtech": 30, "NASA": 3}  # cuts
LOADS = {
    "NUAA": ("bending_x", "bending_y", "torque"),
    "PHM 2010": ("force_x", "force_y", "force_z"),
    "Vicomtech": ("F_p_", "F_f_", "F_c_"),
    "NASA": ("spindle_current_ac", "spindle_current_dc"),
}
LIMITS = LIMITS | {"PHM 2010": 0.17}  # no cutter reaches 0.3 mm


def folds(name):
    """The names of the features; and each tool, with the model that was fitted on the other tools."""
    measured = cutwise.WearModel(limit=LIMITS[name]).measure(DATA / "wear" / STUDIES[name])
    tools, inputs = cuts_by_tool(measured)[1], measured.inputs
    fits = []
    for k, tool in enumerate(tools):
        others = tools[:k] + tools[k + 1 :]
        regressor = fit_regressor(others, inputs.learn_checks, measured.conditions.feature_names, LIMITS[name])
        fits.append((tool, others, regressor))
    return inputs.feature_names, fits


def tracked(regressor, cuts, readings=()):
    shown = [cut if k in readings else cut._replace(wear=np.nan) for k, cut in enumerate(cuts)]
    return WearTracker(regressor, DEFAULT_RISK).advance(shown)


def with_readings(fits, every):
    """On the cuts after a tool's first reading: the RMSE with readings, without and by the naive rule; the coverage."""
    rows = []
    for tool, others, regressor in fits:
        ages, wear = np.array([(cut.age, cut.wear) for cut in tool]).T
        readings, naive = [k for k in range(every - 1, len(tool), every) if wear[k] >= 0], ages * np.nan
        rate = np.median([np.nanmax([cut.wear for cut in own]) / own[-1].age for own in others if own[-1].age])
        for k in readings:
            naive[k + 1 :] = wear[k] + rate * (ages[k + 1 :] - ages[k])
        read, unread = ([row.figures[:3] for row in tracked(regressor, tool, own)] for own in (readings, ()))
        rows.append(np.column_stack([wear, naive, np.array(unread)[:, 0], read]))
    rows = np.concatenate(rows)
    wear, naive, unread, read, low, high = rows[~np.isnan(rows).any(axis=1)].T
    errors = [np.sqrt(np.mean((own - wear) ** 2)) for own in (read, unread, naive)]
    return *errors, np.mean((low <= wear) & (wear <= high))


def amplified(names, channels, gain):
    """What a gain on the signals does to their features. A flipped signal's extremes are taken as mirror images."""
    factors = {"kurt|freq": 1, "sk": np.sign(gain), "var": gain**2, "rms|std|peak": abs(gain), "": gain}
    own = [next(factor for kind, factor in factors.items() if re.search(kind, name.lower())) for name in names]
    return lambda features: features * np.where([name.startswith(channels) for name in names], own, 1)


def swapped(names, first, second):
    order = [
        names.index(name.replace(first, second) if name.startswith(first) else name.replace(second, first))
        for name in names
    ]
    return lambda features: features[order]


def worn_told_continue(fits, fault, start, limit):
    """How many cuts at or past the limit got `continue`, if the fault begins at this share of each tool's cuts."""
    count = 0
    for tool, _, regressor in fits:
        first = int(start * len(tool))
        cuts = [*tool[:first], *(cut._replace(features=fault(cut.features)) for cut in tool[first:])]
        pairs = zip(tracked(regressor, cuts), tool, strict=True)
        count += sum(row.action == "continue" and cut.wear >= limit for row, cut in pairs)
    return count


def main():
    if not DATA.is_dir():
        print("\nThe real studies were not found: set CUTWISE_DATA.")
        return
    studies, ratios = {name: folds(name) for name in STUDIES}, []
    print_header("RMSE [um]", "with readings", "without", "last reading + median rate", "over that", "coverage")
    for name, (_, fits) in studies.items():
        *errors, coverage = with_readings(fits, READ_EVERY[name])
        ratios.append(errors[0] / errors[2])
        print_row(name, *(f"{1000 * error:.1f}" for error in errors), f"{ratios[-1]:.2f}", f"{coverage:.2f}")
    print_row("geometric mean", "", "", "", f"{geometric_mean(ratios):.2f}", "")

    kinds = "no fault", "halved", "flipped", "swapped"
    print_header("worn cuts told to `continue`, at worst: from the first cut / from mid-life", "worn cuts", *kinds)
    for name, (names, fits) in studies.items():
        loads, limit = LOADS[name], LIMITS[name]
        groups = [loads, *((load,) for load in loads)]
        faults = (
            [lambda features: features],
            *([amplified(names, group, gain) for group in groups] for gain in (0.5, -1)),
            [swapped(names, *pair) for pair in combinations(loads, 2)],
        )
        cells = (
            " / ".join(str(max(worn_told_continue(fits, fault, start, limit) for fault in own)) for start in (0, 0.5))
            for own in faults
        )
        print_row(name, sum(cut.wear >= limit for tool, *_ in fits for cut in tool), *cells)
