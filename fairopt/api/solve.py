"""`solve` and `to_pyomo`."""

from dataclasses import replace
from typing import Any

import pandas as pd

from fairopt._util.messages import Parameter
from fairopt.api.interruption import Interrupted, defer_interrupt
from fairopt.api.solution import Solution
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.family import ModelFitting, SolveContext
from fairopt.compiler.missing_values import validate_allow_missing
from fairopt.compiler.problem import Problem
from fairopt.data.column_validation import Data
from fairopt.data.dataframe_adapters import COLLECT_HINT, is_lazy
from fairopt.data.dataset import SAMPLE_COUNT
from fairopt.engine.adaptive_binning import solve_on_histogram
from fairopt.engine.binding import bind_spec, create_backend, select_required_columns, validate_spec
from fairopt.engine.fallback import solve_or_fall_back
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import DataError, SpecError, TimeLimit
from fairopt.solvers.backend import Backend
from fairopt.spec.decision import BindOptions
from fairopt.spec.requirements import LazyConstraint
from fairopt.spec.spec import Spec
from fairopt.spec.validation import Columns, require_confidence
lazy from fairopt.engine.generalization.debiasing import remove_selection_bias
lazy from fairopt.engine.generalization.guarantees import solve_with_confidence
lazy from fairopt.solvers.backends import pyomo

type _Result = tuple[VerifiedResult, float | None]
"""A policy and, under `confidence`, the bound on its objective in the population."""

_GUARANTEES = ("calibrated", "finite-sample")


def require_spec(spec: object) -> None:
    if not isinstance(spec, Spec):
        raise SpecError(f"the first argument must be a fo.Spec, not a {type(spec).__name__}.")


def solve(
    spec: Spec,
    data: Data,
    count: str | None = None,
    weight: str | None = None,
    time_limit: float | None = None,
    confidence: float | None = None,
    solver: str | None = None,
    guarantee: str = "calibrated",
    allow_missing: Columns = (),
) -> Solution:
    """Find the best rule that meets a spec, verify it on the rows, and prove it by a dual bound.

    Parameters
    ----------
    spec : Spec
        The decision, the objective and the requirements.
    data : DataFrame
        A pandas, Polars or Arrow table. For a `Classification` from one score, or `ScoreBands`, it
        may be a lazy DuckDB, Polars or Spark table, of which only counts are fetched.
    count : str, optional
        The column of how many people each row stands for.
    weight : str, optional
        The column of sampling weights.
    time_limit : float, optional
        In seconds. When it expires, the best rule so far is returned as "feasible".
    confidence : float, optional
        The probability, such as 0.95, with which the requirements must hold in the population that
        the rows were drawn from.
    solver : str, optional
        "cp-sat" or an installed Pyomo solver, to use instead of HiGHS.
    guarantee : {"calibrated", "finite-sample"}, default "calibrated"
        How `confidence` is attained: by margins from each figure's own variance and selection bias,
        or by much wider ones that are proved for every population and sample size.
    allow_missing : str or list of str, optional
        Columns that may have missing values. A row that lacks one is left out of just the
        measures that read it. If the rule `uses` the column, such rows form a cell of their own.

    Returns
    -------
    Solution

    Raises
    ------
    Infeasible
        If no rule meets the requirements.
    TimeLimit
        If the time limit expires before any rule is found.
    SpecError, DataError
        If the spec has no meaning, or the data do not fit it.
    SolverError
        If the solver fails, or its rule fails verification.
    Interrupted
        On Ctrl-C. This `KeyboardInterrupt` carries the best solution so far, if there is one.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "repaid": [0, 0, 1, 1]})
    >>> decision = fo.Classification(score="score", label="repaid")
    >>> spec = fo.Spec(decision, maximize=fo.accuracy, require=fo.selection_rate <= 0.25)
    >>> solution = fo.solve(spec, data)
    >>> solution.status, solution.objective
    ('optimal', 0.75)
    """
    require_spec(spec)
    spec.decision.validate_usage(spec.objective, spec.measures)
    if confidence is not None:
        require_confidence(confidence)
        if spec.decision.ranks_lists:
            raise SpecError(
                t"{Parameter('confidence')} assumes independent rows, and the items of a query "
                t"are not. Omit it, and tighten each limit by its drift in solution.requirements."
            )
    if guarantee not in _GUARANTEES:
        raise SpecError(
            t"{Parameter('guarantee')} is 'calibrated' or 'finite-sample', not {guarantee!r}."
        )
    if confidence is None and guarantee != "calibrated":
        raise SpecError(t"{Parameter('guarantee')} needs {Parameter('confidence')}, such as 0.95.")
    backend, allowed = (
        create_backend(time_limit, solver),
        validate_allow_missing(allow_missing, data),
    )
    options = BindOptions(count=count, weight=weight, allow_missing=allowed)
    try:
        solution = _compute_solution(spec, data, backend, options, confidence, guarantee)
    except KeyboardInterrupt as interrupt:
        raise Interrupted().with_traceback(interrupt.__traceback__) from None
    if backend.deadline.is_interrupted:
        raise Interrupted(solution)
    return solution


