"""The result of an audit by `ProxyGroups`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd

from fairopt.analysis.audit.definitions import format_measure_heading
from fairopt.analysis.audit.report import Section
from fairopt.analysis.audit.result import Audit
from fairopt.data.dataset import describe_groups
from fairopt.data.proxy_grouping import ESTIMATORS


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProxyAudit(Audit):
    """An `Audit` whose `gaps` and `four_fifths_ratios` are the less favourable of two estimates.

    The index of `rates`, `low` and `high` has the further level "estimator".

    Attributes
    ----------
    gap_estimates, ratio_estimates : DataFrame
        For each row of `gaps` and of `four_fifths_ratios`, the figure by "weighting" and by
        "least squares", and its `lower_bound` and `upper_bound` under neither assumption.
    lower_bounds, upper_bounds : DataFrame
        Those bounds for each rate, by group.
    """

    gap_estimates: pd.DataFrame
    ratio_estimates: pd.DataFrame
    lower_bounds: pd.DataFrame
    upper_bounds: pd.DataFrame

    @property
    @override
    def sample_count(self) -> float:
        return super().sample_count / len(ESTIMATORS)

    @override
    def encode_extra_fields(self) -> dict[str, Any]:
        keys = self.lower_bounds.index.to_frame(index=False).to_dict("records")
        lower, upper = (each.to_dict("records") for each in (self.lower_bounds, self.upper_bounds))
        return {
            "gap_estimates": self.gap_estimates.to_dict("index"),
            "ratio_estimates": self.ratio_estimates.to_dict("index"),
            "bounds": [
                {"group": key, "lower": low, "upper": high}
                for key, low, high in zip(keys, lower, upper, strict=True)
            ],
        }

    @override
    def _describe_test(self) -> str:
        return "the wider of two estimates; normal approximation"

    @override
    def _build_sections(self) -> Iterator[Section]:
        yield from super()._build_sections()
        ratios = self.ratio_estimates.rename(lambda outcome: f"ratio for {outcome}")
        rows = [["figure", *ESTIMATORS, "neither assumption"]]
        for name, *estimates, lower, upper in [
            *ratios.itertuples(),
            *self.gap_estimates.itertuples(),
        ]:
            texts = ["undefined" if np.isnan(each) else f"{each:z.3f}" for each in estimates]
            rows.append([name, *texts, _format_range(lower, upper)])
        legend = (
            "Each ratio and gap by both estimators. The range holds under neither estimator's "
            "assumption: it needs only calibrated probabilities, and omits sampling error."
        )
        yield Section([legend], rows, range(1, 4))
        if len(self.lower_bounds.columns):
            yield self._build_bound_section()

    def _build_bound_section(self) -> Section:
        keys = self.lower_bounds.index.to_frame(index=False)
        names = describe_groups(list(keys.columns), list(keys.itertuples(index=False, name=None)))
        rows = [["group", *map(format_measure_heading, self.lower_bounds.columns)]]
        bounds = zip(names, self.lower_bounds.to_numpy(), self.upper_bounds.to_numpy(), strict=True)
        rows += [
            [name, *map(_format_range, lower, upper, strict=True)] for name, lower, upper in bounds
        ]
        title = "Range of each rate under neither assumption"
        return Section([title], rows, range(1, len(rows[0])))


def _format_range(lower: float, upper: float) -> str:
    return "-" if np.isnan(lower + upper) else f"{lower:z.3f} to {upper:z.3f}"
