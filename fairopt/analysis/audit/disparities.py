"""Estimate each group's rates, and the gap under each definition, from sufficient statistics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt._util.divergences import compute_kl_terms
from fairopt._util.messages import Parameter
from fairopt.analysis.audit.definitions import (
    BINNED_LABEL_RATE,
    CALIBRATION,
    MUTUAL_INFORMATION,
)
from fairopt.analysis.audit.estimates import Estimates
from fairopt.analysis.audit.group_pairs import GroupPair, find_widest_pair
from fairopt.analysis.audit.hypothesis_tests import (
    apply_holm_correction,
    compute_equality_p_value,
    compute_fit_p_value,
)
from fairopt.analysis.audit.measure_compiler import CompiledMeasure
from fairopt.analysis.audit.sufficient_statistics import (
    ONE,
    LinearQuantity,
    Ratio,
    SufficientStatistics,
    X,
)
from fairopt.data.dataset import Grouping
from fairopt.errors import DataError

GAP_COLUMNS = ["gap", "low", "high", "p_value", "lowest", "highest", "p_alone", "p_any"]

type _Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class _EstimatedMeasure:
    """`denominator_counts` is the number of samples in each estimate's denominator."""

    estimates: Estimates
    denominator_counts: Floats | float = np.inf
    describe_stratum: Callable[[int], str] | None = None

    def format_stratum(self, stratum: int) -> str:
        return f" ({self.describe_stratum(stratum)})" if self.describe_stratum else ""


def select_compared_groups(sizes: Floats, min_size: int, min_share: float) -> Bools:
    """Mark the groups with `min_share` of `sizes` and, if two of those have it, `min_size`."""
    has_share: Bools = sizes >= min_share * sizes.sum() * (1 - 1e-12)
    is_large = has_share & (sizes >= min_size)
    return is_large if is_large.sum() > 1 else has_share


