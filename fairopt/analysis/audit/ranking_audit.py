"""The audit of an existing ranking. Its intervals and tests take the queries as the samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import stats
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import Floats, Ints, sum_by
from fairopt._util.formatting import format_list, format_number, join_phrases
from fairopt._util.messages import Note, Parameter
from fairopt._util.size_limits import MAX_AUDITED_GROUPS
from fairopt.analysis.audit.disparities import GAP_COLUMNS
from fairopt.analysis.audit.group_pairs import RATIO_COLUMNS
from fairopt.analysis.audit.hypothesis_tests import apply_holm_correction
from fairopt.analysis.audit.report import Section, format_with_interval
from fairopt.analysis.audit.result import Audit
from fairopt.analysis.audit.subgroups import SUBGROUP_COLUMNS
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.linear_form import Scope
from fairopt.compiler.missing_values import describe_missing_values
from fairopt.data.dataset import Grouping
from fairopt.decisions.ranking.decision import Ranking
from fairopt.decisions.ranking.problem import RankingProblem
from fairopt.engine.binding import bind_decision
from fairopt.errors import DataError, SpecError, require_at_most
from fairopt.reporting.plots.audit import draw_rates
from fairopt.spec.atoms import LinearStatistic
from fairopt.spec.decision import BindOptions
from fairopt.spec.ranking_measures import exposure, exposure_per_relevance

_DEFINITIONS = {
    "exposure parity": exposure,
    "exposure per relevance parity": exposure_per_relevance,
}
_MIN_QUERIES = 5  # with fewer, a group's variance cannot be estimated


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RankingAudit(Audit):
    """An `Audit` of exposure. The column "people" of `rates` counts items."""

    query_count: float

    @property
    @override
    def impact_ratios(self) -> pd.DataFrame:
        raise SpecError("the audit of a ranking has no impact_ratios. Use four_fifths_ratios.")

    @override
    def encode_extra_fields(self) -> dict[str, Any]:
        return {"queries": self.query_count}

    @override
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each group's exposure with its confidence interval."""
        ax = draw_rates(self.rates, self.low[["exposure"]], self.high, self.confidence, ax)
        ax.set(xlim=(0, 1.1 * np.fmax(self.rates, self.high)["exposure"].max() or 1))
        ax.set_ylabel("group (items)")
        return ax

    @override
    def _describe_significance(self) -> str:
        if self.gaps["p_value"].isna().all():
            return "There are too few queries to test whether the groups differ by chance."
        return super()._describe_significance()

    @override
    def _describe_test(self) -> str:
        return "t test over the queries"

    @override
    def _build_sections(self) -> Iterator[Section]:
        sizes = f"{self.sample_count:,.0f} items; queries: {self.query_count:,.0f}"
        yield Section(
            [
                f"Audit of the positions in {self.decision!r}, by {format_list(self.by)} "
                f"({sizes}).",
                f"Brackets hold {format_number(100 * self.confidence)}% intervals.",
            ]
        )
        yield self._build_gap_section()
        ratio = format_with_interval(self.four_fifths, *self.four_fifths_interval)
        yield Section([f"The lowest group's exposure over the highest is {ratio}."])
        section = self._build_rate_section(
            "Exposure by group", np.ones(len(self.rates), dtype=bool)
        )
        heading, *rows = section.rows
        yield Section(
            section.sentences, [["group", "items", *heading[2:]], *rows], range(1, len(heading))
        )


