"""Recognizes divisions that are a flow plus at most one inequality or leximin entry per agent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fairopt._util.arrays import Floats, sum_by
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.solvers.affine import Affine, extract_triplets
from fairopt.solvers.augmenting_paths import PackingProblem, search_leximin
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.floored_total import maximize_total
from fairopt.solvers.maximin_flows import maximize_min_surplus
from fairopt.solvers.program import SolveResult, StandardForm, Status
from fairopt.solvers.row_floors import FlooredAssignment
from fairopt.solvers.welfare.leximin import is_leximin_worse

_MIN_CELL_COUNT = 1000  # a smaller division gains little over the MIP


def solve_with_flows(
    instance: DivisionInstance,
    model: CompiledModel,
    deadline: Deadline,
    solve_generic: Callable[[], tuple[SolveResult, Floats | None]],
) -> tuple[SolveResult, Floats | None]:
    """Return the flows' optimum if it is proved, and otherwise that of `solve_generic`.

    If neither is proved, the result has the better incumbent and the tighter bound.
    """
    start = _search_flows(instance, model, deadline)
    if start is None:
        return solve_generic()
    if start.status is Status.OPTIMAL:
        return start, start.values
    result, values = solve_generic()
    if result.status is not Status.LIMIT_REACHED:
        return result, values
    bound = min(start.bound, result.bound)
    proved_count = max(start.proved_level_count, result.proved_level_count)
    if start.values is not None and (values is None or _is_worse(model, result, start)):
        result, values = start, start.values
    return replace(result, bound=bound, proved_level_count=proved_count), values


def _is_worse(model: CompiledModel, result: SolveResult, reference: SolveResult) -> bool:
    if model.welfare is None:
        return result.objective < reference.objective
    assert result.values is not None
    assert reference.values is not None
    entries, scale = model.welfare.entries, float(model.welfare.scale.max())
    return is_leximin_worse(
        entries.evaluate_at(result.values), entries.evaluate_at(reference.values), scale
    )


def _search_flows(
    instance: DivisionInstance, model: CompiledModel, deadline: Deadline
) -> SolveResult | None:
    size, program = instance.values.size, model.program
    is_candidate = (
        size >= _MIN_CELL_COUNT
        and not (model.randomize or model.ex_post or model.epigraphs or model.ratios)
        and not instance.has_units
        and instance.is_whole.all()
        and program.column_count <= size + 1
    )
    if not is_candidate:
        return None
    if model.welfare is not None:
        is_unconstrained = program.column_count == size and not program.row_count
        if is_unconstrained and model.welfare.kind == "leximin":
            return _search_leximin(instance, model.welfare.entries, deadline)
        return None
    if not 0 < program.row_count <= len(instance.agents):
        return None
    form = program.to_standard_form()
    has_level = program.column_count > size
    factors = _get_level_factors(form) if has_level else _get_row_signs(form)
    if factors is None or (problem := _build_problem(instance, form, factors)) is None:
        return None
    result: SolveResult | None
    if instance.item_sets:
        is_maximin = has_level and not problem.floors.any()
        result = _search_paths(instance, problem.utilities, deadline) if is_maximin else None
        if result is None:
            return None
        if result.proved_level_count:
            result = replace(result, status=Status.OPTIMAL, proved_level_count=0)
    elif has_level:
        result = maximize_min_surplus(problem, deadline)
    else:
        result = maximize_total(problem, form.cost.reshape(instance.shape), deadline)
    return replace(
        result, objective=result.objective + form.offset, bound=result.bound + form.offset
    )


def _search_leximin(
    instance: DivisionInstance, entries: Affine, deadline: Deadline
) -> SolveResult | None:
    """Run `_search_paths` if entry i of the objective is a sum over the items of agent i."""
    rows, cells, coefficients = entries.get_triplets()
    agent_count, item_count = instance.shape
    if len(entries) != agent_count or entries.constant.any() or (rows != cells // item_count).any():
        return None
    values = sum_by(cells, coefficients, instance.values.size).reshape(instance.shape)
    return _search_paths(instance, values, deadline)


def _search_paths(
    instance: DivisionInstance, values: Floats, deadline: Deadline
) -> SolveResult | None:
    """Search by augmenting paths, or return None if the division has a lower limit on a count."""
    set_minima = [low for _, _, (low, _) in instance.item_sets]
    if (
        deadline.expired
        or any(set_minima)
        or instance.capacity[:, 0].any()
        or instance.copies[:, 0].any()
    ):
        return None
    item_sets = [(items, high) for _, items, (_, high) in instance.item_sets]
    problem = PackingProblem(
        values * (instance.upper > 0), instance.capacity[:, 1], instance.copies[:, 1], item_sets
    )
    return search_leximin(problem, deadline)


def _get_row_signs(form: StandardForm) -> Floats | None:
    """Return 1 for a row with a lower bound and -1 for an upper bound. None if one has both."""
    has_lower, has_upper = np.isfinite(form.row_lower), np.isfinite(form.row_upper)
    return None if (has_lower == has_upper).any() else np.where(has_lower, 1.0, -1.0)


def _get_level_factors(form: StandardForm) -> Floats | None:
    """Return the factors that turn each row into `objective <= utility - floor`, if they exist.

    The objective must be a multiple of the last variable, which is continuous and unbounded.
    """
    signs = _get_row_signs(form)
    is_free = not form.integer[-1] and np.isinf([form.lower[-1], form.upper[-1]]).all()
    if signs is None or not is_free or form.cost[:-1].any():
        return None
    coefficients = form.rows[:, [-1]].toarray().ravel()
    if not (signs * coefficients * form.cost[-1] < 0).all():
        return None
    factors: Floats = -form.cost[-1] / coefficients
    return factors


def _build_problem(
    instance: DivisionInstance, form: StandardForm, factors: Floats
) -> FlooredAssignment | None:
    """Return the rows times `factors` as floors, or None unless each is on a different agent."""
    (agent_count, item_count), size = instance.shape, instance.values.size
    rows, cells, coefficients = extract_triplets(form.rows[:, :size])
    row_agents = np.full(len(factors), -1)
    row_agents[rows] = cells // item_count
    is_separable = (row_agents[rows] == cells // item_count).all()
    if form.lower[:size].any() or not is_separable:
        return None
    if row_agents.min() < 0 or np.bincount(row_agents).max() > 1:
        return None
    utilities, floors = np.zeros(size), np.full(agent_count, -np.inf)
    utilities[cells] = coefficients * factors[rows]
    floors[row_agents] = factors * np.where(factors > 0, form.row_lower, form.row_upper)
    return FlooredAssignment(
        utilities.reshape(instance.shape),
        floors,
        form.upper[:size].reshape(instance.shape) > 0,
        np.column_stack([instance.capacity[:, 0], instance.capacity[:, 1].clip(max=item_count)]),
        np.column_stack([instance.copies[:, 0], instance.copies[:, 1].clip(max=agent_count)]),
    )