class DisparityEstimator:
    """Collects estimates of measures by group, and builds the tables of rates and gaps.

    A group with fewer than `min_size` samples has rates but enters no gap, unless fewer than two
    groups would remain; `is_compared` marks the groups that do. The same rule applies to a single
    rate, by the number of samples in its denominator. Intervals have the level 1 - `alpha`.
    A group with less than `min_share` of the samples is never compared.
    """

    def __init__(
        self,
        statistics: SufficientStatistics,
        groups: Grouping,
        alpha: float,
        min_size: int = 0,
        min_share: float = 0.0,
    ) -> None:
        self.statistics, self.groups = statistics, groups
        self.alpha, self.min_size = alpha, min_size
        self._cell_groups = groups.pattern_groups[statistics.patterns]
        self.group_sizes = sum_by(self._cell_groups, statistics.sample_counts, groups.size)
        self.min_share = min_share
        self.is_compared = select_compared_groups(self.group_sizes, min_size, min_share)
        if self.is_compared.sum() < min(2, groups.size):
            raise DataError(
                t"fewer than two groups have {Parameter('min_share', min_share)} of the people. "
                t"Lower it; 0.02 is 2%."
            )
        self._measures: dict[str, _EstimatedMeasure] = {}
        self._calibration: _Row | None = None
        self._mutual_information: _Row | None = None

    def has_measure(self, name: str) -> bool:
        return name in self._measures

    def get_estimates(self, name: str) -> Estimates:
        return self._measures[name].estimates

    def _compute_codes(self, cell_strata: Ints, stratum_count: int) -> tuple[Ints, tuple[int, int]]:
        """Return each cell's flat index into an array by stratum and group, and that shape."""
        return cell_strata * self.groups.size + self._cell_groups, (stratum_count, self.groups.size)

    def add_measure(self, name: str, measure: CompiledMeasure, strata: Grouping) -> None:
        """Estimate `measure` for each group in each of the `strata`."""
        statistics = self.statistics
        codes, shape = self._compute_codes(strata.pattern_groups[statistics.patterns], strata.size)
        estimates = (
            statistics.estimate_proportion(measure.ratios[0], codes, shape)
            if measure.is_proportion
            else statistics.estimate_mean(measure.ratios, codes, shape)
        )
        cell_counts = (
            statistics.sample_counts * statistics.sum_quantity(denominator) / statistics.moments[0]
            for _, denominator in measure.ratios
        )
        counts = [sum_by(codes, each, shape[0] * shape[1]).reshape(shape) for each in cell_counts]
        is_complete = np.isin(np.arange(strata.size), strata.list_complete_groups())
        estimates = estimates.select_entries(is_complete[:, None])
        self._measures[name] = _EstimatedMeasure(
            replace(estimates, shift=measure.shift, as_odds=measure.as_odds),
            np.min(counts, axis=0),
            strata.describe_group if strata.columns else None,
        )

    def add_score_bins(
        self,
        bin_names: Sequence[str],
        has_label: Bools,
        has_positive_label: Bools,
        score_origin: float | None,
    ) -> float:
        """Estimate test fairness and, unless `score_origin` is None, calibration.

        Return the number of samples excluded because their group has under `min_size` in a bin.
        """
        statistics, bin_count = self.statistics.mask_cells(has_label), len(bin_names)
        codes, shape = self._compute_codes(statistics.bins, bin_count)
        sizes = sum_by(codes, statistics.sample_counts, shape[0] * shape[1]).reshape(shape)
        label_rates = statistics.estimate_proportion(
            Ratio(LinearQuantity(1.0 * has_positive_label), ONE), codes, shape
        ).select_entries(sizes >= self.min_size)
        mean_scores = statistics.estimate_mean([Ratio(X, ONE)], codes, shape).value

        def sum_by_bin(values: Floats) -> Floats:
            return sum_by(statistics.bins, values, bin_count)

        # Groups differ in their mean score within a bin, which confounds their label rates. Adjust
        # each rate to the bin's mean score by the pooled within-group regression slope (ANCOVA).
        cell_means, (weight, first, second) = (
            np.nan_to_num(mean_scores).ravel()[codes],
            statistics.moments,
        )
        variance = sum_by_bin(second - cell_means * first)
        covariance = sum_by_bin(has_positive_label * (first - cell_means * weight))
        slope = covariance / np.where(variance > 1e-10 * sum_by_bin(second), variance, np.inf)
        bin_means = sum_by_bin(first) / np.maximum(sum_by_bin(weight), 1e-300)
        adjusted = replace(label_rates, shift=slope[:, None] * (bin_means[:, None] - mean_scores))
        self._measures[BINNED_LABEL_RATE] = _EstimatedMeasure(
            adjusted, describe_stratum=bin_names.__getitem__
        )
        if score_origin is not None:
            errors = replace(label_rates, shift=-mean_scores - score_origin)
            self._calibration = self._build_calibration_row(errors, bin_names)
        return float(sizes[sizes < self.min_size].sum())

    def _build_calibration_row(self, errors: Estimates, bin_names: Sequence[str]) -> _Row:
        """Report the bin and group with the largest absolute error, with Bonferroni correction."""
        absolute = np.abs(errors.reported)
        if not (cell_count := int(np.isfinite(absolute).sum())):
            return {"p_alone": np.nan, "p_any": np.nan}
        bin_index, group = divmod(int(np.nanargmax(absolute.round(12))), self.groups.size)
        cell = errors.select_cells(bin_index, [group])
        low, high = (end.item() for end in cell.compute_interval(self.alpha / cell_count))
        side = "lowest" if cell.reported.item() < 0 else "highest"
        return {
            "gap": absolute[bin_index, group],
            "low": max(0.0, low, -high),
            "high": max(high, -low),
            side: f"{self.groups.describe_group(group)} ({bin_names[bin_index]})",
            "p_alone": min(1.0, cell_count * compute_fit_p_value(cell, -np.asarray(cell.shift))),
            "p_any": compute_fit_p_value(errors, -np.asarray(errors.shift)),
        }

    def add_mutual_information(self, selection: LinearQuantity) -> None:
        """Estimate I(decision; group) in nats, after the selection rate has been added.

        The interval is by the delta method on the square root, which is near normal even at zero.
        """
        statistics, rate = self.statistics, self.get_estimates("selection_rate").value[0]
        weight = sum_by(self._cell_groups, statistics.moments[0], self.groups.size)
        weight *= self.is_compared
        rate = np.where(self.is_compared, rate, np.average(rate, weights=weight))
        rates = np.array([rate, 1 - rate])
        overall = np.average(rates, axis=1, weights=weight)[:, None]
        nats = max(0.0, np.average(compute_kl_terms(rates, overall).sum(axis=0), weights=weight))
        log_ratios = np.log(np.where(rates > 0, rates, 1) / np.where(rates > 0, overall, 1))
        if_selected, if_rejected = log_ratios[:, self._cell_groups]
        change = if_selected - if_rejected
        influence = LinearQuantity(
            if_rejected + change * selection.intercept - nats, change * selection.slope
        )
        is_included = self.is_compared[self._cell_groups]
        variance = (
            statistics.sum_squares(influence)[is_included].sum() / (4 * nats)
            if nats > 1e-12
            else statistics.squared_weight_moments[0][is_included].sum() / 2
        )
        standard_error = np.sqrt(variance) / weight.sum()
        # Each additional group biases the estimate upward, so the lower end is Scheffé's.
        lower_quantile = np.sqrt(special.chdtri(self.is_compared.sum() - 1, self.alpha))
        self._mutual_information = {
            "gap": nats,
            "low": max(0.0, np.sqrt(nats) - lower_quantile * standard_error) ** 2,
            "high": (np.sqrt(nats) - special.ndtri(self.alpha / 2) * standard_error) ** 2,
        }

    def find_excluded_cells(self, name: str) -> Bools:
        """Mark, by stratum and group, the defined estimates of `name` that set no gap."""
        measure = self._measures[name]
        is_defined = np.isfinite(measure.estimates.reported)
        is_included = is_defined & self.is_compared
        is_large = is_included & (measure.denominator_counts >= self.min_size - 1e-9)
        if is_large.sum(axis=1).max() > 1:
            is_included = is_large
        is_excluded: Bools = is_defined & ~is_included
        return is_excluded

    def describe_small_samples(self, name: str) -> list[str]:
        """Name the compared groups whose denominator in the measure `name` is under `min_size`."""
        is_small = self.find_excluded_cells(name) & self.is_compared
        return [
            self.groups.describe_group(group) + self._measures[name].format_stratum(stratum)
            for stratum, group in np.argwhere(is_small).tolist()
        ]

    def find_gap_pair(self, name: str) -> GroupPair | None:
        """Return the pair of groups that sets the gap in the measure `name`, if there is one."""
        is_included = ~self.find_excluded_cells(name)
        return find_widest_pair(self.get_estimates(name).select_entries(is_included))

    def build_rate_tables(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return the unstratified measures by group, and the two ends of their intervals."""
        figures = {
            name: (measure.estimates.reported, *measure.estimates.compute_interval(self.alpha))
            for name, measure in self._measures.items()
            if measure.describe_stratum is None
        }
        index, array = self.groups.build_index(), np.array(list(figures.values()))[:, :, 0]
        rates, low, high = (pd.DataFrame(array[:, i].T, index, list(figures)) for i in range(3))
        rates.insert(0, "people", self.group_sizes)
        return rates, low, high

    def build_gap_table(self, definitions: Mapping[str, Sequence[str]]) -> pd.DataFrame:
        """Return a row per definition, given the names of the measures that each compares.

        A row's gap, interval and p-values describe one pair of groups, except for `p_any`, which
        is the omnibus test over all groups, strata and measures.
        """
        names = dict.fromkeys(name for each in definitions.values() for name in each)
        pairs = {name: pair for name in names if (pair := self.find_gap_pair(name))}
        pairwise = {name: pair.compute_p_value() for name, pair in pairs.items()}
        omnibus = {
            name: compute_equality_p_value(
                self.get_estimates(name).select_entries(self.is_compared)
            )
            for name in pairs
        }
        if self._calibration:
            pairwise[CALIBRATION] = self._calibration["p_alone"]
            omnibus[CALIBRATION] = self._calibration["p_any"]
        adjusted, adjusted_omnibus = apply_holm_correction(pairwise), apply_holm_correction(omnibus)

        def build_row(measures: list[str]) -> _Row:
            if not measures:
                return {}
            widest = max(measures, key=lambda name: round(pairs[name].gap, 12))
            pair, pair_count = pairs[widest], sum(pairs[name].pair_count for name in measures)
            low, high = pair.compute_gap_interval(self.alpha / pair_count)
            stratum = self._measures[widest].format_stratum(pair.stratum)
            return {
                "gap": pair.gap,
                "low": low,
                "high": high,
                "p_value": adjusted[widest],
                "lowest": self.groups.describe_group(pair.lowest) + stratum,
                "highest": self.groups.describe_group(pair.highest) + stratum,
                "p_alone": apply_holm_correction({m: pairwise[m] for m in measures})[widest],
                "p_any": np.fmin.reduce([adjusted_omnibus[name] for name in measures]),
            }

        rows = {
            definition: build_row([name for name in measures if name in pairs])
            for definition, measures in definitions.items()
        }
        if self._calibration:
            rows[CALIBRATION] = self._calibration | {
                "p_value": adjusted[CALIBRATION],
                "p_any": adjusted_omnibus[CALIBRATION],
            }
        if self._mutual_information:
            # Mutual information is a statistic of all groups, so its test is the omnibus test.
            rows[MUTUAL_INFORMATION] = self._mutual_information | {
                "p_value": adjusted_omnibus["selection_rate"],
                "p_alone": omnibus["selection_rate"],
                "p_any": adjusted_omnibus["selection_rate"],
            }
        index = pd.Index(list(rows), name="definition")
        return pd.DataFrame(list(rows.values()), index, GAP_COLUMNS)