@dataclass(frozen=True, eq=False)
class _GroupEstimates:
    """A measure's value in each group, their covariance, and each group's number of queries."""

    values: Floats
    covariance: Floats
    query_counts: Floats

    def compute_margins(self, variances: Floats, query_counts: Floats, alpha: float) -> Floats:
        quantiles = stats.t.isf(
            alpha / 2, np.where(query_counts < _MIN_QUERIES, np.nan, query_counts - 1)
        )
        return np.asarray(quantiles * np.sqrt(np.maximum(variances, 0)))

    def compare_extremes(
        self, compared: Ints, groups: Grouping, alpha: float
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the rows of the gap and of the ratio between the lowest and the highest group."""
        order = compared[np.argsort(self.values[compared], kind="stable")]
        lows, highs = (order[each] for each in np.triu_indices(len(order), 1))
        covariance, widest = self.covariance, len(order) - 2
        gaps = self.values[highs] - self.values[lows]
        variances = covariance[lows, lows] + covariance[highs, highs] - 2 * covariance[lows, highs]
        counts = np.minimum(self.query_counts[lows], self.query_counts[highs])
        statistics = np.where(gaps > 1e-12, gaps, 0) / np.sqrt(np.maximum(variances, 1e-300))
        p_values = np.where(counts < _MIN_QUERIES, np.nan, 2 * stats.t.sf(statistics, counts - 1))
        p_values, alpha = np.minimum(p_values * len(gaps), 1), alpha / len(gaps)
        pair, gap = order[[0, -1]], gaps[widest]
        names = {
            "lowest": groups.describe_group(pair[0]),
            "highest": groups.describe_group(pair[1]),
        }
        margin = self.compute_margins(variances, counts, alpha)[widest]
        gap_row = {"gap": gap, "low": np.maximum(gap - margin, 0), "high": gap + margin}
        tests = {"p_alone": p_values[widest], "p_any": np.fmin.reduce(p_values)}
        highest = self.values[pair[1]] or np.nan
        ratio = self.values[pair[0]] / highest
        gradient = np.array([1, -ratio]) / highest
        variance = gradient @ covariance[np.ix_(pair, pair)] @ gradient
        margin = float(self.compute_margins(variance, counts[widest], alpha))
        low, high = np.clip([ratio - margin, ratio + margin], 0, 1)
        return gap_row | tests | names, {"ratio": ratio, "low": low, "high": high} | names


def _estimate_groups(
    evaluator: RuleEvaluator, measure: LinearStatistic, by: tuple[str, ...]
) -> _GroupEstimates:
    problem = evaluator.problem
    assert isinstance(problem, RankingProblem)
    form = problem.compile_atom(measure, Scope(by))
    contributions, _ = problem.compute_list_contributions(form, evaluator.sums)
    entries = contributions.tocoo()
    counts = sum_by(entries.col, problem.get_list_counts()[entries.row], form.groups.size)
    correction = np.sqrt(counts / np.maximum(counts - 1, 1))
    covariance = (contributions.T @ contributions).toarray() * np.outer(correction, correction)
    return _GroupEstimates(
        np.where(form.defined, evaluator.evaluate_atom(form), np.nan), covariance, counts
    )


def audit_ranking(
    data: object,
    position: str,
    ranking: Ranking,
    by: tuple[str, ...],
    options: BindOptions,
    confidence: float,
    min_size: int,
) -> RankingAudit:
    """Audit the column `position`. `options` has the counts, weights and `allow_missing`."""
    if not isinstance(ranking, Ranking):
        raise SpecError(t"{Parameter('ranking')} takes a fo.Ranking, not {ranking!r}.")
    options = replace(options, measures=[exposure.by(by)])
    problem = bind_decision(replace(ranking, uses=()), data, options)
    assert isinstance(problem, RankingProblem)
    dataset, alpha = problem.dataset, 1 - confidence
    groups = dataset.get_grouping(by)
    require_at_most(MAX_AUDITED_GROUPS, groups.size, "groups", "Merge the small ones.")
    evaluator = RuleEvaluator(problem, ranking.parse_proposal(problem, position).probabilities)
    sizes = sum_by(groups.pattern_groups, dataset.sample_counts, groups.size)
    is_known = dataset.match_complete(by)[groups.representative_patterns]
    if is_known.sum() < 2:
        raise DataError(f"an audit needs two groups of {format_list(by)}. Include other groups.")
    is_compared = is_known & (sizes >= min_size)
    is_compared = is_compared if is_compared.sum() > 1 else is_known
    index, notes = groups.build_index(), list[str](describe_missing_values(dataset))
    rates, margins = pd.DataFrame({"people": sizes}, index), pd.DataFrame(index=index)
    gap_rows, ratio_rows = {}, {}
    for name, measure in _DEFINITIONS.items():
        if measure is exposure_per_relevance and problem.lists.get_relevance().min() < 0:
            text = "Exposure per relevance is omitted, because the relevance has negative values."
            notes.append(Note("not_covered", text))
            continue
        estimates = _estimate_groups(evaluator, measure, by)
        rates[measure.name] = estimates.values
        variances = estimates.covariance.diagonal()
        margins[measure.name] = estimates.compute_margins(variances, estimates.query_counts, alpha)
        if len(compared := np.flatnonzero(is_compared & ~np.isnan(estimates.values))) > 1:
            gap_rows[name], ratio_rows[measure.name] = estimates.compare_extremes(
                compared, groups, alpha
            )
    gaps = pd.DataFrame(
        list(gap_rows.values()), pd.Index(list(gap_rows), name="definition"), GAP_COLUMNS
    )
    for column, source in (("p_value", "p_alone"), ("p_any", "p_any")):
        gaps[column] = pd.Series(apply_holm_correction({n: r[source] for n, r in gap_rows.items()}))
    if len(small := np.flatnonzero(is_known & ~is_compared)):
        names = join_phrases(map(groups.describe_group, small))
        notes.append(
            Note("small_groups", f"With under {min_size} items, these set no gap: {names}.")
        )
    if margins[is_known].isna().any(axis=None):
        text = f"A group in under {_MIN_QUERIES} queries has no interval and no test."
        notes.append(Note("few_queries", text))
    rates, margins = rates[is_known], margins[is_known]
    return RankingAudit(
        decision=position,
        label=None,
        by=by,
        kind="positions",
        selection="",
        positive=None,
        selection_is_favourable=True,
        confidence=confidence,
        rates=rates,
        low=(rates[margins.columns] - margins).clip(lower=0),
        high=rates[margins.columns] + margins,
        gaps=gaps,
        compared_measures={name: [_DEFINITIONS[name].name] for name in gap_rows},
        small_groups=index[small],
        four_fifths_ratios=pd.DataFrame([ratio_rows["exposure"]], ["exposure"], RATIO_COLUMNS),
        subgroups=pd.DataFrame(columns=SUBGROUP_COLUMNS),
        accuracy=None,
        gain=None,
        notes=notes,
        missing_counts=dataset.count_missing(),
        query_count=float(problem.get_list_counts().sum()),
    )
