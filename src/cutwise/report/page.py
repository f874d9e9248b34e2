"""A summary as one HTML page that needs no network."""

from dataclasses import replace

from cutwise.report.blocks import SIMULATED_LABEL, Section, Summary


def render_page(summary: Summary, *plots: Section) -> bytes:
    """The conclusion, then `plots`, then the summary's own sections."""
    import jinja2
    from plotly.offline import get_plotlyjs

    pages = jinja2.Environment(loader=jinja2.PackageLoader("cutwise.report", "."), autoescape=True, trim_blocks=True)
    summary = replace(summary, sections=[*plots, *summary.sections])
    html = pages.get_template("page.html").render(summary=summary, simulated=SIMULATED_LABEL, plotly=get_plotlyjs())
    return html.encode(errors="replace")
