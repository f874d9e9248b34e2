"""D-optimal plans: the runs that maximise det(X'X), and so estimate a model's coefficients most exactly.

References
----------
Cook and Nachtsheim (1980), A comparison of algorithms for constructing exact D-optimal designs.
Meyer and Nachtsheim (1995), The coordinate-exchange algorithm for constructing exact optimal experimental designs.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from cutwise.doe.terms import Coding, Term, estimable, parse_terms, split_terms
from cutwise.errors import CutwiseError
from cutwise.io.columns import Texts
from cutwise.io.limits import check_limit

_MOST_RUNS, _MOST_COEFFICIENTS, _MOST_CHOSEN_COEFFICIENTS = 1000, 250, 70
_MOST_ENUMERATED = 1000  # settings; with more, a run is exchanged only for one that differs in one factor
_MOST_STARTS, _STARTS_TIMES_CELLS, _MOST_SWEEPS = 60, 20_000, 20
_RIDGE = 1e-6  # so that a random start need not be able to fit the model


def optimal_runs(
    coding: Coding, candidates: Sequence[np.ndarray], earlier: np.ndarray, runs: int, terms: Texts, seed: int
) -> tuple[np.ndarray, str]:
    """The settings of `runs` runs to add to the `earlier` ones, and the model that they are best for, in words.

    `candidates` has the values that each factor may take.
    """
    check_limit(runs, _MOST_RUNS, "runs", "The D-optimal plan", "Ask for fewer runs, and use --repeats.")
    coding, model, words = _choose_model(coding, terms, earlier, runs)
    check_limit(_size(coding, model), _MOST_COEFFICIENTS, "coefficients", "The D-optimal plan", "Use fewer terms.")
    known, rng = coding.matrix(model, earlier), np.random.default_rng(seed)
    information = known.T @ known + _RIDGE * np.eye(known.shape[1])
    starts = int(np.clip(_STARTS_TIMES_CELLS / (runs * len(information)), 1, _MOST_STARTS))
    exchange = _Exchange(coding, model, candidates, information)
    found = (exchange.improve(np.column_stack([rng.choice(own, runs) for own in candidates])) for _ in range(starts))
    settings = max(found, key=lambda result: result[1])[0]
    if estimable(coding, model, np.vstack([earlier, settings])) != model:
        raise CutwiseError(f"No plan of these levels can estimate {words}. Give more levels, or fewer terms.")
    return settings, words


def _size(coding: Coding, model: Sequence[Term]) -> int:
    return 1 + sum(map(coding.width, model))


def _choose_model(coding: Coding, terms: Texts, earlier: np.ndarray, runs: int) -> tuple[Coding, list[Term], str]:
    """The model that was asked for or, for `auto`, the fullest one that the runs can estimate."""
    kind, texts = split_terms(terms)
    smooth = replace(
        coding, factors=tuple(replace(own, is_quantity=not own.factor.categories) for own in coding.factors)
    )
    main, pairs = coding.main_effects, coding.interactions()
    models = {
        "main": [(coding, main, "the main effects")],
        "interactions": [(coding, main + pairs, "the main effects and the interactions of two factors")],
        "quadratic": [(smooth, main + smooth.squares + pairs, "every term of a quadratic")],
    }
    if kind is None:
        models["listed"] = [(smooth, parse_terms(texts, smooth), "the terms that you listed")]
    elif kind == "auto":
        curved = "the main effects" + " with their squares" * bool(coding.squares)
        whole = coding, main + coding.squares + pairs, f"{curved}, and the interactions of two factors"
        models[kind] = [whole] * (bool(pairs) and _size(*whole[:2]) <= _MOST_CHOSEN_COEFFICIENTS)
        models[kind] += [
            (coding, main + coding.squares, curved),
            *models["main"],
            (smooth, main, "a straight line for each factor"),
        ]
    for own, model, words in models[kind or "listed"]:
        needed = _size(own, model) - (np.linalg.matrix_rank(own.matrix(model, earlier)) if len(earlier) else 0)
        if needed <= runs:
            return own, model, words
    raise CutwiseError(f"{runs} runs are too few to estimate {words}. Give --runs {needed} or more, or fewer terms.")


class _Exchange:
    """Replaces one run after another by the setting that raises the determinant most."""

    def __init__(
        self, coding: Coding, model: list[Term], candidates: Sequence[np.ndarray], information: np.ndarray
    ) -> None:
        self._coding, self._model, self._information, self._all = coding, model, information, None
        self._factors = np.repeat(np.arange(len(candidates)), [len(own) for own in candidates])
        self._values = np.concatenate(candidates)
        if prod(map(len, candidates)) <= _MOST_ENUMERATED:
            settings = np.array(list(product(*candidates)))
            self._all = settings, coding.matrix(model, settings)

    def improve(self, settings: np.ndarray) -> tuple[np.ndarray, float]:
        """The improved settings, and the log of their determinant."""
        rows = self._coding.matrix(self._model, settings)
        for _ in range(_MOST_SWEEPS):
            before = settings.copy()
            for run, row in enumerate(rows):
                inverse = np.linalg.inv(self._information + rows.T @ rows)
                others, other_rows = self._all or self._neighbours(settings[run])
                scaled = other_rows @ inverse
                ratios = (1 + (scaled * other_rows).sum(axis=1)) * (1 - row @ inverse @ row) + (scaled @ row) ** 2
                if ratios[best := ratios.round(9).argmax()] > 1 + 1e-6:
                    settings[run], rows[run] = others[best], other_rows[best]
            if (settings == before).all():
                break
        return settings, round(float(np.linalg.slogdet(self._information + rows.T @ rows)[1]), 9)

    def _neighbours(self, setting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        settings = np.tile(setting, (len(self._values), 1))
        settings[np.arange(len(settings)), self._factors] = self._values
        return settings, self._coding.matrix(self._model, settings)
