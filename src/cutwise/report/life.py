"""A model of tool life in words, tables and plots: the survival curve, the change interval and its cost."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cutwise.learn.survival import kaplan_meier
from cutwise.report.blocks import Figure, Section, Table, counted, percent
from cutwise.report.plots import INK, axis, band_plot, overlaid, series_plot, with_limits
from cutwise.units import join_header
from cutwise.wear.ends import EARLY, ENDS
from cutwise.wear.life_validation import FEWEST_ENDS, HeldOutLife
from cutwise.wear.replacement import LifeFigures, life_figures
from cutwise.wear.tool_life import FittedLife

_SHOWN_SETTINGS, _SHOWN_TOOLS, _POINTS = 20, 40, 120
_CONFIDENCE = 0.95
_AGE_ONLY = "#009e73"


@dataclass(frozen=True)
class _Setting:
    """One set of conditions, and the training tools that ended at it."""

    conditions: dict[str, float | str | None]
    is_own: np.ndarray
    figures: LifeFigures


class LifeReport:
    def __init__(self, fitted: FittedLife) -> None:
        self._fitted, self._tools, self._unit = fitted, fitted.tools, fitted.clock.unit
        self._lifetime, self._is_known = fitted.predictor.lifetime, fitted.validation.ended_tools >= FEWEST_ENDS
        rows, places = np.unique(np.nan_to_num(self._tools.conditions, nan=np.inf), axis=0, return_inverse=True)
        self._setting_count, places = len(rows), places.ravel()
        commonest = np.argsort(-np.bincount(places), kind="stable")[:_SHOWN_SETTINGS]
        self._settings = [self._setting(places == place) for place in commonest]

    def document(self) -> dict[str, Any]:
        """What `--json` adds for a model of tool life."""
        settings = [
            {"conditions": own.conditions, "tools": int(own.is_own.sum()), **asdict(own.figures)}
            for own in self._settings
        ]
        return {
            "ends": {end: self._tools.ends.count(end) for end in ENDS},
            "distribution": self._distribution() if self._is_known else None,
            "lives": settings if self._is_known else [],
            "cost_saving": self._saving(),
        }

    def recommendation(self) -> str:
        """The life, and when to change a tool, in a few sentences. With too few ends: what can be known."""
        if not self._is_known:
            return self._bound()
        first, fitted = self._settings[0], self._fitted
        where = f"At {self._words(first)}, the" if self._setting_count > 1 else "The"
        median, b10 = (self._with_interval(own) for own in (first.figures.median_life, first.figures.b10_life))
        life = f"{where} median life is {median}, and the B10 life, which 90% of tools outlast, is {b10}."
        if not fitted.validation.wears_out:
            return life
        interval = f"change the tool after {self._time(first.figures.change_interval)}"
        rule = f"For a risk of {fitted.risk * 100:g}% that a tool ends before it is changed, {interval}"
        rule += ", or follow the advice from its signals." if fitted.predictor.uses_signals else "."
        return f"{life} {rule} {self._cheapest(first)}".strip()

    def sections(self) -> list[Section]:
        validation, sections = self._fitted.validation, []
        if self._is_known:
            sections.append(Section("Tool life", self._about_lives(), [Table.from_records(self._rows())]))
        if validation.policies:
            rows = [
                (own.rule, f"{own.tools_ended_first} of {validation.worn_cuts}", percent(own.life_thrown_away))
                for own in validation.policies
            ]
            table = Table(("change the tool", "tools that ended first", "tool life unused"), rows)
            sections.append(Section("When to change the tool", "Each rule was tried on the held-out tools.", [table]))
        return sections

    def facts(self) -> dict[str, str]:
        own = self._distribution()
        return {
            "ends": ", ".join(f"{self._tools.ends.count(end)} {end}" for end in ENDS),
            "distribution": f"{own['weibull_weight']:.0%} Weibull and {1 - own['weibull_weight']:.0%} lognormal, by "
            f"their evidence; the {own['family']} shape is {own['shape']:.2f}" * self._is_known,
        }

    def survival_section(self) -> Section:
        first, tools, lifetime = self._tools.conditions[self._settings[0].is_own][0], self._tools, self._lifetime
        rate, deviations = float(lifetime.rate(first[None])[0]), lifetime.rate.deviations(first[None])[0]
        ages, shares = kaplan_meier(tools.equivalent_ages / rate, tools.has_ended)
        x = np.linspace(0, 1, _POINTS)[1:] ** 1.5 * 1.15 * ages[-1]
        bounds = lifetime.distribution.bounds(
            lifetime.distribution.survival(np.log(x * rate), deviations), [0.05, 0.95]
        )
        x_axis = axis(join_header("age", self._unit), rangemode="tozero")
        y_axis = axis("tools still sound", range=[0, 1.03], tickformat=".0%")
        band = band_plot(x, np.column_stack([lifetime.curve(first).at(x * rate), *bounds]), x_axis, y_axis)
        steps = {"Kaplan-Meier": (np.r_[0, ages.repeat(2)], np.r_[1, 1, shares.repeat(2)[:-1]])}
        early = tools.equivalent_ages[np.array(tools.ends) == EARLY] / rate
        marks = {"had life left": (early, shares[np.searchsorted(ages, early)])} if len(early) else {}
        figure = overlaid(
            with_limits(band, 1 - self._fitted.risk),
            series_plot(steps, {}, {}, mode="lines", colours=[INK]),
            series_plot(marks, {}, {}, mode="markers", colours=[_AGE_ONLY]),
        )
        text = (
            "The curve is the model, with the 90% interval of its fit. The steps come straight from the tools' ends. "
            "The curve crosses the dashed line at the change interval."
        )
        text += f" All ages are converted to {self._words(self._settings[0])}." * (self._setting_count > 1)
        return Section("Survival curve", text, figures=[figure, *self._cost_figures(first, rate)])

    def held_out_sections(self, names: list[str], held_out: list[HeldOutLife]) -> list[Section]:
        shown = [(name, own) for name, own in zip(names, held_out, strict=False) if own.has_ended and len(own.ages) > 1]
        figures = [self._held_out_figure(name, own) for name, own in shown[:_SHOWN_TOOLS]]
        text = "Each tool was tracked by a model that was fitted without it. The band is the 90% prediction interval."
        return [Section("Remaining useful life of the tools whose life ended", text, figures=figures)] * bool(figures)

    def _held_out_figure(self, name: str, tool: HeldOutLife) -> Figure:
        axes = axis(join_header(f"age of tool {name}", self._unit)), life_axis(self._unit)
        lines = {"true": (tool.ages, tool.life - tool.ages)}
        lines |= {"without signals": (tool.ages, tool.figures[:, 4])} if self._fitted.predictor.uses_signals else {}
        truth = series_plot(lines, {}, {}, mode="lines", colours=[INK, _AGE_ONLY])
        return overlaid(band_plot(tool.ages, tool.figures[:, :3], *axes), truth)

    def _cost_figures(self, conditions: np.ndarray, rate: float) -> list[Figure]:
        if not (self._is_known and (costs := self._fitted.costs)):
            return []
        curve = self._lifetime.curve(conditions)
        rates, ages = costs.rates(curve) * rate, curve.ages[1:] / rate
        is_shown = (rates < 1.3 * rates[-1]) & (curve.shares[1:] > 0.02)
        axes = axis(join_header("change interval", self._unit)), axis(f"cost {self._per_unit}", rangemode="tozero")
        return [series_plot({"cost": (ages[is_shown], rates[is_shown])}, *axes, mode="lines")]

    def _setting(self, is_own: np.ndarray) -> _Setting:
        fitted, row = self._fitted, self._tools.conditions[is_own][0]
        values, conditions = iter(row.tolist()), dict[str, float | str | None]()
        for column in fitted.conditions.columns:
            own = [next(values) for _ in column.categories or "1"]
            value = (
                column.categories[int(np.argmax(own))] if column.categories else own[0] if own[0] == own[0] else None
            )
            conditions |= {} if column.is_optional else {column.header: value}
        return _Setting(conditions, is_own, life_figures(self._lifetime, row, fitted.risk, fitted.costs))

    def _distribution(self) -> dict[str, Any]:
        own = self._lifetime.distribution
        weight = float(own.weights @ own.is_weibull)
        is_chosen = own.is_weibull == (weight >= 0.5)
        shape = float(np.average(own.shapes[is_chosen], weights=own.weights[is_chosen]))
        return {"family": "Weibull" if weight >= 0.5 else "lognormal", "weibull_weight": weight, "shape": shape}

    def _rows(self) -> list[dict[str, object]]:
        rows = []
        for own in self._settings:
            row: dict[str, object] = {
                **own.conditions,
                "tools": int(own.is_own.sum()),
                "ended": int(self._tools.has_ended[own.is_own].sum()),
                join_header("median life", self._unit): "{} ({} to {})".format(*map(_rounded, own.figures.median_life)),
                join_header("B10 life", self._unit): "{} ({} to {})".format(*map(_rounded, own.figures.b10_life)),
                join_header("change interval", self._unit): _rounded(own.figures.change_interval),
            }
            if cheapest := own.figures.least_cost:
                row[join_header("cheapest interval", self._unit)] = _rounded(cheapest.interval or np.inf)
            rows.append(row)
        return rows

    def _about_lives(self) -> str:
        fitted, early = self._fitted, self._tools.ends.count(EARLY)
        text = "The brackets hold the 90% interval of each figure."
        if self._setting_count > len(self._settings):
            text += f" These are the {len(self._settings)} commonest of {self._setting_count} sets of conditions."
        if early:
            text += f" For the {counted(early, 'tool')} with life left, the life counts as longer than the age."
        if (share := fitted.validation.ended_before_interval) is not None and fitted.validation.shows_errors:
            text += " The errors above are on the tools that ended, which are the shorter-lived ones." * bool(early)
            text += f" In cross-validation, {share:.0%} of tools ended before their change interval."
        if self._settings[0].figures.median_life[0] * self._first_rate > self._tools.equivalent_ages.max():
            text += (
                " No tool was run as long as the median life, so that figure rests on the shape of the distribution."
            )
        return text

    @property
    def _first_rate(self) -> float:
        return float(self._lifetime.rate(self._tools.conditions[self._settings[0].is_own][:1])[0])

    def _bound(self) -> str:
        """What the tools show with no assumption about the distribution: a binomial bound at their median age."""
        from scipy.special import betaincinv

        ages, has_ended = self._tools.ages, self._tools.has_ended
        age = float(np.quantile(ages, 0.25, method="lower"))
        lasted, ended = int(np.sum((ages > age) | ((ages == age) & ~has_ended))), int(np.sum(has_ended & (ages <= age)))
        advice = "To learn how much longer they last, let some tools run until they are worn."
        if not lasted:
            return advice
        most = float(betaincinv(ended + 1, lasted, _CONFIDENCE))
        return (
            f"What is known: {lasted} of {counted(lasted + ended, 'tool')} lasted {self._time(age)}. So with 95% "
            f"confidence, at most {most:.0%} of tools end by then. {advice}"
        )

    def _cheapest(self, setting: _Setting) -> str:
        if not (cheapest := setting.figures.least_cost):
            return ""
        cost = f"costs {_rounded(cheapest.cost)} {self._per_unit}"
        if cheapest.interval is None:
            rule = f"It is cheapest to run each tool until it ends, which {cost}."
        else:
            interval = self._time(cheapest.interval)
            rule = f"The cheapest interval is {interval}, which {cost}, at a risk of {cheapest.risk:.1%}."
        saving = self._saving() or 0.0
        if saving < 0.005:
            return f"{rule} That saves nothing against the tools in the study."
        return f"{rule} That saves about {saving:.0%} of what the tools in the study cost."

    def _saving(self) -> float | None:
        """The share of the study's cost that the cheapest intervals would save, for the same time of cutting."""
        if not (self._is_known and (costs := self._fitted.costs)):
            return None
        own = [(setting.is_own, setting.figures.least_cost) for setting in self._settings]
        least = sum(self._tools.ages[rows].sum() * cheapest.cost for rows, cheapest in own if cheapest)
        return float(1 - least / sum(costs.of(self._tools.has_ended[rows]).sum() for rows, _ in own))

    @property
    def _per_unit(self) -> str:
        return f"for each {(self._unit or 'unit of time').removesuffix('s') or 'second'}"

    def _time(self, value: float) -> str:
        return f"{_rounded(value)} {self._unit or ''}".strip()

    def _with_interval(self, values: tuple[float, float, float]) -> str:
        return f"{self._time(values[0])} ({_rounded(values[1])} to {_rounded(values[2])})"

    def _words(self, setting: _Setting) -> str:
        cells = (f"{value:g}" if isinstance(value, float) else value for value in setting.conditions.values())
        return ", ".join(f"{name} = {cell}" for name, cell in zip(setting.conditions, cells, strict=True) if cell)


def life_axis(unit: str | None) -> dict[str, object]:
    return axis(join_header("remaining life", unit), rangemode="tozero")


def _rounded(value: float) -> str:
    return "none" if value == np.inf else np.format_float_positional(value, 3, fractional=False, trim="-")
