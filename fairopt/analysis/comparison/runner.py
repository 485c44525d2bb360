"""Solves a spec alone, and with each of several definitions added."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from fairopt.analysis.comparison.default_definitions import BASELINE
from fairopt.compiler.expression_visitor import UndefinedMeasureError
from fairopt.compiler.family import SolveContext
from fairopt.compiler.problem import Problem
from fairopt.data.column_validation import Data
from fairopt.engine.binding import bind_spec, create_backend
from fairopt.engine.conflict_finder import has_parity_of_ratios
from fairopt.engine.infeasibility import find_minimal_conflict
from fairopt.engine.optimization import solve_and_verify
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import HeuristicSearchError, SolverError, SpecError, TimeLimit
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, list_distances
from fairopt.spec.measures import Measure
from fairopt.spec.requirements import Parity
from fairopt.spec.spec import Spec

_TIMEOUT_STATUS = "time limit"
_MAX_DEADLINE_FRACTION = 0.5  # for one definition, so that a slow one leaves time for the others


@dataclass(frozen=True)
class Failure:
    status: str
    note: str


def is_timed_out(row: VerifiedResult | Failure) -> bool:
    return row.status == _TIMEOUT_STATUS if isinstance(row, Failure) else row.is_stopped


@dataclass(frozen=True)
class ComparisonRunner:
    """A spec and the definitions to add to it, one at a time.

    `time_limit` is for each solve, and `deadline` for all of them.
    """

    spec: Spec
    named: Mapping[str, Requirement]
    time_limit: float | None
    solver: str | None
    deadline: Deadline = field(default_factory=Deadline)

    @property
    def measures(self) -> list[Measure]:
        return [*self.spec.measures, *(m for each in self.named.values() for m in each.measures)]

    def get_spec(self, name: str) -> Spec:
        return self.spec if name == BASELINE else self.spec.requiring({name: self.named[name]})

    def _create_backend(self, name: str) -> Backend:
        backend = create_backend(self.time_limit, self.solver)
        seconds = self.deadline.remaining * (1.0 if name == BASELINE else _MAX_DEADLINE_FRACTION)
        return create_backend(seconds, self.solver) if seconds < backend.deadline.limit else backend

    def bind_problem(
        self, data: Data, options: BindOptions, name: str = BASELINE
    ) -> tuple[Problem, SolveContext]:
        """Bind the spec of the row `name`, on a problem that can evaluate every definition."""
        # Individual fairness changes the rule family, so only its own row may see it.
        measures = [measure for measure in self.measures if not list_distances([measure])]
        backend = self._create_backend(name)
        options = replace(options, measures=measures)
        problem, context = bind_spec(self.get_spec(name), data, backend, options)
        return problem, replace(context, returns_policy=False)

    def solve_definitions(
        self,
        problem: Problem,
        context: SolveContext,
        data: Data,
        options: BindOptions,
        names: Collection[str],
    ) -> dict[str, VerifiedResult | Failure]:
        """Solve the baseline's `problem`, which must be feasible, and the definitions `names`."""
        with context.deadline:
            baseline = solve_and_verify(self.spec, problem, context)
            if baseline is None:
                raise find_minimal_conflict(self.spec, problem, context)
        rows: dict[str, VerifiedResult | Failure] = {BASELINE: baseline}
        for name in sorted(names, key=lambda each: len(self.named[each].clauses)):
            if options.is_subsample and (reused := self._reuse_optimum(name, rows)):
                rows[name] = reused
                continue
            if self.deadline.expired:
                rows[name] = Failure(_TIMEOUT_STATUS, "Not solved within the time limit.")
                continue
            if list_distances(self.named[name].measures):
                bound = self.bind_problem(data, options, name)
            else:
                bound = problem, replace(context, backend=self._create_backend(name))
            row = rows[name] = _solve_definition(self.get_spec(name), *bound)
            # A heuristic may do better under a requirement, and that rule is feasible without it.
            if (
                baseline.status != "optimal"
                and isinstance(row, VerifiedResult)
                and self.spec.sign * (row.objective - baseline.objective) > 0
            ):
                baseline = replace(row, status=baseline.status, bound=baseline.bound)
        return {BASELINE: baseline} | {name: rows[name] for name in names}

    def _reuse_optimum(
        self, name: str, rows: Mapping[str, VerifiedResult | Failure]
    ) -> VerifiedResult | None:
        """Return the optimum of a relaxation of the row `name`, if it is feasible for that row."""
        keys = _identify_parities(self.named[name])
        for other, row in rows.items() if None not in keys else ():
            is_relaxation = other == BASELINE or _identify_parities(self.named[other]) <= keys
            if not is_relaxation or isinstance(row, Failure) or row.status != "optimal":
                continue
            with suppress(UndefinedMeasureError, SpecError):
                evaluation = row.evaluator.evaluate_requirement(self.named[name])
                if evaluation.holds:
                    return replace(row, evaluations={**row.evaluations, name: evaluation})
        return None


def _identify_parities(definition: Requirement) -> set[object]:
    """Return a key for each clause, or None if it is no parity. Equal keys mean equal clauses."""
    return {
        (id(c.measure), c.by, c.given, c.within, c.ratio, c.against, c.for_each_task)
        if isinstance(c, Parity)
        else None
        for c in definition.clauses
    }


def _solve_definition(
    spec: Spec, problem: Problem, context: SolveContext
) -> VerifiedResult | Failure:
    try:
        with context.deadline:
            if verified := solve_and_verify(spec, problem, context):
                return verified
            # Repairing a parity of ratios takes a search for each step of a bisection.
            repair = not has_parity_of_ratios(spec.require)
            conflict = find_minimal_conflict(spec, problem, context, repair).message
        return Failure("infeasible", conflict.collapse_whitespace())
    except (UndefinedMeasureError, SpecError) as error:
        return Failure("undefined", error.message)
    except TimeLimit as error:
        return Failure(_TIMEOUT_STATUS, error.message)
    except SolverError as error:
        status = "not found" if isinstance(error, HeuristicSearchError) else "failed"
        return Failure(status, error.message)
