"""A summary as plain text for the terminal, or as one HTML page that needs no network."""

import textwrap

from cutwise.report.blocks import SIMULATED_LABEL, Summary, Table

_TEXT_WIDTH = 100


def render_text(summary: Summary) -> str:
    """The conclusion, then the sections that have no plots. Text is wrapped, but tables never are."""
    paragraphs = [SIMULATED_LABEL] * summary.is_simulated + [_wrapped(summary.conclusion)]
    for section in (section for section in summary.sections if not section.figures):
        paragraphs += [_wrapped(section.text), *map(render_table, section.tables)]
    return "\n\n".join(filter(None, paragraphs))


def render_table(table: Table) -> str:
    """Left-aligned columns with every cell whole. A Chinese or Japanese character counts as two places."""
    # Not rich.table: it takes 0.8 s for 1,200 rows, and `wear predict` prints a row for each cut.
    from rich.cells import cell_len, set_cell_size

    rows = [[printable(cell) for cell in row] for row in [table.headers, *table.cells()] if row]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows)


def render_page(summary: Summary) -> bytes:
    """A self-contained HTML page: it needs neither the network nor cutwise."""
    import jinja2
    from plotly.offline import get_plotlyjs

    from cutwise.report.plots import with_named_tips

    pages = jinja2.Environment(loader=jinja2.PackageLoader("cutwise.report", "."), autoescape=True, trim_blocks=True)
    plotly = get_plotlyjs() if any(section.figures for section in summary.sections) else ""
    html = pages.get_template("page.html").render(
        summary=summary, simulated=SIMULATED_LABEL, plotly=plotly, with_named_tips=with_named_tips
    )
    return html.encode(errors="replace")


def printable(text: str) -> str:
    """Replace control characters with spaces, so that text from a file cannot move the cursor or change colours."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)
