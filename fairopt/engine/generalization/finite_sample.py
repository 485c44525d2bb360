"""The finite-sample guarantee: margins that hold for every population, at any sample size.

Threshold rules have margins that hold uniformly over their family. Other rules are fitted on one
half of the people and mixed on the other, where they are a finite set, like the constant rules.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list, format_number
from fairopt._util.messages import Note, Parameter, join_messages
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.family import SolveContext, ThresholdCells
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.problem import Problem, get_input_dataset
from fairopt.data.dataset import Dataset
from fairopt.data.splitting import HoldoutSplit, split_holdout
from fairopt.engine.binding import bind_decision, bind_spec, validate_spec
from fairopt.engine.fixed_mixtures import FixedMixtureFamily
from fairopt.engine.generalization.error_bounds import (
    compute_mixture_margin,
    compute_threshold_margin,
    require_nonempty_groups,
)
from fairopt.engine.generalization.robust_counterpart import (
    build_robust_counterpart,
    shift_by_margin,
)
from fairopt.engine.generalization.sample_size import describe_sample_shortage
from fairopt.engine.infeasibility import find_minimal_conflict
from fairopt.engine.optimization import solve_and_verify
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import HeuristicSearchError, Infeasible, SpecError, TimeLimit
from fairopt.rules.mixture import ConstantRule
from fairopt.rules.rule import Rule
from fairopt.solvers.backend import Backend
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions
from fairopt.spec.measures import Welfare
from fairopt.spec.requirements import Parity
from fairopt.spec.spec import Spec

_MARGIN_MULTIPLIERS = (1.0, 2.0)
_CONFIDENCE = Parameter("confidence")


def solve_finite_sample(
    spec: Spec, problem: Problem, backend: Backend, confidence: float
) -> tuple[VerifiedResult, float | None, set[GroupedLinearForm]]:
    """Solve the robust counterpart of `spec`, falling back on mixtures of constant rules.

    Returns the rule, a confidence bound on its objective, and the forms that have margins.
    """
    dataset = problem.dataset
    context = SolveContext(problem.create_family(spec), backend, list(problem.notes))
    validate_spec(spec, problem, context)
    Compiler(problem, context, spec.require, spec.randomize)  # the plain spec's errors are clearer
    robust_spec = spec.replace_requirements(
        {name: build_robust_counterpart(each, problem) for name, each in spec.require.items()}
    )
    forms = _collect_linear_forms(robust_spec, problem, context)
    risk = (1 - confidence) / max(1, sum(int(form.defined.sum()) for form in forms))
    # Falling back on the constant rules is a second chance to be wrong, so it takes a share.
    main_risk, constant_risk, split = 0.9 * risk, 0.1 * risk, None
    if isinstance(context.family, ThresholdCells):
        margin = partial(compute_threshold_margin, problem, context.family.get_cells(), main_risk)
        context = replace(context, margin=cache(margin))
    else:
        split = _split_in_half(dataset)
        problem, context = _fit_candidates(spec, robust_spec, problem, context, split, main_risk)
    try:
        verified = solve_and_verify(robust_spec, problem, context)
    except TimeLimit:
        grace_context = replace(context, backend=Backend(backend.deadline.create_grace_period()))
        verified = _solve_constant_rules(spec, robust_spec, problem, grace_context, constant_risk)
        if verified is None:
            raise
        stopped_context = replace(verified.context, backend=backend)
        verified = replace(verified, context=stopped_context, is_stopped=True)
    claim = f"with confidence {format_number(confidence)}"
    if verified is None:
        conflict = find_minimal_conflict(robust_spec, problem, context, repair=False).conflict
        hint = describe_sample_shortage(spec, robust_spec, conflict, problem, context, dataset)
        verified = _solve_constant_rules(spec, robust_spec, problem, context, constant_risk)
        if verified is None:
            message = f"no rule is sure to meet {format_list(conflict)} {claim}. "
            raise Infeasible(message + (hint or "Loosen it, or add rows."), conflict)
        remark = join_messages([f"Only a constant rule can be guaranteed {claim}.", hint])
        context.add_notes([Note("constant_guarantee", remark)])

    bound = None
    if not isinstance(spec.objective, Welfare):
        worst_case = verified.evaluator.visit_measure(shift_by_margin(spec.objective, -spec.sign))
        bound = float(worst_case.value.constant[0])
    return replace(verified, split=split), bound, forms


def _solve_constant_rules(
    spec: Spec, robust_spec: Spec, problem: Problem, context: SolveContext, risk: float
) -> VerifiedResult | None:
    # The default action alone spends nothing for certain, which a mixture cannot promise.
    for actions in (
        problem.action_space.list_unrestricted_actions(),
        [problem.action_space.default_index],
    ):
        restricted = _restrict_to_mixtures(problem, context, [], actions, risk / 2)
        verified = solve_and_verify(robust_spec, problem, restricted)
        # A lower bound on precision, once linearized, is met by selecting no one.
        if verified and all(
            verified.evaluator.evaluate_requirement(each).holds for each in spec.require.values()
        ):
            return verified
    return None


def _collect_linear_forms(
    robust_spec: Spec, problem: Problem, context: SolveContext
) -> set[GroupedLinearForm]:
    """Return the forms that the guarantee rests on. The risk is shared among their groups."""
    forms: set[GroupedLinearForm] = set()

    def record_form(form: GroupedLinearForm) -> Floats:
        require_nonempty_groups(problem.dataset, form)
        forms.add(form)
        return np.zeros(form.groups.size)

    context = replace(context, margin=record_form)
    compiler = Compiler(problem, context, robust_spec.require, robust_spec.randomize)
    if not isinstance(robust_spec.objective, Welfare):
        compiler.visit_measure(shift_by_margin(robust_spec.objective, -robust_spec.sign))
    return forms


def _split_in_half(dataset: Dataset) -> HoldoutSplit:
    # A split that is stratified by group or label would make the two halves dependent.
    ungrouped = Dataset(dataset.frame, (), dataset.count, dataset.weight)
    columns = [name for name in dataset.frame.columns if name != dataset.count]
    return replace(split_holdout(ungrouped, columns, 0.5), dataset=dataset)


def _fit_candidates(
    spec: Spec,
    robust_spec: Spec,
    problem: Problem,
    context: SolveContext,
    split: HoldoutSplit,
    risk: float,
) -> tuple[Problem, SolveContext]:
    """Return the problem on the held-out half, over rules that were fitted on the other half."""
    options = BindOptions(
        weight=problem.dataset.weight,
        actions=problem.action_space.actions,
        allow_missing=problem.dataset.allow_missing,
    )
    training, training_context = bind_spec(
        spec,
        split.training.frame,
        context.backend,
        replace(options, share=split.training.sampling_fraction),
    )
    options = replace(options, measures=spec.measures, share=split.holdout.sampling_fraction)
    holdout = bind_decision(spec.decision, split.holdout.frame, options)
    halves = [get_input_dataset(training), holdout.dataset]
    _require_same_groups(_collect_linear_forms(robust_spec, problem, context), halves)
    rules: list[Rule] = []

    def add_candidate(variant: Spec, multiplier: float = 0.0) -> None:
        margin = cache(
            lambda form: multiplier * compute_mixture_margin(training, 4, [], risk, form)
        )
        with suppress(HeuristicSearchError, TimeLimit):
            verified = solve_and_verify(variant, training, replace(training_context, margin=margin))
            if verified and isinstance(verified.policy, Rule):
                rules.append(verified.policy)

    add_candidate(spec.replace_requirements({}))
    add_candidate(spec.replace_requirements({n: _remove_slack(r) for n, r in spec.require.items()}))
    for multiplier in _MARGIN_MULTIPLIERS:
        add_candidate(robust_spec, multiplier)
    text = "Rules were made on half of the people, and these figures are of solution.holdout."
    context = replace(context, notes=[*holdout.notes, Note("holdout", text)])
    context = _restrict_to_mixtures(
        holdout, context, rules, holdout.action_space.list_unrestricted_actions(), risk
    )
    _collect_linear_forms(robust_spec, holdout, context)  # rejects a group that this half lacks
    return holdout, context


def _require_same_groups(forms: set[GroupedLinearForm], halves: list[Dataset]) -> None:
    for form in forms:
        groups = form.groups
        for half in halves:
            keys = set(half.get_grouping(groups.columns).keys)
            if missing := [g for g in np.flatnonzero(form.defined) if groups.keys[g] not in keys]:
                raise SpecError(
                    t"{_CONFIDENCE} splits the people in two, and "
                    t"{groups.describe_group(missing[0])} is in only one half. Add rows, or merge "
                    t"the group with another."
                )


def _remove_slack(requirement: Requirement) -> list[Requirement]:
    """Make the parities exact, which leaves the most room for sampling error."""
    return [
        replace(clause, within=0.0, ratio=None) if isinstance(clause, Parity) else clause
        for clause in requirement.clauses
    ]


def _restrict_to_mixtures(
    problem: Problem, context: SolveContext, rules: Sequence[Rule], actions: list[int], risk: float
) -> SolveContext:
    """Return a context over the mixtures of `rules` and of the constant rules for `actions`."""
    constants = [ConstantRule(problem.action_space.actions, action) for action in actions]
    margin = cache(partial(compute_mixture_margin, problem, len(rules), actions, risk))
    return replace(context, family=FixedMixtureFamily(problem, [*rules, *constants]), margin=margin)
