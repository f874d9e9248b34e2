"""Features that a user asks for: the RMS in bands and at orders of the spindle, and their own functions."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cutwise.errors import CutwiseError, listing

FeatureFunction = Callable[[np.ndarray, float], float]  # of one window's samples and their rate in Hz
Bands = str | Iterable[str | Sequence[float]]
Orders = str | Iterable[float]

_MOST_FEATURES = 200
_BATCH_SAMPLES = 2**18
_LOBE = 2.5  # bins on each side of a tone that hold its power under a Hann window
_SLIP = 0.01  # by which a spindle may miss its speed
_FEWEST_TURNS = 4  # in a window; with fewer, neighbouring orders run into each other
_NUMBER = r"\d+(?:\.\d+)?"


@dataclass(frozen=True)
class FurtherFeatures:
    bands: tuple[tuple[float, ...], ...] = ()  # the lower and the upper end of each, in Hz
    orders: tuple[float, ...] = ()
    spindle: float | None = None  # rpm
    function_names: tuple[str, ...] = ()
    # A model file holds no code, so `load` puts these back.
    functions: dict[str, FeatureFunction] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not all(len(band) == 2 and 0 <= band[0] < band[1] < math.inf for band in self.bands):
            raise CutwiseError('Each of --bands needs a lower and a higher frequency in Hz, as in "0-200,200-1000".')
        if not all(0 < order < math.inf for order in self.orders):
            raise CutwiseError("--orders are multiples of the spindle's frequency, and must be above 0, as in 1,2,3.")
        if not 0 < (self.spindle or 0) < math.inf if self.orders else self.spindle is not None:
            raise CutwiseError("--orders and --spindle go together. Give both, with the spindle's speed in rpm.")
        if len(self.names) > _MOST_FEATURES:
            raise CutwiseError(f"At most {_MOST_FEATURES} further features can be computed. Ask for fewer.")

    @classmethod
    def parse(
        cls,
        bands: Bands | None = None,
        orders: Orders | None = None,
        spindle: float | None = None,
        functions: Mapping[str, FeatureFunction] | None = None,
    ) -> "FurtherFeatures":
        """From the options as they are typed, such as "0-200,200-1000" and "1,2,3", or from numbers."""
        try:
            ends = [re.split(r"\s*[-:\u2013]\s*", own) if isinstance(own, str) else own for own in _items(bands)]
            ranges, multiples = [tuple(map(float, own)) for own in ends], list(map(float, _items(orders)))
        except (ValueError, TypeError):
            raise CutwiseError(
                'Write --bands as ranges in Hz, such as "0-200,200-1000", and --orders as numbers, such as 1,2,3.'
            ) from None
        functions = dict(functions or {})
        for name, function in functions.items():
            if not (callable(function) and name.isidentifier()) or re.match(r"(band|order)_\d", name):
                raise CutwiseError(f"The feature '{name}' needs a name of its own with no spaces, and a function.")
        return cls(tuple(dict.fromkeys(ranges)), tuple(dict.fromkeys(multiples)), spindle, tuple(functions), functions)

    @classmethod
    def named(cls, names: Sequence[str], spindle: float | None) -> "FurtherFeatures":
        """The bands and orders among the names of features."""
        bands = [match.groups() for name in names if (match := re.fullmatch(f"band_({_NUMBER})_({_NUMBER})", name))]
        orders = [match[1] for name in names if spindle and (match := re.fullmatch(f"order_({_NUMBER})", name))]
        return cls.parse(map("-".join, bands), ",".join(orders), spindle if orders else None)

    @cached_property
    def names(self) -> tuple[str, ...]:
        bands = (f"band_{_text(low)}_{_text(high)}" for low, high in self.bands)
        return *bands, *(f"order_{_text(order)}" for order in self.orders), *self.function_names

    def check(self, length: int, rate: float, source: str) -> None:
        """Refuse what windows of `length` samples cannot show."""
        if missing := [name for name in self.function_names if name not in self.functions]:
            raise CutwiseError(f"{source}: the functions for these features were not given: {listing(missing)}.")
        if self.spindle and self.spindle / 60 * length / rate < _FEWEST_TURNS:
            raise CutwiseError(
                f"{source}: a window holds under {_FEWEST_TURNS} turns of the spindle, too few to tell its orders "
                f"apart. Give --window {math.ceil(_FEWEST_TURNS * 600 / self.spindle) / 10:g} or longer."
            )
        for name, (low, high), bins in zip(
            self.names, self._ranges(length, rate), self._bins(length, rate), strict=False
        ):
            if (low if name.startswith("band") else (low + high) / 2) >= rate / 2:
                raise CutwiseError(
                    f"{source}: {name} is above {rate / 2:g} Hz, half of the sampling rate. Leave it out."
                )
            if not bins.any():
                raise CutwiseError(f"{source}: {name} is narrower than {rate / length:g} Hz. Widen it, or --window.")

    def measure(self, samples: np.ndarray, starts: np.ndarray, length: int, rate: float) -> np.ndarray:
        """The features of the windows at `starts`, of shape (windows, names)."""
        out, windows = np.full((len(starts), len(self.names)), np.nan), sliding_window_view(samples, length)
        if self.bands or self.orders:
            bins, taper = self._bins(length, rate), np.hanning(length + 1)[:-1]
            # Both halves of the spectrum count, apart from the lines at 0 Hz and at half the rate.
            sides = np.where(2 * np.arange(bins.shape[1]) % length == 0, 1, 2)
            weights, batch = (bins * sides).T / (length * taper @ taper), max(1, _BATCH_SAMPLES // length)
            for first in range(0, len(starts), batch):
                own = windows[starts[first : first + batch]]
                spectra = np.fft.rfft((own - (own @ taper / taper.sum())[:, None]) * taper)
                out[first : first + batch, : len(bins)] = np.sqrt((spectra.real**2 + spectra.imag**2) @ weights)
        for column, name in enumerate(self.function_names, start=len(self.bands) + len(self.orders)):
            for row, start in enumerate(starts):
                if np.isfinite(window := windows[start]).all():
                    out[row, column] = self.functions[name](window.copy(), rate)
        return np.where(np.isinf(out), np.nan, out)

    def _ranges(self, length: int, rate: float) -> list[tuple[float, ...]]:
        turn = (self.spindle or 0) / 60
        reaches = (min(_LOBE * rate / length + _SLIP * order * turn, turn / 2) for order in self.orders)
        lines = zip(self.orders, reaches, strict=True)
        return [*self.bands, *((order * turn - reach, order * turn + reach) for order, reach in lines)]

    def _bins(self, length: int, rate: float) -> np.ndarray:
        """Which lines of the spectrum each band and order has. A line on a border belongs to the band above it."""
        frequencies = np.minimum(np.arange(length // 2 + 1) * rate / length, np.nextafter(rate / 2, 0))
        return np.array([(low <= frequencies) & (frequencies < high) for low, high in self._ranges(length, rate)])


def _items(given: Iterable[Any] | None) -> list[Any]:
    if isinstance(given, str):
        return [own for item in re.split("[,;]", given.lower().replace("hz", "")) if (own := item.strip())]
    return [] if given is None else list(given)


def _text(number: float) -> str:
    return np.format_float_positional(number, trim="-")
