"""Each `--method` beside the default, and whether averaging it with the default would earn its time."""

import time

import numpy as np
from common import geometric_mean
from measuring import print_header, print_row
from response import splits, tasks

import cutwise


def held_out(method, X, y):
    """Errors, and whether each interval held. None where the table is too small for the method."""
    errors, inside = [], []
    for seen, new in splits(X, 0):
        try:
            model = cutwise.ResponseModel(method, n_jobs=1).fit(X[seen], y[seen])
        except cutwise.CutwiseError:
            return None
        low, high = model.predict_interval(X[new])
        errors += list(model.predict(X[new]) - y[new])
        inside += list((low <= y[new]) & (y[new] <= high))
    return np.array(errors), np.mean(inside)


def main():
    print_header("method", "outputs", "error over the default's", "blended in, one part in four", "coverage", "time")
    default = None
    for method in ("auto", "kriging", "power", "quadratic", "linear", "svr", "network"):
        start = time.perf_counter()
        results = [held_out(method, X, y) for _, X, y in tasks()]
        seconds = time.perf_counter() - start
        default = default or (results, seconds)
        pairs = [(own[0], base[0]) for own, base in zip(results, default[0], strict=True) if own]
        alone = geometric_mean(np.linalg.norm(own) / np.linalg.norm(base) for own, base in pairs)
        blended = geometric_mean(np.linalg.norm(own + 3 * base) / np.linalg.norm(4 * base) for own, base in pairs)
        coverage = np.mean([own[1] for own in results if own])
        print_row(
            method, len(pairs), f"{alone:.2f}", f"{blended:.2f}", f"{coverage:.2f}", f"{seconds / default[1]:.1f}x"
        )
