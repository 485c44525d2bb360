"""The accuracy that the best rule would gain with no wider gaps than the audited system's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_list
from fairopt._util.messages import Note
from fairopt.analysis.audit.definitions import DefinitionSet
from fairopt.analysis.audit.disparities import DisparityEstimator
from fairopt.analysis.audit.group_pairs import SELECTED
from fairopt.compiler.family import SolveContext
from fairopt.compiler.problem import Problem
from fairopt.compiler.tolerances import MAX_BINNING_LOSS
from fairopt.data.dataframe_adapters import is_lazy
from fairopt.data.dataset import SAMPLE_COUNT, Dataset
from fairopt.decisions.classification.decision import Classification
from fairopt.engine.adaptive_binning import solve_on_histogram
from fairopt.engine.binding import bind_spec, create_backend
from fairopt.engine.optimization import solve_and_verify
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import DataError, SolverError
from fairopt.spec import group_fairness, standard_measures
from fairopt.spec.decision import BindOptions
from fairopt.spec.requirements import Parity
from fairopt.spec.spec import Spec

type GroupKeys = set[tuple[Any, ...]]

# Their gaps are linear in the rule. A uniformly random decision satisfies them all, so the
# optimization problem is feasible.
_LINEAR_DEFINITIONS = (
    "demographic parity",
    "equal opportunity",
    "predictive equality",
    "accuracy parity",
    "conditional parity",
)


def build_matching_requirements(
    estimator: DisparityEstimator, definitions: DefinitionSet, ratios: pd.Series[float]
) -> tuple[dict[str, Parity], dict[str, GroupKeys]]:
    """Return parities at the audited gaps and four-fifths `ratios`, by name.

    The second result has, for each parity whose gap excludes small samples, the (stratum, group)
    keys that it excludes.
    """
    by = estimator.groups.columns
    requirements: dict[str, Parity] = {}
    excluded_keys: dict[str, GroupKeys] = {}

    def add_requirement(name: str, requirement: Parity, measure_name: str) -> None:
        requirements[name] = requirement
        strata = estimator.groups.dataset.get_grouping(requirement.given)
        for stratum, group in np.argwhere(estimator.find_excluded_cells(measure_name)):
            key = strata.keys[stratum] + estimator.groups.keys[group]
            excluded_keys.setdefault(name, set()).add(key)

    for name in _LINEAR_DEFINITIONS:
        for measure_name in definitions.standard.get(name, ()):
            if pair := estimator.find_gap_pair(measure_name):
                audited = definitions.measures[measure_name]
                parity = group_fairness.parity(audited.measure, by, audited.given, pair.gap)
                add_requirement(name, parity, measure_name)
    for outcome, ratio in ratios.dropna().items():
        rate = (
            standard_measures.selection_rate
            if outcome == SELECTED
            else group_fairness.NON_SELECTION_RATE
        )
        parity = group_fairness.parity(rate, by, ratio=ratio)
        add_requirement(f"the ratio of {outcome}", parity, "selection_rate")
    return requirements, excluded_keys


def compute_accuracy_gain(
    accuracy: float,
    decision: Classification,
    requirements: dict[str, Parity],
    by: tuple[str, ...],
    excluded_keys: Mapping[str, GroupKeys],
    source: tuple[object, str | None, str | None],
    allow_missing: tuple[str, ...],
) -> tuple[float | None, list[str]]:
    """Return the optimal accuracy minus `accuracy`, and notes on the search.

    `source` is (data, count, weight). Each of `requirements` skips its `excluded_keys`. The gain
    is None if no optimum was proved.
    """
    flag_columns = {name: f"<is in {name}>" for name in excluded_keys}
    filtered = {
        name: replace(
            requirements[name], measure=requirements[name].measure.where({flag_column: True})
        )
        for name, flag_column in flag_columns.items()
    }
    spec = Spec(decision, maximize=standard_measures.accuracy, require=requirements | filtered)
    source_measures = Spec(
        decision, maximize=standard_measures.accuracy, require=requirements
    ).measures

    def add_flag_columns(data: object, count: str | None) -> pd.DataFrame:
        key_columns = {name: (*requirements[name].given, *by) for name in flag_columns}
        columns = [column for each in key_columns.values() for column in each]
        dataset = Dataset(data, columns, count, source[2], nullable=columns)
        values = {}
        for name, flag_column in flag_columns.items():
            cells = dataset.get_grouping(key_columns[name])
            is_included = np.array([key not in excluded_keys[name] for key in cells.keys])
            values[flag_column] = is_included[cells.row_groups]
        return dataset.frame.assign(**values)

    def solve_table(
        data: object, count: str | None = SAMPLE_COUNT
    ) -> tuple[VerifiedResult | str | None, Problem, SolveContext]:
        data = add_flag_columns(data, count) if flag_columns else data
        # Errors from binding the data propagate; only a failed search becomes a note.
        options = BindOptions(count=count, weight=source[2], allow_missing=allow_missing)
        problem, context = bind_spec(spec, data, create_backend(None, None), options)
        context = replace(context, returns_policy=False)
        problem.dataset.get_numeric_column(decision.score)
        try:
            with context.deadline:
                return solve_and_verify(spec, problem, context), problem, context
        except (DataError, SolverError) as error:
            return str(error), problem, context

    result = (
        solve_on_histogram(spec, source_measures, source, solve_table)
        if is_lazy(source[0])
        else solve_table(*source[:2])[0]
    )
    if isinstance(result, str):
        return None, [Note("gain_omitted", f"The gain in accuracy is not shown: {result}")]
    if result is None or result.bound is None or result.bound - result.objective > MAX_BINNING_LOSS:
        text = "The gain in accuracy is not shown: no rule was proved to be the best."
        return None, [Note("gain_omitted", text)]
    gain = result.objective - accuracy
    # The audit has its own note on missing values.
    search_notes = (n for n in result.context.notes if getattr(n, "code", "") != "missing_values")
    notes = [_describe_search_space(decision, by, requirements), *search_notes]
    return (0.0 if abs(gain) < 1e-9 else gain), notes


def _describe_search_space(
    decision: Classification, by: tuple[str, ...], requirements: Mapping[str, Parity]
) -> Note:
    if set(by) <= set(decision.uses):
        awareness = "see the group"
    elif set(by) & set(decision.uses):
        awareness = "see part of the group"
    else:
        awareness = "do not see the group"
    partition = f", set apart by {format_list(decision.uses)}" if decision.uses else ""
    return Note(
        "gain_search_space",
        f"The gain is over all mixtures of thresholds on {decision.score!r}{partition}; these "
        f"rules {awareness}. They may do no worse on {', '.join(requirements)}; other gaps may "
        "widen. The best is chosen on these rows, so expect less on new people.",
    )
