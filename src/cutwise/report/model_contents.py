"""What `inspect` shows of a model."""

from typing import Any

from cutwise.report.blocks import Section, Summary, Table
from cutwise.report.contents import Contents
from cutwise.report.wear_summary import model_document, model_summary
from cutwise.wear.model import WearModel


def model_contents(model: Any) -> Contents:
    if isinstance(model, WearModel):
        return model_document(model.fitted_), model_summary(model.fitted_)
    if hasattr(model, "fitted_"):
        from cutwise.report.response_summary import response_document, response_summary

        return response_document(model.fitted_), response_summary(model.fitted_)
    name, facts = type(model).__name__, {"features": model.n_features_in_}
    if hasattr(model, "network_"):
        facts |= {"hidden": model.hidden, "loss": model.loss_}
    else:
        facts |= {"kernel": model.kernel, "C": model.C_, "gamma": model.gamma_}
        facts |= {"classes": model.classes_.tolist()} if hasattr(model, "classes_") else {"epsilon": model.epsilon_}
    section = Section("The model", tables=[Table((), list(facts.items()))])
    conclusion = f"This {name} was saved from Python. It holds no validation figures."
    return {"kind": "model", "model": name, **facts}, Summary(name, conclusion, sections=[section])
