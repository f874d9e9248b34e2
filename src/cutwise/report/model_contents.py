"""What `inspect` shows of a model."""

from typing import Any

from cutwise.report.blocks import Section, Summary, Table
from cutwise.report.contents import Contents
from cutwise.report.wear_summary import model_document, model_summary
from cutwise.wear.model import WearModel


def model_contents(model: Any) -> Contents:
    if isinstance(model, WearModel):
        return model_document(model.fitted_), model_summary(model.fitted_)
    facts = {
        "model": "svm classifier",
        "classes": model.classes_.tolist(),
        "features": model.n_features_in_,
        "kernel": model.kernel,
        "C": model.C_,
        "gamma": model.gamma_,
    }
    conclusion = "An SVM classifier saved from Python. It holds no validation figures."
    return {"kind": "model", **facts}, Summary(
        "SVM classifier", conclusion, sections=[Section("The model", tables=[Table((), list(facts.items()))])]
    )