def _compute_solution(
    spec: Spec,
    data: Data,
    backend: Backend,
    options: BindOptions,
    confidence: float | None,
    guarantee: str,
) -> Solution:
    count, weight = options.count, options.weight
    if is_lazy(data):
        if confidence is not None and guarantee != "calibrated":
            raise DataError(
                t"{Parameter('guarantee', guarantee)} needs each row, not a lazy table. "
                t"{COLLECT_HINT}"
            )
        result = _solve_lazy_table(spec, data, backend, options, confidence, guarantee)
        return Solution(spec, *result).mark_lazy_source(count)
    if confidence is None or guarantee == "calibrated":  # the other splits by a hash of all columns
        data = select_required_columns(data, spec.decision, spec.measures, count, weight)
    return Solution(spec, *_solve_rows(spec, data, backend, options, confidence, guarantee))


def _solve_lazy_table(
    spec: Spec,
    data: Data,
    backend: Backend,
    options: BindOptions,
    confidence: float | None,
    guarantee: str,
) -> _Result:
    """Solve on finer and finer histograms. After a timeout or Ctrl-C, return the last result."""
    deadline, histogram_options = backend.deadline, replace(options, count=SAMPLE_COUNT)
    results: list[_Result] = []

    def solve_histogram(counts: pd.DataFrame) -> tuple[_Result, Problem, SolveContext]:
        # The query cannot be stopped at the deadline, and its histogram should not be wasted.
        with deadline.allow_grace_period():
            result = _solve_rows(spec, counts, backend, histogram_options, confidence, guarantee)
        if not (results and result[0].is_stopped):
            results.append(result)
        return result, result[0].evaluator.problem, result[0].context

    try:
        rows = data, options.count, options.weight
        solve_on_histogram(spec, spec.measures, rows, solve_histogram)
    except (TimeLimit, KeyboardInterrupt) as error:
        if not results:
            raise
        deadline.is_interrupted |= isinstance(error, KeyboardInterrupt)
    result = results[-1]
    if deadline.expired and result[0].status != "optimal":
        return replace(result[0], is_stopped=True), result[1]
    return result


def _solve_rows(
    spec: Spec,
    data: Data,
    backend: Backend,
    options: BindOptions,
    confidence: float | None,
    guarantee: str,
) -> _Result:
    if confidence is None:
        problem, context = bind_spec(spec, data, backend, options)
        with backend.deadline, defer_interrupt(backend):
            verified = solve_or_fall_back(spec, problem, context)
            if isinstance(verified.context.family, ModelFitting):
                verified = remove_selection_bias(spec, verified)
            return verified, None
    with backend.deadline, defer_interrupt(backend):
        return solve_with_confidence(spec, data, backend, options, confidence, guarantee)


def to_pyomo(
    spec: Spec,
    data: Data,
    count: str | None = None,
    weight: str | None = None,
    allow_missing: Columns = (),
) -> Any:
    """Export the whole LP or MIP of a spec, in the units of its measures.

    Parameters
    ----------
    spec, data, count, weight, allow_missing
        As for `solve`.

    Returns
    -------
    pyomo.environ.ConcreteModel

    Raises
    ------
    SpecError
        If the spec takes a sequence of programs, as several objectives, leximin and lazy
        constraints do.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "repaid": [0, 0, 1, 1]})
    >>> spec = fo.Spec(fo.Classification(score="score", label="repaid"), maximize=fo.accuracy)
    >>> fo.to_pyomo(spec, data).nobjectives()
    1
    """
    require_spec(spec)
    if len(spec.objectives) > 1:
        raise SpecError(
            f"to {spec.goal} takes a program per objective, not one. Export a spec with one "
            "objective, and the optima of the earlier ones as requirements."
        )
    allowed = validate_allow_missing(allow_missing, data)
    options = BindOptions(count=count, weight=weight, allow_missing=allowed)
    problem, context = bind_spec(spec, data, create_backend(None, None), options)
    validate_spec(spec, problem, context)
    compiler = Compiler(problem, context, spec.require, spec.randomize)
    model = compiler.set_objective(spec.objective, spec.sign)
    clauses = (clause for each in spec.require.values() for clause in each.clauses)
    if not model.is_one_program or any(isinstance(c, LazyConstraint) for c in clauses):
        raise SpecError(
            "leximin, Nash, divergences other than total variation, parities of ratios, subgroup "
            "parity and individual fairness take a series of programs, not one. Export the spec "
            "without them."
        )
    return pyomo.export_model(context.family.build_compact_formulation(model), spec.sign)
