"""How large each input is, and the design problem that both sides solve."""

from typing import NamedTuple


class Size(NamedTuple):
    seconds: float  # of one recording of three forces at 10 kHz
    recorded: tuple[int, int]  # tools and cuts, each a file
    tabled: tuple[int, int]  # tools and cuts, each a row of 32 features
    trials: int
    rows: int  # for an SVM classifier
    runs: int
    budget: int  # of further runs
    calls: int  # for `minimize`


SIZES = {
    "small": Size(2, (3, 6), (3, 30), 12, 100, 9, 2, 200),
    "usual": Size(60, (6, 20), (8, 150), 36, 400, 25, 5, 2000),
    "ten times": Size(600, (20, 60), (24, 500), 360, 4000, 250, 50, 20_000),
}
FACTORS = {"a": (20, 60), "b": (2, 8), "c": (40, 120)}
SOLVER = ["awk", "-v", "a={a}", "-v", "b={b}", "-v", "c={c}"]
SOLVER += ['BEGIN { print "mass =", b * (2 * a + c); print "sag =", 4e6 / (b * c * c * (6 * a + c)) }']


def stiffness_and_mass(row):
    """An I-beam, as `SOLVER` computes it."""
    a, b, c = row["a"], row["b"], row["c"]
    return {"mass": b * (2 * a + c), "sag": 4e6 / (b * c * c * (6 * a + c))}
