"""The presenter of classification rules, with each group's attainable ROC region."""

from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import Floats, Ints
from fairopt._util.formatting import quote_value
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.decisions.classification.problem import ClassificationProblem
from fairopt.families.thresholds.convex_hull import (
    accumulate_path,
    find_hull_vertices,
    quantize_increments,
)
from fairopt.families.thresholds.rule import ThresholdRule
from fairopt.reporting.descriptions import describe_prediction
from fairopt.reporting.group_summary import GroupSummary, summarize_grouping
from fairopt.reporting.plots.group_rates import ROC_AXES, draw_roc
from fairopt.reporting.presenter import DefaultPresenter
from fairopt.reporting.solution_view import SolutionView
from fairopt.rules.policy import Policy
from fairopt.spec.standard_measures import (
    accuracy,
    false_positive_rate,
    selection_rate,
    true_positive_rate,
)

_BINARY_MEASURES = (selection_rate, true_positive_rate, false_positive_rate)
_QUANTIZED_TOTAL = 2.0**50


@dataclass(frozen=True)
class ClassificationPresenter(DefaultPresenter):
    label: str | None = None
    has_class_scores: bool = False

    @override
    def describe_decision(self) -> str:
        suffix = " Being selected applies to each class in turn." if self.has_class_scores else ""
        return describe_prediction(self.label, self.input_columns) + suffix

    @override
    def describe_positive_action(self, action: Any) -> str:
        return (
            f"Being selected means the decision {quote_value(action)}. An outcome is positive if "
            "it is that value, and negative otherwise."
        )

    @override
    def summarize_groups(
        self, policy: Policy, evaluator: RuleEvaluator, by: tuple[str, ...]
    ) -> GroupSummary:
        problem = evaluator.problem
        rates = _BINARY_MEASURES if len(problem.action_space.actions) == 2 else ()
        summary = summarize_grouping(evaluator, by, [*rates, accuracy])
        if isinstance(problem, ClassificationProblem) and isinstance(policy, ThresholdRule):
            regions = _compute_roc_regions(problem, policy, by)
            groups = problem.dataset.get_grouping(by).list_complete_groups()
            return replace(summary, regions=[regions[group] for group in groups])
        return summary

    @override
    def draw_solution(self, solution: SolutionView, ax: Axes | None) -> Axes:
        summary = solution.group_summaries[0]
        if set(ROC_AXES) <= set(summary.rates):
            return draw_roc(summary.rates, summary.regions, ax)
        return super().draw_solution(solution, ax)

    @override
    def describe_figure(self, summary: GroupSummary) -> str:
        if not summary.regions:
            return super().describe_figure(summary)
        return (
            "Each mark is a group's rates under this rule; the top left corner would be free of "
            "error. Its outline holds all that thresholds on the score can reach in that group."
        )


def _compute_roc_regions(
    problem: ClassificationProblem, rule: ThresholdRule, by: tuple[str, ...]
) -> list[Floats]:
    """Return each group's attainable region: the Minkowski sum of its cells' ROC hulls."""
    dataset = problem.dataset
    groups, cells = dataset.get_grouping(by), dataset.get_grouping([*by, *rule.uses])
    scores, weights = dataset.get_numeric_column(rule.score), dataset.get_weighted_values()
    weights = np.ones(dataset.row_count) if weights is None else weights
    labels = scores if problem.label is None else problem.label_codes[dataset.pattern_codes]
    weights = weights * (labels >= 0)
    masses = pd.DataFrame({"negative": weights * (1 - labels), "positive": weights * labels})
    steps = masses.groupby([cells.row_groups, -scores]).sum()
    increments, step_cells = steps.to_numpy(), steps.index.get_level_values(0).to_numpy()
    step_groups = cells.map_to_coarser(groups)[step_cells]
    # The lower hull is the upper hull of the path with its axes swapped. It is traversed backwards.
    upper, lower = (
        _find_edge_starts(path, step_cells) for path in (increments, increments[:, ::-1])
    )
    edges = np.vstack([np.add.reduceat(increments, starts) for starts in (upper, lower)])
    directions = np.repeat([1, -1], [len(upper), len(lower)])
    edge_groups = step_groups[np.r_[upper, lower]]
    order = np.lexsort((np.arctan2(*edges.T), -directions, edge_groups))
    boundaries = np.searchsorted(edge_groups[order], np.arange(1, groups.size))
    return list(map(_build_polygon, np.split((edges * directions[:, None])[order], boundaries)))


def _find_edge_starts(increments: Floats, step_cells: Ints) -> Ints:
    """Return the index of the first step of each edge of each cell's upper hull."""
    cell_starts = np.flatnonzero(np.diff(step_cells, prepend=-1))
    totals = np.bincount(step_cells, increments.sum(axis=1))[step_cells]
    scale = _QUANTIZED_TOTAL / np.where(totals > 0, totals, 1)
    dx, dy = quantize_increments(increments[:, 0], increments[:, 1], scale)
    x, y = accumulate_path(dx), accumulate_path(dy)
    # One call may leave points that are not vertices, so repeat it until none is removed.
    points: Ints = np.arange(len(x))
    while True:
        kept = find_hull_vertices(x[points], y[points], np.searchsorted(points, cell_starts))
        if len(kept) == len(points) - 1:
            return points[:-1]
        points = np.append(points[kept], points[-1])


def _build_polygon(edges: Floats) -> Floats:
    """Accumulate `edges` from the origin and scale both axes to [0, 1]. An empty axis is NaN."""
    vertices = np.vstack([[0, 0], np.cumsum(edges, axis=0)])
    totals = vertices.max(axis=0)
    polygon: Floats = vertices / np.where(totals > 0, totals, np.nan)
    return polygon
