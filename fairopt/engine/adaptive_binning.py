"""Solves and evaluates on a lazy table, using a score histogram that its engine computes."""

import logging
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_number
from fairopt._util.messages import Message, Note, Parameter
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.family import BinnedScores, SolveContext
from fairopt.compiler.problem import Problem
from fairopt.compiler.tolerances import MAX_BINNING_LOSS
from fairopt.data.dataframe_adapters import COLLECT_HINT, get_column_names
from fairopt.data.dataset import BIN_HIGH, BIN_LOW
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import DataError, Infeasible
from fairopt.rules.rule import Rule
from fairopt.spec.atoms import ActionSelector, LinearStatistic
from fairopt.spec.decision import Decision
from fairopt.spec.individual_fairness import Distance
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import collect_required_columns, has_proxy_groups
from fairopt.spec.spec import Spec
lazy from fairopt.data.lazy.aggregation import LazyAggregator
lazy from fairopt.data.lazy.binning import count_thresholds_reached
lazy from fairopt.data.lazy.histogram import ScoreHistogram

_logger = logging.getLogger(__name__)


_UNIT_INTERVAL_EDGES = (0.0, float(np.nextafter(1, 2)))


def solve_on_histogram[Result](
    spec: Spec,
    measures: Sequence[Measure],
    rows: tuple[object, str | None, str | None],
    solve_counts: Callable[[pd.DataFrame], tuple[Result, Problem, SolveContext]],
) -> Result:
    """Refine a histogram of `rows` (data, count, weight) until binning has negligible cost.

    `solve_counts` takes the histogram, with counts in `SAMPLE_COUNT`, and returns its result with
    the problem and context that it used.
    """
    aggregator, edges = _create_aggregator(spec.decision, measures, *rows)
    histogram = ScoreHistogram(aggregator, edges)
    while True:
        try:
            result, problem, context = solve_counts(histogram.frame)
        except Infeasible as error:
            if not histogram.is_exact:
                caveat = (
                    "This is proved only for thresholds between bins of the score, so a limit at "
                    "the boundary of feasibility may be attainable on the raw rows."
                )
                error.args = (Message(t"{error}\n{caveat}"),)
            raise
        errors = (
            context.family.get_binning_errors() if isinstance(context.family, BinnedScores) else ()
        )
        if not errors or context.deadline.expired:
            return result
        evaluator = RuleEvaluator(problem, errors[-1].policy.compute_probabilities(problem.dataset))
        max_loss = MAX_BINNING_LOSS * float(evaluator.visit_defined(spec.objective)[0].scale[0])
        large_errors = [error for error in errors if error.gain >= max_loss]
        _logger.debug(
            "binning: %d bins, %d bounds above %g", len(histogram.low), len(large_errors), max_loss
        )
        if not large_errors:
            return result
        required = np.isin(histogram.low, np.concatenate([error.lows for error in large_errors]))
        max_gain = max(error.gain for error in large_errors)
        if not histogram.refine_bins(required, 4 * max_gain / max_loss):
            return result


def describe_binning(verified: VerifiedResult) -> list[Note]:
    """Return a note if binning the scores left an optimality gap."""
    if verified.status == "optimal" or not isinstance(verified.context.family, BinnedScores):
        return []
    text = "Scores were counted in bins, and the requirements hold exactly on all rows."
    if verified.bound is not None:
        gap = format_number(abs(verified.bound - verified.objective), 2)
        text += f" No rule on the raw scores is better by more than {gap}."
    return [Note("binned_scores", text)]


def aggregate_for_rules(
    rules: Iterable[Rule],
    decision: Decision,
    measures: Sequence[Measure],
    rows: tuple[object, str | None, str | None],
) -> pd.DataFrame:
    """Return counts on which `rules` evaluate exactly as on `rows` (data, count, weight)."""
    aggregator, edges = _create_aggregator(decision, measures, *rows, needs_label=False)
    for rule in rules:
        if rule.score_thresholds is None:
            raise DataError(f"only thresholds are measured on a lazy table. {COLLECT_HINT}")
        edges += rule.score_thresholds.tolist()
    counts = aggregator.aggregate_rows(
        count_thresholds_reached(sorted(set(edges)), aggregator.get_score_expression())
    )
    return counts.drop(columns=[BIN_LOW, BIN_HIGH])


def _create_aggregator(
    decision: Decision,
    measures: Sequence[Measure],
    data: object,
    count: str | None,
    weight: str | None,
    needs_label: bool = True,
) -> tuple[LazyAggregator, list[float]]:
    """Return the aggregator for `data`, and the scores that must be bin edges."""
    score, label = decision.get_binary_score(), decision.get_class_label()
    if score is None:
        raise DataError(
            t"a lazy table serves only a Classification from one score column, or ScoreBands, "
            t"without {Parameter('adjust_by')}. {COLLECT_HINT}"
        )
    nodes = [node for measure in measures for node in measure.iterate_nodes()]
    if any(isinstance(node, Distance) for node in nodes):
        raise DataError(f"individual fairness needs each row, not a lazy table. {COLLECT_HINT}")
    if has_proxy_groups(measures):
        raise DataError(f"ProxyGroups needs each row, not a lazy table. {COLLECT_HINT}")
    terms = [term for node in nodes if isinstance(node, LinearStatistic) for term in node.terms]
    value_columns = [term.column for term in terms if isinstance(term.column, str)]
    categories, edges = collect_required_columns(decision, measures).categories, list[float]()
    if label is None:
        if any(
            isinstance(term.column, str) and term.label is not ActionSelector.ANY for term in terms
        ):
            raise DataError(
                t"without {Parameter('label')}, a lazy table cannot give amounts that depend on "
                t"the outcome. {COLLECT_HINT}"
            )
        value_columns.append(score)
        edges += _UNIT_INTERVAL_EDGES
    elif not needs_label and label not in get_column_names(data):
        categories = tuple(name for name in categories if name != label)
    return LazyAggregator(data, categories, score, value_columns, count, weight), edges
