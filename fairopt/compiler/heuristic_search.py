"""Solves a model for one deterministic rule, with a heuristic for each of its linear programs."""

from collections.abc import Callable
from dataclasses import replace

from fairopt._util.messages import Note, Parameter
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.errors import HeuristicSearchError
from fairopt.solvers.program import Status

ROUNDING_NOTE = Note(
    "heuristic_search",
    "The rule was searched near the best randomized rule, so a better deterministic rule may "
    "exist. A bound, if shown, also holds for randomized rules.",
)
NO_DETERMINISTIC_RULE = (
    t"no deterministic rule that meets the requirements was found, though one may exist. "
    t"Loosen them, or leave out {Parameter('randomize', False)}."
)


def solve_heuristically(
    model: CompiledModel,
    context: SolveContext,
    solve_linear_model: Callable[[CompiledModel], SearchResult],
    solve_mixture: Callable[[CompiledModel], SearchResult],
) -> SearchResult:
    """Return the incumbent, with a dual bound that is proved.

    `solve_linear_model` reports an unproved result as `LIMIT_REACHED`. `solve_mixture` solves the
    randomized model, which bounds a model that is not one program.
    """
    deadline, unproved_bounds = context.deadline, list[float]()

    def solve_as_exact(linear_model: CompiledModel) -> SearchResult:
        """Report an unproved result as exact, since the outer loops stop at `LIMIT_REACHED`."""
        search = solve_linear_model(linear_model)
        if (result := search.result).status is not Status.LIMIT_REACHED:
            return search
        unproved_bounds.append(result.bound)
        if deadline.expired:
            return search
        status = Status.INFEASIBLE if search.policy is None else Status.OPTIMAL
        return replace(search, result=replace(result, status=status, bound=result.objective))

    search = model.solve_linearized(solve_as_exact, deadline)
    if not unproved_bounds:
        return search
    if search.policy is None and not deadline.expired:
        raise HeuristicSearchError(NO_DETERMINISTIC_RULE)
    bound = min(unproved_bounds)
    if not model.is_one_program:
        bound = solve_mixture(replace(model, randomize=True, is_final=False)).result.bound
    if model.is_final and not deadline.expired:
        context.add_notes([ROUNDING_NOTE])
    result = replace(search.result, status=Status.LIMIT_REACHED, bound=bound, proved_level_count=0)
    return replace(search, result=result)
