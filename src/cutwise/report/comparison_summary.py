"""The wear paper's comparison of methods, in words and a table."""

from cutwise.report.blocks import Section, Summary, Table, percent
from cutwise.wear.classifier.comparison_figures import Comparison


def comparison_summary(comparison: Comparison) -> Summary:
    headers = ("method", "random split", "tools held out", "time [s]", "published", "published time [s]")
    rows = [
        (
            result.method,
            percent(result.random_accuracy, 1),
            percent(result.held_out_accuracy, 1),
            f"{result.seconds:.2f}",
            " to ".join(f"{100 * share:g}" for share in result.published_accuracy) + "%",
            " to ".join(f"{seconds:g}" for seconds in result.published_seconds) or "-",
        )
        for result in comparison.methods
    ]
    baseline = percent(comparison.baseline_accuracy, 1)
    rows.append(("commonest state", baseline, baseline if comparison.tools > 1 else "-", "-", "-", "-"))
    text = (
        f"{comparison.rows} samples from {comparison.tools} tools. Times are for the four random folds. The published "
        "figures come from the paper's own data, which is not public, with a random split. "
        "For the grids it gives a range."
    )
    title = f"The wear paper's methods on {comparison.study_name}"
    return Summary(
        title,
        comparison.conclusion(),
        True,
        comparison.is_simulated,
        [Section("Beside the paper", text, [Table(headers, rows)])],
    )
