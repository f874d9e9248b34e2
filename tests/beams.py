"""A beam in closed form, as a solver for the tests of refinement."""

import cutwise

FACTORS, OUTPUTS = ["b=1:4", "h=1:4"], ["area", "sag"]
AIM = {"minimize": "area", "subject_to": "sag<=0.05", "outputs": OUTPUTS}
LEAST_AREA = 20 ** (1 / 3)  # at b = 1
SCRIPT = "import sys\nb, h = map(float, sys.argv[1:3])\nprint(f'area = {b * h}\\nsag = {1 / b / h**3}')"


def beam(row):
    return {"area": row["b"] * row["h"], "sag": 1 / (row["b"] * row["h"] ** 3)}


def results(solver=beam, factors=FACTORS, **options):
    return cutwise.run_plan(cutwise.plan_runs(factors, design="L9", **options).table, solver, outputs=OUTPUTS).table
