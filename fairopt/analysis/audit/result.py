"""The result of `audit`, and the sections that present it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import Bools
from fairopt._util.formatting import format_list, format_number, quote_value
from fairopt.analysis.audit import report
from fairopt.analysis.audit.definitions import MUTUAL_INFORMATION, format_measure_heading
from fairopt.analysis.audit.impact_ratios import ImpactTable
from fairopt.analysis.audit.impact_report import build_impact_section
from fairopt.analysis.audit.report import MAX_LISTED_GROUPS, Section, format_with_interval
from fairopt.data.dataset import describe_groups
from fairopt.errors import SpecError
from fairopt.reporting import html
from fairopt.reporting.plots.audit import draw_rates

_MIN_RATIO = 0.8 - 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The rates and gaps of a system by group, as returned by `audit`. Undefined values are NaN.

    Attributes
    ----------
    decision, label, by, kind, confidence
        The arguments of `audit`.
    selection : str
        What being selected means, in words; empty for scores without a threshold.
    positive : hashable or None
        The label that selection predicts.
    selection_is_favourable : bool or None
        Whether selection is the favourable outcome; None if `favourable` was not given.
    rates, low, high : DataFrame
        Each measure by group, and the ends of its confidence interval.
    gaps : DataFrame
        Per definition: the `gap` between the `lowest` and `highest` groups, and its interval
        `low` to `high`. `p_value` tests that pair with Holm's correction over the whole audit,
        and `p_alone` for a definition chosen in advance. `p_any` is the test over all groups.
    compared_measures : dict of str to list of str
        The names of the measures that each parity in `gaps` compares.
    small_groups : Index
        The groups in `rates` that enter no gap.
    four_fifths_ratios : DataFrame
        The lowest rate over the highest, for the favourable outcome or for both outcomes.
    impact_tables : list of ImpactTable
        For each outcome, the impact ratios by each column of `by` and by their intersections. A
        table has `outcome`, `by`, `unknown_count`, and `ratios` in the form of `impact_ratios`.
    subgroups : DataFrame
        The subgroups whose selection rate and error rate are furthest from the overall rates.
    accuracy, gain : float or None
        The system's accuracy, and the increase under the best rule with no wider linear gaps.
    notes : list of str
        Exclusions, assumptions, and the rules searched for `gain`. Each has a `code` attribute.
    missing_counts : dict of str to float
        For each column of `allow_missing` with missing values, the number of people who lack it.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aaaabbbb"), "hired": [1, 1, 0, 0, 1, 0, 0, 0]})
    >>> result = fo.audit(data, "hired", by="group", favourable=1)
    >>> result.rates["selection_rate"].tolist(), result.four_fifths
    ([0.5, 0.25], 0.5)
    """

    decision: str
    label: str | None
    by: tuple[str, ...]
    kind: str
    selection: str
    positive: Any
    selection_is_favourable: bool | None
    confidence: float
    rates: pd.DataFrame
    low: pd.DataFrame
    high: pd.DataFrame
    gaps: pd.DataFrame
    compared_measures: dict[str, list[str]]
    small_groups: pd.Index
    four_fifths_ratios: pd.DataFrame
    subgroups: pd.DataFrame
    accuracy: float | None
    gain: float | None
    notes: list[str]
    missing_counts: Mapping[str, float] = frozendict()
    impact_tables: Sequence[ImpactTable] = ()

    @property
    def four_fifths(self) -> float:
        """The lowest of `four_fifths_ratios`, so it is at least 0.8 only if all of them are."""
        return self._get_lowest_ratio()[0]

    @property
    def four_fifths_interval(self) -> tuple[float, float]:
        """The confidence interval of `four_fifths`."""
        return self._get_lowest_ratio()[1:]

    @property
    def sample_count(self) -> float:
        """The number of people in the groups."""
        return float(self.rates["people"].sum())

    def encode_extra_fields(self) -> dict[str, Any]:
        """Return the JSON fields that a subclass adds."""
        return {}

    @property
    def impact_ratios(self) -> pd.DataFrame:
        """Each group's `rate`, and its `ratio` to the reference's, with an interval and a test.

        The rate is that of the favourable outcome, by default selection; without a threshold, of
        a score above the median. If none of several decisions is selected, the index has a first
        level `outcome` with each of them.
        """
        tables = {each.outcome: each.ratios for each in self.impact_tables if each.by == self.by}
        if not tables:
            raise SpecError("an audit by ProxyGroups has no impact_ratios. Use ratio_estimates.")
        if self.selection or len(tables) == 1:
            return next(iter(tables.values()))
        return pd.concat(tables, names=["outcome"])

    def _get_lowest_ratio(self) -> tuple[float, float, float]:
        rows = self.four_fifths_ratios[["ratio", "low", "high"]].to_numpy(dtype=float)
        ratio, low, high = rows[rows[:, 0].argmin()].tolist() if len(rows) else [np.nan] * 3
        return ratio, low, high

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each group's main rates with their confidence intervals.

        Parameters
        ----------
        ax : Axes, optional
            The matplotlib axes to draw on. By default, a figure is created.

        Returns
        -------
        Axes
            The axes that were drawn on.
        """
        return draw_rates(self.rates, self.low, self.high, self.confidence, ax)

    def __repr__(self) -> str:
        return report.render_text(self._build_sections(), self.notes)

    def _repr_html_(self) -> str:
        return report.render_notebook_html(self._build_sections(), self.notes)

    def build_report(self, source: str | None = None) -> html.HtmlReport:
        """Return the page that `write_report` writes. `source` names the input data."""
        introduction, *sections = self._build_sections()
        verdicts = [line for each in sections if not each.rows for line in each.sentences]
        tables = [
            table for each in sections if each.rows for table in report.build_table_blocks(each)
        ]
        caption = "Marks of one colour would line up if the groups fared alike."
        glossary = report.describe_definitions(
            self.gaps.index, self.compared_measures, bool(self.selection)
        )
        blocks: dict[str, list[html.Block]] = {
            html.EXAMINED: [
                " ".join(introduction.sentences),
                source and f"The data are {source!r}.",
            ],
            html.FIGURES: [html.FigureBlock(self.plot, caption), *tables],
            html.DEFINITIONS: ["Each is a condition, which a gap of 0 would meet.", glossary],
            "What the rates mean": [
                report.describe_measures(self.low.columns)
                | report.describe_impact_columns(sections)
            ],
            html.NOTES: [self.notes],
            html.LIMITS: [report.LIMITATIONS],
        }
        finding = " ".join([self._describe_significance(), *verdicts])
        return html.HtmlReport("Fairness audit", finding, blocks)

    def _describe_significance(self) -> str:
        alpha = 1 - self.confidence
        significant_count = (self.gaps[["p_value", "p_any"]].min(axis=1) < alpha).sum()
        quantity = (
            f"{significant_count} of the {len(self.gaps)}" if significant_count else "none of the"
        )
        return (
            f"The groups differ by more than chance would explain (p < {format_number(alpha)}) "
            f"under {quantity} definitions that were measured."
        )

    def _build_sections(self) -> Iterator[Section]:
        """Yield the sections, of which the first describes the inputs."""
        yield Section(list(self._describe_inputs()))
        yield self._build_gap_section()
        if self.selection:
            yield Section(list(self._describe_verdicts()))
        yield from map(build_impact_section, self.impact_tables)
        is_small = self.rates.index.isin(self.small_groups)
        yield self._build_rate_section("Rates by group", ~is_small)
        if is_small.any():
            yield self._build_rate_section(
                "Rates of groups that are too small to compare", is_small
            )
        if len(self.subgroups):
            yield self._build_subgroup_section()

    def _describe_inputs(self) -> Iterator[str]:
        against = "" if self.label is None else f" against {self.label!r}"
        yield (
            f"Audit of the {self.kind} in {self.decision!r}{against}, by {format_list(self.by)} "
            f"({self.sample_count:,.0f} people)."
        )
        outcome = f"{quote_value(self.positive)} for {self.label!r}"
        if self.selection:
            predicts = "" if self.label is None else f", which predicts {outcome}"
            yield f'"Selected" means: {self.selection}{predicts}.'
        elif self.label is not None:
            yield f"A high score predicts {outcome}."
        yield f"Brackets hold {format_number(100 * self.confidence)}% intervals."

    def _build_gap_section(self) -> Section:
        rows = [["definition", "gap", "p", "lowest", "highest"]]
        for name, gap, low, high, p, *groups, _, _ in self.gaps.itertuples():
            decimals = 4 if name == MUTUAL_INFORMATION else 3
            p_text = "-" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
            names = [group if isinstance(group, str) else "" for group in groups]
            rows.append([name, format_with_interval(gap, low, high, decimals), p_text, *names])
        legend = (
            "A gap is the largest difference between two groups. Its interval and p are for that "
            f"pair ({self._describe_test()}), corrected for the number of pairs and tests."
        )
        return Section([legend], rows, range(1, 3))

    def _describe_test(self) -> str:
        suffix = "; Welch for mean scores" if self.kind == "scores" else ""
        return f"chi-squared; Fisher's exact test in small groups{suffix}"

    def _describe_verdicts(self) -> Iterator[str]:
        for outcome, ratio, low, high, *_ in self.four_fifths_ratios.itertuples():
            if np.isnan(ratio):
                yield f"The four-fifths ratio for {outcome} is undefined: every rate is zero."
                continue
            verdict = "at least 0.8" if ratio >= _MIN_RATIO else "below 0.8"
            caveat = ", though chance could explain that" if low < 0.8 < high else ""
            yield (
                f"Four-fifths ratio, taking {outcome} as favourable: "
                f"{format_with_interval(ratio, low, high)}, {verdict}{caveat}."
            )
        if self.selection_is_favourable is None:
            # An undefined ratio means that all groups get the same outcome, which is no disparity.
            passes = self.four_fifths_ratios["ratio"].min() >= _MIN_RATIO
            yield (
                "No favourable outcome was given, so the four-fifths rule needs both ratios: "
                f"it is {'met' if passes else 'not met'}. Set favourable to get only one."
            )
        if self.accuracy is not None and self.gain is not None:
            yield (
                f"Accuracy is {self.accuracy:.4f}. The best rule at the same gaps has "
                f"{self.accuracy + self.gain:.4f}, a gain of {self.gain:z.4f}."
            )

    def _build_rate_section(self, title: str, is_listed: Bools) -> Section:
        sizes, indices = self.rates["people"].to_numpy(), np.flatnonzero(is_listed)
        largest = np.sort(indices[np.argsort(-sizes[indices], kind="stable")[:MAX_LISTED_GROUPS]])
        rows = [["group", "people", *map(format_measure_heading, self.low.columns)]]
        figures = np.dstack([self.rates.to_numpy()[:, 1:], self.low, self.high])
        levels = list(map(str, self.rates.index.names))
        keys = [key if len(levels) > 1 else (key,) for key in self.rates.index.tolist()]
        names = describe_groups(levels, keys)
        for group in largest:
            cells = (format_with_interval(*each) for each in figures[group].tolist())
            rows.append([names[group], f"{sizes[group]:,.0f}", *cells])
        if len(largest) < len(indices):
            title += f" (the {len(largest)} largest of {len(indices)})"
        return Section([title], rows, range(1, len(rows[0])))

    def _build_subgroup_section(self) -> Section:
        rows = [["subgroup", "measure", "people", "value", "everyone", "difference"]]
        for measure, name, size, value, overall, gap in self.subgroups.itertuples(index=False):
            figures = [f"{size:,.0f}", f"{value:z.3f}", f"{overall:z.3f}", f"{gap:+z.3f}"]
            rows.append([name, format_measure_heading(measure), *figures])
        title = "Subgroups furthest from everyone (picked as extremes, so partly by chance)"
        return Section([title], rows, range(2, 6))
