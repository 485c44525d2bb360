"""Builds the tables of an audit by proxy groups, in which the less favourable estimator leads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fairopt._util.arrays import Floats
from fairopt._util.formatting import join_phrases
from fairopt._util.messages import Note
from fairopt.analysis.audit.definitions import AuditedMeasure, DefinitionSet
from fairopt.analysis.audit.disparities import GAP_COLUMNS
from fairopt.analysis.audit.group_pairs import NOT_SELECTED, RATIO_COLUMNS, SELECTED
from fairopt.analysis.audit.hypothesis_tests import apply_holm_correction
from fairopt.analysis.audit.measure_compiler import CompiledMeasure
from fairopt.analysis.audit.proxy_estimates import ProxyEstimates, ProxyEstimator
from fairopt.analysis.audit.proxy_result import ProxyAudit
from fairopt.analysis.audit.subgroups import SUBGROUP_COLUMNS
from fairopt.compiler.missing_values import match_covered_patterns
from fairopt.compiler.proxy_estimation import PROXY_NOTE
from fairopt.data.dataset import Dataset, Grouping
from fairopt.data.proxy_grouping import ESTIMATORS, get_grouping
from fairopt.spec.proxy_groups import remove_proxy_axis

ESTIMATE_COLUMNS = [*ESTIMATORS, "lower_bound", "upper_bound"]


class _Pair(NamedTuple):
    """The lowest and highest estimate of a stratum, and how many pairs they were chosen from."""

    values: Floats
    covariance: Floats
    names: list[str]
    pair_count: int

    @property
    def gap(self) -> float:
        return float(self.values[1] - self.values[0])

    @property
    def ratio(self) -> float:
        return float(self.values[0] / self.values[1]) if self.values[1] > 0 else np.nan

    def compute_standard_error(self, gradient: Sequence[float]) -> float:
        return float(np.sqrt(max(np.dot(gradient, self.covariance @ gradient), 0)))


@dataclass(frozen=True, eq=False)
class _Comparison:
    """`estimates` for the entries of `groups`, which are compared within each row of `strata`."""

    estimates: ProxyEstimates
    groups: Grouping
    strata: Sequence[np.ndarray]  # the flat (cell, group) indices that each stratum compares

    def find_widest_pair(self, estimator: int) -> _Pair | None:
        values, covariances = (
            self.estimates.values[estimator],
            self.estimates.covariances[estimator],
        )
        strata = [each[np.isfinite(values.flat[each])] for each in self.strata]
        if not (strata := [each for each in strata if len(each) > 1]):
            return None
        widest = max(strata, key=lambda each: np.ptp(values.flat[each]))
        entries = widest[np.argsort(values.flat[widest], kind="stable")[[0, -1]]]
        cells, groups = np.unravel_index(entries, values.shape)
        covariance = covariances[cells[:, None], groups[:, None], groups] * (
            cells[:, None] == cells
        )
        names = [self.groups.describe_group(e * len(ESTIMATORS) + estimator) for e in entries]
        pair_count = sum(len(each) * (len(each) - 1) // 2 for each in strata) * len(ESTIMATORS)
        return _Pair(values.flat[entries], covariance, names, pair_count)

    def list_bound_pairs(self) -> tuple[Floats, Floats]:
        """Return one group's lower bound and another's upper bound, for each ordered pair."""
        pairs = [np.array(np.meshgrid(each, each)).reshape(2, -1) for each in self.strata]
        first, second = np.hstack(pairs)
        is_distinct = first != second
        lower, upper = self.estimates.lower.ravel(), self.estimates.upper.ravel()
        return lower[first[is_distinct]], upper[second[is_distinct]]

    def complement_rates(self) -> _Comparison:
        rates = self.estimates
        flipped = replace(
            rates, values=1 - rates.values, lower=1 - rates.upper, upper=1 - rates.lower
        )
        return replace(self, estimates=flipped)


class ProxyDisparities:
    """Collects the estimates of measures by the proxy groups `by`, as `DisparityEstimator` does.

    Intervals are by the normal approximation, at the level 1 - `alpha`.
    """

    def __init__(
        self,
        dataset: Dataset,
        estimator: ProxyEstimator,
        by: tuple[str, ...],
        alpha: float,
        min_size: int,
    ) -> None:
        self._dataset, self._estimator, self._by = dataset, estimator, by
        self._alpha, self._min_size = alpha, min_size
        self._comparisons: dict[str, _Comparison] = {}
        self._sizes = estimator.count_samples(dataset.get_grouping(remove_proxy_axis(by))).ravel()
        self._excluded_groups: list[str] = []

    def add_measure(
        self, name: str, audited: AuditedMeasure, compiled: CompiledMeasure, label: str | None
    ) -> None:
        dataset, columns = self._dataset, (*audited.given, *self._by)
        cells = dataset.get_grouping(remove_proxy_axis(columns))
        is_covered = match_covered_patterns(dataset, audited.measure, label)
        is_covered &= dataset.match_complete(audited.given)
        estimates = self._estimator.estimate_measure(compiled, cells, is_covered)
        entries = get_grouping(dataset, columns, estimator_count=1)
        codes = entries.map_to_coarser(dataset.get_grouping(audited.given))
        counts = estimates.sample_counts.ravel()
        is_compared = counts >= self._min_size
        if np.bincount(codes, is_compared).max() < 2:
            is_compared = counts > 0
        excluded = np.flatnonzero(~is_compared & (counts > 0))
        self._excluded_groups += [f"{entries.describe_group(each)} in {name}" for each in excluded]
        strata = [np.flatnonzero((codes == code) & is_compared) for code in np.unique(codes)]
        self._comparisons[name] = _Comparison(estimates, get_grouping(dataset, columns), strata)

    def build_audit(
        self, definitions: DefinitionSet, fields: Mapping[str, Any], notes: Sequence[str]
    ) -> ProxyAudit:
        """Return the result. `fields` has the attributes that do not depend on the groups."""
        compared_measures = definitions.select_definitions(self._comparisons.__contains__)
        rates, low, high = self._build_rate_tables()
        gaps, gap_estimates = self._build_gap_tables(compared_measures)
        ratios, ratio_estimates = self._build_ratio_tables(fields["selection_is_favourable"])
        lower_bounds, upper_bounds = self._build_bound_tables()
        notes = [*notes, PROXY_NOTE]
        if self._excluded_groups:
            text = f"Fewer than {self._min_size} people are expected, so these set no gap"
            notes.append(Note("small_groups", f"{text}: {join_phrases(self._excluded_groups)}."))
        return ProxyAudit(
            **fields,
            rates=rates,
            low=low,
            high=high,
            gaps=gaps,
            compared_measures=compared_measures,
            small_groups=rates.index[:0],
            four_fifths_ratios=ratios,
            subgroups=pd.DataFrame(columns=SUBGROUP_COLUMNS),
            gain=None,
            notes=notes,
            gap_estimates=gap_estimates,
            ratio_estimates=ratio_estimates,
            lower_bounds=lower_bounds,
            upper_bounds=upper_bounds,
        )

    def _list_unstratified(self) -> dict[str, ProxyEstimates]:
        items = self._comparisons.items()
        return {name: each.estimates for name, each in items if each.groups.columns == self._by}

    def _build_rate_tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the measures by group and estimator, and the two ends of their intervals."""
        index, measures = (
            get_grouping(self._dataset, self._by).build_index(),
            self._list_unstratified(),
        )
        rates, errors = pd.DataFrame(index=index), pd.DataFrame(index=index)
        for name, each in measures.items():
            variances = np.diagonal(each.covariances, axis1=2, axis2=3)
            rates[name] = np.moveaxis(each.values, 0, -1).ravel()
            errors[name] = np.sqrt(np.moveaxis(variances, 0, -1).ravel())
        margins = errors * -special.ndtri(self._alpha / 2)
        low, high = rates - margins, rates + margins
        rates.insert(0, "people", np.repeat(self._sizes, len(ESTIMATORS)))
        return rates, low, high

    def _build_bound_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the lower and the upper bound of each proportion, by group."""
        index = get_grouping(self._dataset, self._by, estimator_count=1).build_index()
        rates = {name: e for name, e in self._list_unstratified().items() if e.is_proportion}
        return (
            pd.DataFrame({name: each.lower.ravel() for name, each in rates.items()}, index),
            pd.DataFrame({name: each.upper.ravel() for name, each in rates.items()}, index),
        )

    def _build_gap_tables(
        self, definitions: Mapping[str, Sequence[str]]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return each definition's wider gap with its test, and its gap by each estimator."""
        pairs = {
            name: [self._comparisons[name].find_widest_pair(e) for e in range(len(ESTIMATORS))]
            for names in definitions.values()
            for name in names
        }
        widest = {
            n: max(filter(None, each), key=lambda p: p.gap)
            for n, each in pairs.items()
            if any(each)
        }
        p_values = {name: _compute_p_value(pair) for name, pair in widest.items()}
        adjusted = apply_holm_correction(p_values)
        rows: list[dict[str, Any]] = []
        estimates = []
        for names in definitions.values():
            gaps = [[pair.gap if pair else np.nan for pair in pairs[name]] for name in names]
            bounds = [self._bound_gap(name) for name in names]
            estimates.append(np.fmax.reduce(np.hstack([gaps, bounds])))
            if not (defined := [name for name in names if name in widest]):
                rows.append({})
                continue
            name = max(defined, key=lambda each: widest[each].gap)
            pair = widest[name]
            margin = self._compute_margin(pair, (-1, 1), sum(widest[n].pair_count for n in defined))
            p_alone = apply_holm_correction({each: p_values[each] for each in defined})[name]
            interval = [max(pair.gap - margin, 0.0), pair.gap + margin]
            p_any = min(adjusted[each] for each in defined)
            row = [pair.gap, *interval, adjusted[name], *pair.names, p_alone, p_any]
            rows.append(dict(zip(GAP_COLUMNS, row, strict=True)))
        index = pd.Index(list(definitions), name="definition")
        return pd.DataFrame(rows, index, GAP_COLUMNS), pd.DataFrame(
            estimates, index, ESTIMATE_COLUMNS
        )

    def _bound_gap(self, name: str) -> tuple[float, float]:
        lower, upper = self._comparisons[name].list_bound_pairs()
        if not self._comparisons[name].estimates.is_proportion or not len(lower):
            return np.nan, np.nan
        return float(np.maximum((lower - upper).max(), 0)), float((upper - lower).max())

    def _build_ratio_tables(
        self, selection_is_favourable: bool | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return each favourable outcome's lower ratio, and its ratio by each estimator."""
        outcomes: dict[str, _Comparison] = {}
        if selection := self._comparisons.get("selection_rate"):
            if selection_is_favourable is not False:
                outcomes[SELECTED] = selection
            if selection_is_favourable is not True:
                outcomes[NOT_SELECTED] = selection.complement_rates()
        rows, estimates = [], []
        for comparison in outcomes.values():
            pairs = [comparison.find_widest_pair(each) for each in range(len(ESTIMATORS))]
            ratios = [pair.ratio if pair else np.nan for pair in pairs]
            lower, upper = comparison.list_bound_pairs()
            with np.errstate(divide="ignore", invalid="ignore"):
                bounds = [
                    np.fmin.reduce(each, initial=1.0) for each in (lower / upper, upper / lower)
                ]
            estimates.append([*ratios, *bounds])
            defined = (pair for pair in pairs if pair and not np.isnan(pair.ratio))
            rows.append(self._build_ratio_row(min(defined, key=lambda p: p.ratio, default=None)))
        index = pd.Index(list(outcomes), name="favourable")
        return pd.DataFrame(rows, index, RATIO_COLUMNS), pd.DataFrame(
            estimates, index, ESTIMATE_COLUMNS
        )

    def _build_ratio_row(self, pair: _Pair | None) -> dict[str, Any]:
        if pair is None:
            return {}
        ratio = pair.ratio
        margin = self._compute_margin(pair, (1, -ratio), pair.pair_count) / pair.values[1]
        row = [ratio, max(ratio - margin, min(ratio, 0.0)), min(ratio + margin, 1.0), *pair.names]
        return dict(zip(RATIO_COLUMNS, row, strict=True))

    def _compute_margin(self, pair: _Pair, gradient: Sequence[float], pair_count: int) -> float:
        quantile = -special.ndtri(self._alpha / (2 * pair_count))
        return float(quantile * pair.compute_standard_error(gradient))


def _compute_p_value(pair: _Pair) -> float:
    """Test that the two groups are equal, with Bonferroni's correction for their selection."""
    statistic = pair.gap / max(pair.compute_standard_error((-1, 1)), 1e-9)
    return float(min(2 * pair.pair_count * special.ndtr(-statistic), 1))
