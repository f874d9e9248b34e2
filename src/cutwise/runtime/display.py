"""How models and results show themselves in a notebook."""

from os import PathLike
from types import ModuleType
from typing import Any


class Reported:
    """Something that has a report. Jupyter shows that report when this is the value of a cell."""

    def figures(self) -> list[Any]:
        """The plots of the report, in its order, as plotly figures. Each has its section's heading as its title."""
        return list(_notebook().figures(self))

    def write_report(self, path: str | PathLike[str]) -> None:
        """Write the report as one HTML file, as `--report` does.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        _notebook().write_report(self, path)

    def _repr_html_(self) -> str | None:
        return _notebook().embedded(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {}  # scikit-learn's own would show a diagram of the parameters


def _notebook() -> ModuleType:
    from cutwise.report import notebook

    return notebook
