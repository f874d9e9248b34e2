"""The largest fits, on simulated data and one core: time, peak memory, and the error on new rows."""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import print_header, print_row, run_python, timed

ROWS, NEW_ROWS = 50_000, 20_000


def search(side, kind):
    import numpy as np
    from everything.inputs import classes
    from sklearn.datasets import make_classification
    from sklearn.experimental import enable_halving_search_cv  # noqa: F401
    from sklearn.model_selection import HalvingGridSearchCV
    from sklearn.preprocessing import scale
    from sklearn.svm import SVC

    import cutwise

    if kind == "4 wear states":
        X, y = classes(np.random.default_rng(2028), ROWS + NEW_ROWS)
    else:
        X, y = make_classification(ROWS + NEW_ROWS, 16, n_informative=8, flip_y=0.03, random_state=2028)
    X, grid = scale(X), {"C": [0.1, 1, 10, 100], "gamma": np.logspace(-2, 1, 5) / X.shape[1]}
    model = (
        cutwise.SVMClassifier(n_jobs=1) if side == "ours" else HalvingGridSearchCV(SVC(), grid, cv=4, random_state=0)
    )
    cutwise.SVMClassifier().fit(X[:40], y[:40])
    print(json.dumps([timed(lambda: model.fit(X[:ROWS], y[:ROWS]))[0], model.score(X[ROWS:], y[ROWS:])]))


def noise():
    import numpy as np

    import cutwise

    random = np.random.default_rng(0)
    X, y = random.normal(size=(ROWS, 9)), random.integers(4, size=ROWS)
    cutwise.SVMClassifier().fit(X[:40], y[:40])
    print(timed(lambda: cutwise.SVMClassifier(n_jobs=1).fit(X, y))[0])


def write_tables():
    import numpy as np
    from everything.inputs import feature_study, recorded_study, trials

    random = np.random.default_rng(7)
    for name, table, new in (
        ("wear", feature_study(random, 200, 300), feature_study(random, 100, 300)),
        ("response", trials(random, 10_000), trials(random, NEW_ROWS)),
    ):
        table.write_csv(f"{name}.csv")
        new.write_csv(f"{name} new.csv")
    study = recorded_study(random, 8, 150)
    study.write_csv("recorded all.csv")
    study[:-1].write_csv("recorded but one.csv")


def error(job):
    import cutwise

    measured, predicted = ("wear [mm]", "wear_predicted [mm]") if job == "wear" else ("Ra", "Ra_predicted")
    truth = cutwise.read_table(f"{job} new.csv")[measured]
    print(((cutwise.read_table("out.csv")[predicted] - truth) ** 2).mean() ** 0.5, truth.std())


def searches():
    print_header("50,000 rows", "cutwise [s]", "halving [s]", "speed-up", "accuracy: ours, theirs", "peak memory [MB]")
    for kind in ("4 wear states", "2 classes, 16 features"):
        runs = [run_python(__file__, "search", side, kind) for side in ("ours", "theirs")]
        (ours, right), (theirs, their_right) = (json.loads(run.printed.splitlines()[-1]) for run in runs)
        cells = f"{ours:.1f}", f"{theirs:.0f}", f"{theirs / ours:.0f}x", f"{right:.4f}, {their_right:.4f}"
        print_row(kind, *cells, f"{runs[0].megabytes:.0f}")
    run = run_python(__file__, "noise")
    print_row("pure noise", f"{float(run.printed.splitlines()[-1]):.1f}", "", "", "", f"{run.megabytes:.0f}")


def fits(folder):
    def command(*words):
        return run_python("-m", "cutwise", *words, folder=folder)

    run_python(__file__, "write_tables", folder=folder)
    print_header("command", "time [s]", "peak memory [MB]", "RMSE on new rows", "RMSE of predicting the mean")
    for job, options in (("wear", ()), ("response", ("--inputs", "vc,f,ap,r", "--outputs", "Fc,Ra"))):
        run = command(job, "fit", f"{job}.csv", *options, "-o", "model.cutwise", "--jobs", "1")
        command(job, "predict", "model.cutwise", f"{job} new.csv", "-o", "out.csv")
        errors = map(float, run_python(__file__, "error", job, folder=folder).printed.split())
        print_row(f"`{job} fit`", f"{run.seconds:.0f}", f"{run.megabytes:.0f}", *(f"{e:.4g}" for e in errors))

    os.environ["CUTWISE_CACHE"] = str(Path(folder, "cache"))
    print_header("`wear fit` on 1,200 recordings", "time [s]")
    for label, study in (("all but one, the first time", "but one"), ("with that one added", "all")):
        run = command("wear", "fit", f"recorded {study}.csv", "-o", "model.cutwise", "--jobs", "1")
        print_row(label, f"{run.seconds:.1f}")


def main(only=""):
    if only != "searches":
        with TemporaryDirectory() as folder:
            fits(folder)
    if only != "fits":
        searches()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
