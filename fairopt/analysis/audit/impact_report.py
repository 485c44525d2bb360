"""The section that presents a table of impact ratios."""

import numpy as np

from fairopt._util.formatting import format_list
from fairopt.analysis.audit.impact_ratios import COMPARED, EXCLUDED, REFERENCE, ImpactTable
from fairopt.analysis.audit.report import MAX_LISTED_GROUPS, Section, format_with_interval
from fairopt.data.dataset import describe_groups


def build_impact_section(table: ImpactTable) -> Section:
    """List every group or, if there are many, the reference and those with the lowest ratios."""
    ratios, title = table.ratios, f"Impact ratios by {format_list(table.by)}: {table.outcome}"
    order = np.lexsort((ratios["ratio"], ratios["status"] != REFERENCE))
    listed = ratios.iloc[np.sort(order[:MAX_LISTED_GROUPS])]
    if len(listed) < len(ratios):
        title += f" (the reference and the {len(listed) - 1} lowest of {len(ratios)})"
    has_scores = "smd" in ratios
    header = ["group", "people", "rate", "impact ratio", *["std. difference"] * has_scores]
    keys = [key if len(table.by) > 1 else (key,) for key in listed.index.tolist()]
    rows = [[*header, "status"]]
    for name, row in zip(describe_groups(table.by, keys), listed.to_dict("records"), strict=True):
        figures = [(row["ratio"], row["low"], row["high"])]
        figures += [(row["smd"], row["smd_low"], row["smd_high"])] if has_scores else []
        cells = [_format_figure(row["status"], *figure) for figure in figures]
        status = "" if row["status"] == COMPARED else row["status"]
        rows.append([name, f"{row['people']:,.0f}", f"{row['rate']:.3f}", *cells, status])
    if table.unknown_count:
        cells = ["-"] * (len(header) - 2)
        rows.append(["(unknown)", f"{table.unknown_count:,.0f}", *cells, EXCLUDED])
    return Section([title], rows, range(1, len(header)))


def _format_figure(status: str, value: float, low: float, high: float) -> str:
    if status == EXCLUDED:
        return "-"
    return f"{value:.3f}" if low == high else format_with_interval(value, low, high)
