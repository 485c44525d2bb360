"""The DataFrame that `compare` returns."""

from collections.abc import Mapping
from typing import override

lazy from matplotlib.axes import Axes

from fairopt.analysis.comparison.report import build_comparison_report
from fairopt.reporting.html import HtmlReport
from fairopt.reporting.plots.tradeoffs import PlottableTable, draw_comparison


class ComparisonTable(PlottableTable):
    """A DataFrame with a row per definition, whose `plot()` draws each optimum."""

    rule_classes: Mapping[str, ComparisonTable] = frozendict()
    """With `adjust_by`, the whole comparison of each class of rules."""

    @override
    def draw_figure(self, ax: Axes | None = None) -> Axes:
        return draw_comparison(self.rule_classes or {"": self}, ax)

    def build_report(self, source: str | None = None) -> HtmlReport:
        return build_comparison_report(self.rule_classes or {"": self}, source)
