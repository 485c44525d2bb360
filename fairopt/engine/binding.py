"""Binds a spec to data, as a problem and the context in which it is solved."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fairopt._util.messages import Parameter
from fairopt.compiler.family import SolveContext
from fairopt.compiler.missing_values import (
    describe_missing_values,
    require_complete,
    require_measure_values,
)
from fairopt.compiler.problem import Problem, SpecValidation, get_input_dataset
from fairopt.compiler.proxy_estimation import describe_proxy_groups
from fairopt.data.column_validation import Data, coerce_frame, get_column, raise_if_invalid
from fairopt.data.dataframe_adapters import coerce_to_pandas
from fairopt.engine.payoff_signs import validate_payoff_signs
from fairopt.errors import SpecError
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.spec.decision import BindOptions, Decision, list_distances
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import collect_required_columns, find_losses, has_proxy_groups
from fairopt.spec.spec import Spec
from fairopt.spec.validation import validate_finite


def create_backend(time_limit: float | None, solver: str | None) -> Backend:
    if time_limit is not None:
        time_limit = validate_finite(time_limit, t"{Parameter('time_limit')} (seconds)", low=0)
    return Backend(Deadline(time_limit), None if solver in (None, "highs") else str(solver))


def bind_decision(decision: Decision, data: object, options: BindOptions) -> Problem:
    """Return a problem on which `options.measures` can be compiled and evaluated."""
    if decision.is_joint_draw and (options.count is not None or options.weight is not None):
        raise SpecError(
            t"in a {type(decision).__name__}, each row is one person. Leave out "
            t"{Parameter('count')} and {Parameter('weight')}."
        )
    if decision.is_joint_draw and has_proxy_groups(options.measures):
        raise SpecError(
            f"a {type(decision).__name__} takes no ProxyGroups. Bound the expected number of a "
            "group's members instead, with fo.total(its probability column)."
        )
    options = replace(options, nullable=_list_nullable_columns(decision, data, options))
    problem: Problem = decision.bind_data(data, options)
    dataset = get_input_dataset(problem)
    if options.allow_missing and not dataset.allow_missing:
        raise SpecError(
            t"a {type(decision).__name__} takes no {Parameter('allow_missing')}. Give those rows "
            t"a value such as 'unknown', and set limits only for the other groups."
        )
    require_complete(dataset, (*decision.get_cell_columns(), *options.policy_columns))
    require_measure_values(dataset, options.measures, decision.get_label())
    return problem


def _list_nullable_columns(
    decision: Decision, data: object, options: BindOptions
) -> tuple[str, ...]:
    """Return the columns that are read, except the rule's numeric inputs."""
    required = collect_required_columns(decision, options.measures)
    numbers = (required if decision.reads_amounts else decision.get_required_columns()).numbers
    inputs = [name for name in numbers if name != decision.get_label()]
    inputs += [name for metric in list_distances(options.measures) for name in metric.features]
    for name in filter(inputs.__contains__, options.allow_missing):
        column = get_column(coerce_frame(data), name)
        hint = (
            t"The rule computes each decision from this column, so {Parameter('allow_missing')} "
            t"cannot cover it. Impute the values."
        )
        raise_if_invalid(column, column.isna().to_numpy(), "has missing values", hint)
    names = (*required.categories, *required.numbers, *options.policy_columns)
    return tuple(name for name in names if name not in inputs)


def bind_spec(
    spec: Spec, data: object, backend: Backend, options: BindOptions
) -> tuple[Problem, SolveContext]:
    """Return the problem and context for solving `spec`, or it with `options.measures` added."""
    options = replace(options, measures=(*spec.measures, *options.measures), is_solving=True)
    problem = bind_decision(spec.decision, data, options)
    notes = [*problem.notes, *describe_missing_values(get_input_dataset(problem))]
    notes += describe_proxy_groups(options.measures, spec.decision.get_required_columns())
    return problem, SolveContext(problem.create_family(spec), backend, notes)


def bind_policy(
    spec: Spec,
    data: object,
    options: BindOptions,
    actions: tuple[Any, ...],
    uses: Iterable[str] = (),
) -> Problem:
    """Return a problem that evaluates, on other data, a policy that was solved for `spec`."""
    measures = (*find_losses(spec.objectives), *options.measures)  # the first loss is the default
    options = replace(options, measures=measures, actions=actions, policy_columns=tuple(uses))
    return bind_decision(spec.decision, data, options)


def validate_spec(spec: Spec, problem: Problem, context: SolveContext) -> None:
    """Raise an error if `spec` has no meaning on the data, and add notes on it to `context`."""
    validate_payoff_signs(spec, get_input_dataset(problem))
    if isinstance(problem, SpecValidation):
        context.add_notes(problem.validate_spec(spec))


def select_required_columns(
    data: Data, decision: Decision, measures: Iterable[Measure], *other_columns: str | None
) -> Data:
    """Convert a Polars or Arrow table to pandas, keeping only the columns that are read."""
    required = collect_required_columns(decision, measures)
    if decision.is_joint_draw or required.features:
        return data  # outcomes show every column, and a learner's holdout split hashes them all
    selected: Data = coerce_to_pandas(data, only=[*required.names, *other_columns])
    return selected
