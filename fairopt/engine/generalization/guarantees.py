"""The best rule whose requirements hold in the population with a given probability."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

from fairopt._util.arrays import compute_group_maxima
from fairopt._util.formatting import format_number
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.contrasts import ContrastSizeError, has_contrasts
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.problem import Problem, get_input_dataset
from fairopt.data.dataset import Dataset
from fairopt.engine.binding import bind_decision, bind_spec, validate_spec
from fairopt.engine.fallback import solve_or_fall_back
from fairopt.engine.generalization.calibrated import CalibratedSearch
from fairopt.engine.generalization.error_bounds import require_nonempty_groups
from fairopt.engine.generalization.finite_sample import solve_finite_sample
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import SpecError
from fairopt.solvers.backend import Backend
from fairopt.spec.constraints import AllOf, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.decision import BindOptions
from fairopt.spec.required_columns import has_proxy_groups
from fairopt.spec.requirements import Parity
from fairopt.spec.spec import Spec
from fairopt.spec.standard_measures import selection_rate

_CONFIDENCE = Parameter("confidence")


def solve_with_confidence(
    spec: Spec,
    data: object,
    backend: Backend,
    options: BindOptions,
    confidence: float,
    guarantee: str,
) -> tuple[VerifiedResult, float | None]:
    """Return the rule, and a confidence bound on its objective in the population if one is known.

    A spec that cannot be expanded into contrasts gets the finite-sample guarantee.
    """
    if spec.decision.is_joint_draw:
        raise SpecError(
            t"a {type(spec.decision).__name__} decides for exactly the people given, so there is "
            t"no population to be confident about. Leave out {_CONFIDENCE}."
        )
    if has_proxy_groups(spec.measures):
        raise SpecError(
            t"{_CONFIDENCE} has no margins for ProxyGroups. Leave it out, tighten each limit by "
            t"its drift in solution.requirements, and check the rule on held-out rows."
        )
    clauses = [clause for requirement in spec.require.values() for clause in requirement.clauses]
    is_supported = all(has_contrasts(each) or _is_ratio_parity(each) for each in clauses)
    if guarantee == "calibrated" and clauses and is_supported:
        problem, context = bind_spec(spec, data, backend, options)
        _require_integer_counts(get_input_dataset(problem))
        validate_spec(spec, problem, context)
        Compiler(problem, context, spec.require, spec.randomize)  # raises the plain spec's errors
        linear_spec = _fix_ratio_levels(spec, problem, context)
        try:
            search = CalibratedSearch(linear_spec, problem, context, 1 - confidence)
        except ContrastSizeError:
            return solve_with_confidence(spec, data, backend, options, confidence, "finite-sample")
        for form in search.model.forms:
            require_nonempty_groups(problem.dataset, form)
        verified, bound = search.find_rule()
        method = "This is the calibrated guarantee, which rests on a normal approximation."
    else:
        problem = bind_decision(spec.decision, data, replace(options, measures=spec.measures))
        _require_integer_counts(problem.dataset)
        verified, bound, forms = solve_finite_sample(spec, problem, backend, confidence)
        assumptions = _describe_assumptions(problem.dataset, forms)
        method = f"This is the finite-sample guarantee{assumptions}."
    text = f"With confidence {format_number(confidence)}, every requirement holds in the population"
    if bound is not None:
        side = "least" if spec.sign > 0 else "most"
        text += f", and {spec.objective} is at {side} {format_number(bound, 4)} there"
    verified.context.add_notes([Note("guarantee", f"{text}. {method}")])
    evaluator = verified.evaluator
    evaluations = {name: evaluator.evaluate_requirement(r) for name, r in spec.require.items()}
    return replace(verified, evaluations=evaluations), bound


def _is_ratio_parity(clause: Requirement) -> bool:
    return isinstance(clause, Parity) and clause.measure.curvature is Curvature.RATIO


def _fix_ratio_levels(spec: Spec, problem: Problem, context: SolveContext) -> Spec:
    """Replace each parity of ratios by an interval that implies it, around the plain optimum."""
    if not any(_is_ratio_parity(c) for each in spec.require.values() for c in each.clauses):
        return spec
    evaluator = solve_or_fall_back(spec, problem, context).evaluator

    def replace_clause(clause: Requirement) -> Requirement:
        if not (isinstance(clause, Parity) and _is_ratio_parity(clause)):
            return clause
        intervals = []
        for parity in problem.action_space.expand_parity(clause):
            expression = evaluator.divide_ratio(evaluator.visit_measure(parity.measures[0]))
            values = expression.value.constant[expression.defined]
            strata = expression.groups.map_to_coarser(problem.dataset.get_grouping(parity.given))
            strata, count = strata[expression.defined], strata.max() + 1
            highs, lows = (compute_group_maxima(strata, sign * values, count) for sign in (1, -1))
            centers = ((highs[strata] - lows[strata]) / 2).tolist()
            keys = compress(expression.groups.keys, expression.defined)
            center = {k if len(k) > 1 else k[0]: c for k, c in zip(keys, centers, strict=True)}
            factor, radius = (
                (1, parity.within / 2) if parity.ratio is None else (parity.ratio**0.5, 0)
            )
            if factor:
                low = {key: value * factor - radius for key, value in center.items()}
                high = {key: value / factor + radius for key, value in center.items()}
                intervals.append(parity.measures[0].between(low, high))
        return AllOf(str(clause), tuple(intervals or [selection_rate >= 0]))

    require = {name: each.map_clauses(replace_clause) for name, each in spec.require.items()}
    return spec.replace_requirements(require)


def _require_integer_counts(dataset: Dataset) -> None:
    if dataset.count is not None:
        dataset.raise_if_invalid(
            dataset.count,
            dataset.get_numeric_column(dataset.count) % 1 > 0,
            "has fractions",
            t"{_CONFIDENCE} needs the number of people seen. Pass the column as "
            t"{Parameter('weight')} instead.",
        )


def _describe_assumptions(dataset: Dataset, forms: Iterable[GroupedLinearForm]) -> str:
    assumptions = []
    if any(feature for form in forms for feature in form.terms):
        assumptions.append("amounts to stay within the range seen")
    if dataset.weight is not None:
        assumptions.append("the weights to give true shares within each group")
    return f", which takes {' and '.join(assumptions)}" if assumptions else ""
