"""Evaluates measures and requirements on given action probabilities, as pandas objects."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import FloatSeries
from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.base_problem import BaseProblem, create_dataset
from fairopt.compiler.evaluation import ConstraintEvaluation, RuleEvaluator
from fairopt.compiler.expression_visitor import UndefinedMeasureError
from fairopt.compiler.missing_values import require_measure_values, validate_allow_missing
from fairopt.compiler.problem import Problem, SpecValidation
from fairopt.compiler.proposal import Proposal, ProposalParsing
from fairopt.data.column_validation import coerce_frame
from fairopt.data.dataframe_adapters import Column, Frame, coerce_to_pandas
from fairopt.data.label_encoding import find_label
from fairopt.data.probability_validation import build_probability_table
from fairopt.engine.binding import bind_decision
from fairopt.errors import DataError, SpecError
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.spec.atoms import PERSON
from fairopt.spec.constraints import ExPostConstraint, Requirement, RuleConstraint
from fairopt.spec.decision import BindOptions, Decision, list_distances
from fairopt.spec.draw_scope import resolve_draw_scopes
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import collect_measure_columns
from fairopt.spec.spec import Requirements, Spec, normalize_requirements
from fairopt.spec.validation import Columns

_UNDEFINED_EVALUATION = ConstraintEvaluation(np.nan, "", np.nan, np.inf)


def evaluate_leniently(evaluator: RuleEvaluator, requirement: Requirement) -> ConstraintEvaluation:
    """Evaluate `requirement`, with a value of NaN if it is undefined on these rows."""
    try:
        return evaluator.evaluate_requirement(requirement)
    except UndefinedMeasureError, SpecError:
        return _UNDEFINED_EVALUATION


def list_expectation_requirements(
    evaluator: RuleEvaluator, requirements: Mapping[str, Requirement]
) -> list[str]:
    """Return the names of the requirements that are measured only on average over the draws."""
    probabilities = evaluator.probabilities
    if probabilities.joint_lottery is None:
        is_randomized = bool(
            probabilities.is_randomized[evaluator.compute_distribution_shares() > 0].any()
        )
    else:
        is_randomized = probabilities.joint_lottery.coin_share > 0
    return [
        name
        for name, requirement in requirements.items()
        if is_randomized
        and not all(
            isinstance(clause, ExPostConstraint | RuleConstraint) for clause in requirement.clauses
        )
    ]


def build_requirements_table(
    evaluations: Mapping[str, ConstraintEvaluation],
    on_average: Collection[str],
    prices: Mapping[str, float] | None = None,
    drifts: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    rows = list(evaluations.values())
    columns: dict[str, Any] = {
        "value": np.array([evaluation.value for evaluation in rows], dtype=float),
        "sense": np.array([evaluation.sense for evaluation in rows], dtype=str),
        "limit": np.array([evaluation.limit for evaluation in rows], dtype=float),
    }
    if prices is not None:
        columns["price"] = np.array([prices.get(name, np.nan) for name in evaluations], dtype=float)
    if drifts and not np.isnan(list(drifts.values())).all():
        columns["drift"] = np.array([drifts[name] for name in evaluations], dtype=float)
    columns["holds"] = np.array([evaluation.holds for evaluation in rows], dtype=bool)
    columns["on_average"] = np.array([name in on_average for name in evaluations], dtype=bool)
    columns["not_covered"] = np.array(["; ".join(r.not_covered) for r in rows], dtype=object)
    if any(evaluation.missing_count for evaluation in rows):
        columns["missing"] = np.array([evaluation.missing_count for evaluation in rows])
    if any(evaluation.action is not None for evaluation in rows):
        columns["action"] = np.array([evaluation.action for evaluation in rows], dtype=object)
        columns["other_ratio"] = np.array(
            [evaluation.other_ratio for evaluation in rows], dtype=float
        )
    return pd.DataFrame(columns, index=pd.Index(list(evaluations), name="requirement"))


def evaluate_measure(evaluator: RuleEvaluator, measure: Measure) -> float | FloatSeries:
    """Return a number, or a Series with a value per group. Undefined values are NaN."""
    expression = evaluator.divide_ratio(evaluator.visit_measure(measure))
    values = np.where(expression.defined, expression.value.constant, np.nan)
    if not measure.axes:
        return float(values[0])
    if expression.groups.columns == (PERSON,):
        return pd.Series(
            values[expression.groups.row_groups], evaluator.dataset.frame.index, name=str(measure)
        )
    series = pd.Series(values, index=expression.groups.build_index(), name=str(measure))
    return series.iloc[expression.groups.list_complete_groups()]


def require_measure(measure: object) -> None:
    if not isinstance(measure, Measure):
        raise SpecError(f"expected a measure, such as fo.accuracy, not {measure!r}.")


def check(
    require: Requirements | Spec,
    data: Frame,
    probabilities: Frame | Column | Iterable[Any],
    *,
    decision: Decision | None = None,
    count: str | None = None,
    weight: str | None = None,
    allow_missing: Columns = (),
) -> pd.DataFrame:
    """Evaluate requirements on action probabilities from any source, or on a proposed allocation.

    Parameters
    ----------
    require : Spec, Requirement, or a sequence or mapping of requirements
        The requirements to evaluate. A spec also supplies the decision, and adds its objective.
    data : DataFrame
        The rows, with every column that the requirements read.
    probabilities : DataFrame, Series, mapping or list
        A column per action, or each row's probability of being selected. An allocation may also be
        a table like that of `Solution.get_assignments`, a mapping from agents to their items, a
        division's grid of shares, a Boolean column or its name, or a list of index labels.
    decision : Decision, optional
        The source of labels and values, for measures that need them. With a `Selection`, a limit
        on a count or total applies to every draw, as in `solve`, so it needs probabilities of 0
        and 1.
    count, weight : str, optional
        The columns with each row's number of people and sample weight.
    allow_missing : str or list of str, optional
        Columns that may have missing values. A row that lacks one is left out of just the
        measures that read it. The result then has their number in the column `missing`.

    Returns
    -------
    DataFrame
        A row per requirement, with `value`, `sense`, `limit`, `holds`, `on_average` and
        `not_covered`, as in `Solution.requirements`. Each violated limit of the decision itself,
        such as a capacity, adds a row before them that does not hold. The objectives of a spec add
        rows after them.

    Raises
    ------
    SpecError
        If the probabilities cannot show that a limit holds in every draw.
    DataError
        If the probabilities do not match the rows or actions, a name in them is unknown, or a
        requirement is undefined.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> parity = {"parity": fo.demographic_parity("group", within=0.1)}
    >>> table = fo.check(parity, data, pd.Series([1, 1, 1, 0]))
    >>> table[["value", "holds"]].to_dict("index")
    {'parity': {'value': 0.5, 'holds': False}}
    >>> values = pd.DataFrame({"car": [8, 5], "piano": [2, 5]}, index=["Ada", "Ben"])
    >>> spec = fo.Spec(fo.Division(capacity=1), maximize=fo.total_value, require=fo.envy_free())
    >>> fo.check(spec, values, {"Ada": ["car", "piano"]})["value"].to_dict()
    {"capacity of 'Ada'": 2.0, 'envy-free': 10.0, 'maximize total_value': 10.0}
    """
    spec = None
    if isinstance(require, Spec):
        if decision not in (None, require.decision):
            raise SpecError(
                t"{Parameter('decision')} differs from the decision of the spec. Omit it."
            )
        spec, decision, require = require, require.decision, require.require
    requirements = normalize_requirements(require)
    if decision is not None:
        requirements = resolve_draw_scopes(decision, requirements)
    measures = spec.measures if spec else [m for r in requirements.values() for m in r.measures]
    options = BindOptions(
        measures, count, weight, allow_missing=validate_allow_missing(allow_missing, data)
    )
    violations: Mapping[str, ConstraintEvaluation] = {}
    if isinstance(decision, ProposalParsing):
        problem = bind_decision(decision, data, options)
        if spec and isinstance(problem, SpecValidation):
            problem.validate_spec(spec)
        proposal = decision.parse_proposal(problem, probabilities)
        evaluator, violations = RuleEvaluator(problem, proposal.probabilities), proposal.violations
        on_average = _list_fractional_requirements(proposal, requirements, spec)
    else:
        evaluator = create_evaluator(
            probabilities, data, decision, measures, count, weight, allow_missing
        )
        on_average = list_expectation_requirements(evaluator, requirements)
    evaluations = {name: evaluator.evaluate_requirement(r) for name, r in requirements.items()}
    # A requirement may have the name of a violated limit, and must not replace it.
    rows = {
        f"{name} (decision)" if name in evaluations else name: v for name, v in violations.items()
    }
    objectives = _evaluate_objectives(evaluator, spec) if spec else {}
    return build_requirements_table(rows | evaluations | objectives, on_average)


def _list_fractional_requirements(
    proposal: Proposal, requirements: Mapping[str, Requirement], spec: Spec | None
) -> list[str]:
    """Return the requirements that `proposal` meets at best on average. Reject ex post ones."""
    if not proposal.is_fractional:
        return []
    if spec and not spec.randomize:
        raise SpecError(
            t"the proposal has fractions, but the spec asks for one outcome. Give shares of 0 and "
            t"1, or name the items that can be split in {Parameter('divisible')}."
        )
    for name, requirement in requirements.items():
        if any(isinstance(clause, ExPostConstraint) for clause in requirement.clauses):
            raise SpecError(
                f"probabilities alone cannot show that {name!r} holds in every draw. Pass one "
                "draw's decisions, or check the average of a total with fo.relax_to_expectation."
            )
    return list(requirements)


def _evaluate_objectives(evaluator: RuleEvaluator, spec: Spec) -> dict[str, ConstraintEvaluation]:
    """Return a row without a limit for each objective of `spec`."""
    verb = "maximize" if spec.sign > 0 else "minimize"
    return {
        f"{verb} {objective}": ConstraintEvaluation(
            float(evaluator.visit_defined(objective)[0].value.constant[0]), "", np.nan, 0.0
        )
        for objective in spec.objectives
    }


def evaluate(
    measure: Measure,
    data: Frame,
    probabilities: Frame | Column | Iterable[Any],
    *,
    decision: Decision | None = None,
    count: str | None = None,
    weight: str | None = None,
    allow_missing: Columns = (),
) -> float | FloatSeries:
    """Return the expected value of a measure under action probabilities from any source.

    Parameters
    ----------
    measure : Measure
        The measure to evaluate.
    data, probabilities, decision, count, weight, allow_missing
        As for `check`.

    Returns
    -------
    float or Series
        A Series if `measure` has a value per group. Undefined values are NaN.

    Raises
    ------
    SpecError
        If `measure` is not a measure.
    DataError
        If the probabilities do not match the rows or actions.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb")})
    >>> fo.evaluate(fo.selection_rate.by("group"), data, pd.Series([1, 1, 1, 0])).to_dict()
    {'a': 1.0, 'b': 0.5}
    """
    require_measure(measure)
    evaluator = create_evaluator(
        probabilities, data, decision, [measure], count, weight, allow_missing
    )
    return evaluate_measure(evaluator, measure)


def create_evaluator(
    probabilities: object,
    data: object,
    decision: Decision | None,
    measures: Iterable[Measure],
    count: str | None,
    weight: str | None,
    allow_missing: Columns = (),
) -> RuleEvaluator:
    allowed = validate_allow_missing(allow_missing, data)
    options = BindOptions(list(measures), count, weight, allow_missing=allowed)
    if isinstance(decision, ProposalParsing):
        bound = bind_decision(decision, data, options)
        return RuleEvaluator(bound, decision.parse_proposal(bound, probabilities).probabilities)
    if decision is not None and not decision.has_one_action_per_row:
        raise SpecError("this decision's shares are not one lottery per row. Use solution.check.")
    data = coerce_frame(data)
    native, probabilities = probabilities, coerce_to_pandas(probabilities, data.index)
    table = build_probability_table(probabilities, data)
    actions = tuple(table.columns)
    problem: Problem
    options = replace(options, given_actions=actions)
    if decision is None:
        names = collect_measure_columns(options.measures).names
        features = {name for metric in list_distances(options.measures) for name in metric.features}
        options = replace(options, nullable=tuple(name for name in names if name not in features))
        problem = BaseProblem(create_dataset(data, options), ActionSpace.from_names(actions))
        require_measure_values(problem.dataset, options.measures, None)
    else:
        problem = bind_decision(decision, data, options)
    table = _align_columns(
        table,
        problem.action_space,
        isinstance(probabilities, pd.Series),
        probabilities is not native,
    )
    rows = slice(None) if problem.dataset.kept_row_mask is None else problem.dataset.kept_row_mask
    return RuleEvaluator(problem, ActionProbabilities.from_rows(table.to_numpy(dtype=float)[rows]))


def _align_columns(
    table: pd.DataFrame, action_space: ActionSpace, is_series: bool, has_text_names: bool
) -> pd.DataFrame:
    """Return the columns of `table` in the order of the actions."""
    actions, positive = action_space.actions, action_space.positive
    if has_text_names:  # libraries other than pandas have only string column names
        indices = {name: find_label(name, actions) for name in table.columns}
        table = table.rename(
            columns={name: actions[index] for name, index in indices.items() if index is not None}
        )
    if is_series and len(actions) == 2 and positive:
        return table.iloc[:, [int(action in positive) for action in actions]]
    if set(table.columns) != set(actions):
        raise DataError(
            f"the probabilities are for {format_list(table.columns)}, but the decision's actions "
            f"are {format_list(actions)}. Give a column for each action."
        )
    return table.iloc[:, [list(table.columns).index(action) for action in actions]]
