"""One deterministic offset vector, from mixtures that are solved under tighter requirements.

The vectors of an optimal mixture differ in few rows, so each misses the requirements narrowly.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.heuristic_search import NO_DETERMINISTIC_RULE, solve_heuristically
from fairopt.errors import HeuristicSearchError, SolverError
from fairopt.families.prices.family import PriceFamily
from fairopt.families.prices.observed_labels import compute_linking_values
from fairopt.families.prices.rule import PriceRule
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.elastic_program import ElasticProgram, PointSelector
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.solvers.tolerances import SOLVER_TOLERANCE

_MAX_ROUNDS, _MAX_VECTORS_PER_ROUND = 16, 12
_MARGIN_FACTOR = 1.5  # a row's margin grows by this multiple of its violation


@dataclass(frozen=True, eq=False)
class RoundedPriceFamily:
    """Adds `randomize=False` under requirements to `mixtures`."""

    mixtures: PriceFamily

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        return self.mixtures.build_compact_formulation(model)

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        if model.randomize or (model.is_one_program and not model.program.row_count):
            return self.mixtures.solve_model(model, context)
        if model.ratios:  # branching on their levels would repeat the heuristic at every node
            raise HeuristicSearchError(NO_DETERMINISTIC_RULE)
        return solve_heuristically(
            model,
            context,
            partial(self._solve_linear_model, context=context),
            partial(self.mixtures.solve_model, context=context),
        )

    def _solve_linear_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        def solve_mixture(program: Program) -> SearchResult:
            relaxed = replace(model, program=program, randomize=True, is_final=False)
            return self.mixtures.solve_linear_model(relaxed, context)

        program, scaled = model.program, model.program.scale_program()
        elastic = ElasticProgram(scaled, model.linking_variables)
        first = search = solve_mixture(program)
        margins = np.zeros((2, program.row_count))
        for _ in range(_MAX_ROUNDS):
            if not isinstance(search.policy, PriceRule):
                break
            rules = _list_single_vectors(search.policy)
            points = np.array([self._evaluate_rule(model, rule) for rule in rules])
            selector = PointSelector(elastic, Deadline(None))
            index = selector.select_point(points, np.ones(len(points), dtype=bool)) or 0
            if selector.is_feasible:
                result = _solve_at_point(model, points[index])
                tolerance = SOLVER_TOLERANCE * scaled.objective_unit
                is_proved = result.objective >= first.result.bound - tolerance
                status = Status.OPTIMAL if is_proved else Status.LIMIT_REACHED
                result = replace(result, status=status, bound=first.result.bound, duals=None)
                return SearchResult(result, rules[index])
            increments = (
                _MARGIN_FACTOR * elastic.compute_violations(points[index]) * scaled.row_unit
            )
            widths = (scaled.matrix.row_upper - scaled.matrix.row_lower) * scaled.row_unit
            previous, margins = margins, np.minimum(margins + increments, widths / 2)
            if context.deadline.expired or (margins == previous).all():
                break
            try:
                search = solve_mixture(_tighten_rows(program, margins))
            except SolverError:  # the tighter program is only a guide
                break
        if first.policy is None:
            return first
        return SearchResult(SolveResult(Status.LIMIT_REACHED, bound=first.result.bound))

    def _evaluate_rule(self, model: CompiledModel, rule: PriceRule) -> Floats:
        dataset = self.mixtures.dataset
        actions = rule.compute_probabilities(dataset).codes
        return compute_linking_values(list(model.linear_forms), dataset, len(rule.actions), actions)


def _list_single_vectors(mixture: PriceRule) -> list[PriceRule]:
    """Return the rules of the mean offset vector, and of the vectors of greatest weight."""
    heaviest = mixture.offsets[np.argsort(-mixture.weights)[:_MAX_VECTORS_PER_ROUND]]
    return [
        replace(mixture, offsets=offsets[None, :], weights=np.ones(1), tie_break=None)
        for offsets in (mixture.weights @ mixture.offsets, *heaviest)
    ]


def _tighten_rows(program: Program, margins: Floats) -> Program:
    """Raise the rows' lower bounds by `margins[0]`, and reduce their upper ones by `margins[1]`."""
    tightened = program.copy()
    for block in program.row_blocks:
        lower, upper = block.lower + margins[0, block.span], block.upper - margins[1, block.span]
        tightened.set_bounds(block, np.minimum(lower, upper), upper)
    return tightened


def _solve_at_point(model: CompiledModel, point: Floats) -> SolveResult:
    """Solve for the non-linking variables. This runs even after a timeout."""
    program = model.program.copy()
    program.add_rows("fixed rule", Affine.from_variables(model.linking_variables), point, point)
    return Backend(Deadline(None)).solve_program(program)
