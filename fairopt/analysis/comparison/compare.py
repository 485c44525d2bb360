"""The optimum under each of several definitions of fairness."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.formatting import quote_value, suggest_name
from fairopt._util.messages import Note, Parameter, join_messages
from fairopt._util.size_limits import MAX_FOLDS
from fairopt.analysis.comparison.cross_validation import evaluate_on_test, run_cross_validation
from fairopt.analysis.comparison.default_definitions import (
    BASELINE,
    select_definitions,
)
from fairopt.analysis.comparison.rule_classes import compare_rule_classes
from fairopt.analysis.comparison.runner import ComparisonRunner, Failure, is_timed_out
from fairopt.analysis.comparison.table import ComparisonTable
from fairopt.analysis.error_lower_bounds import Distributions
from fairopt.api.evaluation import evaluate_leniently
from fairopt.api.solve import require_spec
from fairopt.compiler.expression_visitor import UndefinedMeasureError
from fairopt.compiler.family import SolveContext
from fairopt.compiler.missing_values import validate_allow_missing
from fairopt.compiler.problem import Problem, get_input_dataset
from fairopt.data.column_validation import Data
from fairopt.data.dataframe_adapters import Frame, get_column_names, is_lazy
from fairopt.data.dataset import SAMPLE_COUNT
from fairopt.data.label_encoding import find_label
from fairopt.engine.adaptive_binning import describe_binning, solve_on_histogram
from fairopt.engine.binding import select_required_columns
from fairopt.engine.generalization.sampling_error import describe_small_groups
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import SpecError
from fairopt.reporting import descriptions
from fairopt.reporting.notes import (
    describe_constant_rule,
    describe_coverage,
    describe_zero_utilities,
)
from fairopt.reporting.presenter import create_presenter
from fairopt.rules.rule import Rule
from fairopt.solvers.deadline import Deadline
from fairopt.spec import standard_measures
from fairopt.spec.decision import BindOptions, Decision
from fairopt.spec.default_definitions import FOUR_FIFTHS
from fairopt.spec.draw_scope import resolve_draw_scopes
from fairopt.spec.proxy_groups import GroupColumns, find_proxy_axis, validate_group_columns
from fairopt.spec.spec import Requirements, Spec
from fairopt.spec.validation import (
    Columns,
    validate_column_names,
    validate_finite,
    validate_integer,
)

type _ComparisonResult = tuple[SolveContext, dict[str, VerifiedResult | Failure]]


def compare(
    spec: Spec,
    data: Data,
    definitions: Requirements | None = None,
    *,
    by: GroupColumns | None = None,
    within: float | None = None,
    favourable: Hashable | None = None,
    extended: bool = False,
    adjust_by: Columns = (),
    test: Frame | None = None,
    folds: int | None = None,
    count: str | None = None,
    weight: str | None = None,
    time_limit: float | None = None,
    total_time_limit: float | None = None,
    solver: str | None = None,
    allow_missing: Columns = (),
) -> ComparisonTable:
    """Solve `spec` alone, and then with each fairness definition added.

    The cost of a definition is the objective lost against the baseline, which is `spec` alone.

    Parameters
    ----------
    spec : Spec
        The decision, the objective, and the requirements that every row shares.
    data : DataFrame
        The input, as for `solve`.
    definitions : mapping of str to Requirement, optional
        The definitions to compare. The default is the standard set for `by` and `within`.
    by : str, ProxyGroups or list, optional
        The group columns of the standard set.
    within : float, optional
        The largest gap that the standard definitions allow.
    favourable : hashable, optional
        The action that the four-fifths rule applies to. By default it applies to both actions,
        and each action also has its own row.
    extended : bool, default False
        Add every further definition that applies to the decision. Requires `by`.
    adjust_by : str or sequence of str, optional
        Compare rules that read these numeric columns in place of the groups. The table gains
        `objective`, `held_out` and `status` for "(score and group)" and for "(score only)".
    test : DataFrame, optional
        Held-out rows on which to evaluate each rule.
    folds : int, optional
        The number of cross-validation folds, as an alternative to `test`.
    count, weight : str, optional
        The columns with each row's number of people and sample weight.
    time_limit : float, optional
        The limit in seconds for each definition.
    total_time_limit : float, optional
        The limit in seconds for all definitions and folds. One definition may use half of the
        remaining time. `attrs["timed_out"]` lists the rows that either limit stopped.
    solver : str, optional
        The solver, as for `solve`.
    allow_missing : str or sequence of str, optional
        Columns that may have missing values, as for `solve`. `attrs["missing_counts"]` has the
        number of people who lack each.

    Returns
    -------
    ComparisonTable
        A DataFrame with a row per definition: `objective`, `cost`, `status`, the rule's gap or
        ratio under each definition, and `note`. With `by`, a label and accuracy as the objective,
        `ceiling` is the accuracy of a perfect score at that rule's demographic parity gap, as in
        `limits`. With `test` or `folds`, `held_out` and `held_out <definition>` are the objective
        and the gaps on held-out rows. The 95% interval of the objective is `held_out_low` to
        `held_out_high`, and that of the row's own gap is `held_out_gap_low` to `held_out_gap_high`.

    Raises
    ------
    SpecError
        If the arguments are invalid or inconsistent.
    DataError
        If the data are invalid, or every definition is undefined on them.
    Infeasible
        If `spec` alone is infeasible.

    Examples
    --------
    >>> data = pd.DataFrame({"group": list("aabb"), "score": [0.9, 0.6, 0.7, 0.2]})
    >>> spec = fo.Spec(fo.Classification(score="score", uses="group"), maximize=fo.accuracy)
    >>> table = fo.compare(spec, data, {"parity": fo.demographic_parity("group")})
    >>> print(round(table.loc["parity", "cost"], 2))
    0.05
    """
    require_spec(spec)
    _validate_holdout(spec.decision, test, folds)
    allowed = validate_allow_missing(allow_missing, data)
    by = None if by is None else validate_group_columns(by, "by=")
    if total_time_limit is not None:
        total_time_limit = validate_finite(total_time_limit, "total_time_limit= (seconds)", low=0)
    deadline = Deadline(total_time_limit)
    requirements = select_definitions(spec.decision, definitions, by, within, favourable)
    if validate_column_names(adjust_by, "adjust_by="):
        groups = [name for each in requirements.values() for name in each.get_group_columns()]
        compare_spec = partial(
            compare,
            data=data,
            definitions=definitions,
            by=by,
            within=within,
            favourable=favourable,
            extended=extended,
            test=test,
            folds=folds,
            count=count,
            weight=weight,
            time_limit=time_limit,
            solver=solver,
            allow_missing=allow_missing,
        )
        return compare_rule_classes(
            spec, list(dict.fromkeys(groups)), adjust_by, compare_spec, deadline
        )
    if extended:
        if by is None:
            raise SpecError(
                t"{Parameter('extended', True)} adds to the standard definitions, so it needs "
                t"{Parameter('by')}."
            )
        requirements |= spec.decision.get_extended_definitions(data, by, within)
    requirements = resolve_draw_scopes(spec.decision, requirements)
    runner = ComparisonRunner(spec, requirements, time_limit, solver, deadline)

    def solve_definitions(
        table: Data, count: str | None = SAMPLE_COUNT
    ) -> tuple[_ComparisonResult, Problem, SolveContext]:
        options = BindOptions(count=count, weight=weight, allow_missing=allowed)
        problem, context = runner.bind_problem(table, options)
        _resolve_favourable(problem, favourable)  # validate before solving
        optima = runner.solve_definitions(problem, context, table, options, requirements)
        return (context, optima), problem, context

    if is_lazy(data):
        context, optima = solve_on_histogram(
            spec, runner.measures, (data, count, weight), solve_definitions
        )
    else:
        context, optima = solve_definitions(
            select_required_columns(data, spec.decision, runner.measures, count, weight), count
        )[0]
    row_notes = {name: _list_row_notes(runner, name, row) for name, row in optima.items()}
    rows = {
        name: _build_row(runner, row) | {"note": join_messages(row_notes[name])}
        for name, row in optima.items()
    }
    if all(rows[name]["status"] == "undefined" for name in requirements):
        raise UndefinedMeasureError(rows[next(iter(requirements))]["note"])

    baseline = optima[BASELINE]
    assert isinstance(baseline, VerifiedResult)
    problem, notes = baseline.evaluator.problem, list(context.notes)
    if isinstance(baseline.policy, Rule):
        notes += describe_small_groups(baseline.policy, baseline.evaluator)
    columns = ["objective", "cost", "status", *requirements]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="definition"), columns)
    table["cost"] = np.maximum(spec.sign * (baseline.objective - table["objective"]), 0.0)
    sample_count = float(problem.dataset.sample_counts.sum())
    if test is not None or folds:
        scores = (
            run_cross_validation(runner, optima, problem.dataset, folds)
            if folds
            else evaluate_on_test(
                runner,
                optima,
                test,
                _create_test_options(test, count, weight, allowed),
                sample_count,
            )
        )
        table = table.join(scores.scores.reindex(table.index))
        notes += scores.notes
    rows[BASELINE]["note"] = " ".join(filter(None, [*notes, rows[BASELINE]["note"]]))
    table["note"] = [row["note"] for row in rows.values()]
    table = ComparisonTable(table)
    presenter, positive = create_presenter(spec.decision), _get_positive_action(problem)
    table.attrs = {
        "notes": notes,
        "row_notes": row_notes,
        "timed_out": [name for name, row in optima.items() if is_timed_out(row)],
        "positive": positive,
        "positive_description": None
        if positive is None
        else presenter.describe_positive_action(positive),
        "favourable": _resolve_favourable(problem, favourable),
        "has_four_fifths": by is not None and FOUR_FIFTHS in requirements,
        "people": sample_count,
        "missing_counts": get_input_dataset(problem).count_missing(),
        "folds": folds,
        "objective": str(spec.objective),
        "is_joint_draw": spec.decision.is_joint_draw,
        "limitations": list(presenter.limitations),
        "decision": presenter.describe_decision(),
        "goal": descriptions.describe_objective(spec),
        "required": {
            name: descriptions.describe_requirement(r) for name, r in spec.require.items()
        },
        "meanings": {
            name: descriptions.describe_requirement(r) for name, r in requirements.items()
        },
    }
    if by is not None and spec.objective is standard_measures.accuracy:
        _add_limits(table, spec.decision, problem, by, within or 0)
    return table


def _validate_holdout(decision: Decision, test: object, folds: int | None) -> None:
    if test is not None and folds is not None:
        raise SpecError(t"give {Parameter('test')} or {Parameter('folds')}, not both.")
    if decision.is_joint_draw and (test is not None or folds is not None):
        raise SpecError(
            t"a {type(decision).__name__} is for these rows only, so it has no held-out "
            t"evaluation. Leave out {Parameter('test')} and {Parameter('folds')}."
        )
    if folds is not None and validate_integer(folds, "folds=", low=2) > MAX_FOLDS:
        raise SpecError(t"{Parameter('folds')} may be {MAX_FOLDS} at most, not {folds:,}.")


def _create_test_options(
    test: object, count: str | None, weight: str | None, allow_missing: tuple[str, ...]
) -> BindOptions:
    names = get_column_names(test)
    return BindOptions(
        count=count if count in names else None,
        weight=weight if weight in names else None,
        allow_missing=allow_missing,
    )


def _add_limits(
    table: pd.DataFrame, decision: Decision, problem: Problem, by: tuple[str, ...], within: float
) -> None:
    label = decision.get_class_label()
    # The limits assume that accuracy and parity are measured on the same rows and known groups.
    if label is None or find_proxy_axis(by) or problem.dataset.missing.keys() & {label, *by}:
        return
    labels = Distributions.from_dataset(problem.dataset, by, label)
    ceilings = table["demographic parity"].map(
        lambda gap: 1 - labels.compute_minimum_error(labels.shares, gap), na_action="ignore"
    )
    table.insert(2, "ceiling", ceilings)
    table.attrs["limits"] = labels.compute_parity_limits(within)


def _get_positive_action(problem: Problem) -> Any:
    actions = problem.action_space.positive or ()
    return actions[0] if len(actions) == 1 and not problem.action_space.one_vs_rest else None


def _resolve_favourable(problem: Problem, favourable: Hashable | None) -> Any:
    """Return the action that matches the label `favourable`, or None if that is None."""
    if favourable is None:
        return None
    index = find_label(favourable, problem.action_space.actions)
    if index is None:
        hint = suggest_name(favourable, problem.action_space.actions)
        raise SpecError(
            t"{Parameter('favourable')}{quote_value(favourable)} is not one of the labels.{hint}"
        )
    return problem.action_space.actions[index]


def _list_row_notes(
    runner: ComparisonRunner, name: str, row: VerifiedResult | Failure
) -> list[Note]:
    if isinstance(row, Failure):
        return [Note("no_rule", row.note)]
    spec = runner.get_spec(name)
    return [
        *describe_zero_utilities(spec, row.evaluator),
        *describe_constant_rule(spec, row.policy, row.evaluator, row.is_stopped),
        *describe_coverage(row.list_uncovered_groups(spec)),
        *describe_binning(row),
    ]


def _build_row(runner: ComparisonRunner, row: VerifiedResult | Failure) -> dict[str, Any]:
    if isinstance(row, Failure):
        return {"status": row.status}
    gaps = {n: evaluate_leniently(row.evaluator, each).value for n, each in runner.named.items()}
    return {"objective": row.objective, "status": row.status, **gaps}
