"""The report of a model or a result in Python: inside a notebook, as plotly figures, or as a file."""

import html
from dataclasses import replace
from functools import singledispatch
from pathlib import Path

from plotly.graph_objects import Figure

from cutwise.doe.analysis import Analysis
from cutwise.doe.plans import Plan
from cutwise.doe.refine import Refinement
from cutwise.doe.runs.runner import RunResults
from cutwise.doe.suggest import Suggestion
from cutwise.errors import CutwiseError, collecting_warnings
from cutwise.io.output import write_files
from cutwise.io.paths import PathLike
from cutwise.io.recordings import Reading, Recording
from cutwise.report.analysis_page import analysis_page
from cutwise.report.blocks import Summary
from cutwise.report.contents import recording_contents
from cutwise.report.doe import plan_summary, results_summary, suggestion_summary
from cutwise.report.optimum import optimum_summary
from cutwise.report.optimum_page import optimum_page
from cutwise.report.plots import with_heading, with_named_tips
from cutwise.report.refinement import refinement_page
from cutwise.report.render import render_page
from cutwise.report.response import response_summary
from cutwise.report.response_page import response_page
from cutwise.report.wear import model_summary
from cutwise.report.wear_pages import fit_page
from cutwise.response.methods import FitOptions
from cutwise.response.model import ResponseModel
from cutwise.response.optimize import Optimum
from cutwise.signals.survey import Survey
from cutwise.wear.model import WearModel


@singledispatch
def page_of(result: object) -> Summary | None:
    """None for a model that is not fitted. A result from a layer above this one carries its own page."""
    return getattr(result, "page", None)


page_of.register(Analysis, analysis_page)
page_of.register(Refinement, refinement_page)
page_of.register(RunResults, results_summary)
page_of.register(Suggestion, suggestion_summary)
page_of.register(Plan, lambda plan: plan_summary(plan, with_rows=True))


@page_of.register
def _of_optimum(optimum: Optimum) -> Summary:
    if not (fitted := optimum.predicted.fitted).validation:  # the page says which outputs cannot be relied on
        fitted = fitted.validated(FitOptions(fitted.method, fitted.search, fitted.seed), jobs=-1)
        optimum = replace(optimum, predicted=replace(optimum.predicted, fitted=fitted))
    return optimum_page(optimum, optimum_summary(optimum))


@page_of.register
def _of_response_model(model: ResponseModel) -> Summary | None:
    if not hasattr(model, "fitted_"):
        return None
    return response_page(model.validated(), response_summary(model.validated()))


@page_of.register
def _of_wear_model(model: WearModel) -> Summary | None:
    if hasattr(model, "measured_"):
        return fit_page(model)
    return model_summary(model.fitted_) if hasattr(model, "fitted_") else None  # a model file holds no training cuts


@page_of.register
def _of_recording(recording: Recording) -> Summary:
    with collecting_warnings(), Reading().open(recording) as stream:
        return recording_contents(Survey(stream, with_plots=True))[1]


def embedded(result: object) -> str | None:
    """The page in a frame, which keeps its style apart from the notebook's."""
    if (page := page_of(result)) is None:
        return None
    return (
        f'<iframe srcdoc="{html.escape(render_page(page).decode())}" style="width:100%;height:40rem;border:0"></iframe>'
    )


def figures(result: object) -> list[Figure]:
    sections = _required_page(result).sections
    return [
        Figure(with_heading(with_named_tips(own), section.title)) for section in sections for own in section.figures
    ]


def write_report(result: object, path: PathLike) -> None:
    write_files({Path(path): render_page(_required_page(result))})


def _required_page(result: object) -> Summary:
    if (page := page_of(result)) is None:
        raise CutwiseError("This model is not fitted yet, so it has no report. Call `fit` first.")
    return page
