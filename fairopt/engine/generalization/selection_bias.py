"""Estimates how much a rule that was chosen on a sample understates each contrast.

A multiplier bootstrap solves the spec under random weights 1 + d and under 1 - d, and evaluates
each rule under the other's weights. The first-order noise cancels, and what is left is the bias.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.family import ModelFitting, SolveContext
from fairopt.compiler.problem import Problem
from fairopt.data.splitting import subsample_patterns
from fairopt.engine.binding import bind_decision, bind_spec
from fairopt.engine.generalization.contrast_errors import ContrastModel
from fairopt.errors import DataError, HeuristicSearchError, SolverError, TimeLimit
from fairopt.rules.rule import Rule
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions
from fairopt.spec.required_columns import collect_required_columns
from fairopt.spec.spec import Spec
from fairopt.spec.subgroup_fairness import SubgroupParity

_PAIR_COUNT = 3
_AMPLITUDE = 0.95  # below 1, so that no row, and hence no group, is dropped
_MAX_SAMPLE_SIZE = 8_000
_MIN_PATTERN_SIZE = 200
_WEIGHT_COLUMN = "<bootstrap weight>"
_DEFAULT_BIAS = 1.0  # standard errors, if no replicate can be solved


@dataclass(frozen=True, eq=False)
class SelectionBias:
    """Each contrast's bias and the variance of that estimate, in its own standard errors."""

    mean: Floats | float = 0.0
    variance: Floats | float = 0.0


@dataclass(frozen=True, eq=False)
class _Replicate:
    problem: Problem
    model: ContrastModel
    rule: Rule

    def create_evaluator(self, rule: Rule) -> RuleEvaluator:
        return RuleEvaluator(self.problem, rule.compute_probabilities(self.problem.dataset))


def estimate_selection_bias(
    specs: Sequence[Spec],
    requirements: Sequence[Requirement],
    problem: Problem,
    context: SolveContext,
) -> SelectionBias:
    """Return the bias of the contrasts of `requirements`, for the first feasible one of `specs`.

    Large patterns are subsampled. That is cautious, since the bias falls faster than the error.
    A learner's models stay fixed: they depend on the holdout only through a few dual values.
    """
    dataset, spec, family = problem.dataset, specs[0], context.family
    columns = collect_required_columns(spec.decision, spec.measures)
    # Every subgroup that reaches its min_size must still reach it, or the contrasts would differ.
    clauses = (clause for each in requirements for clause in each.clauses)
    min_sizes = [math.ceil(each.min_size) for each in clauses if isinstance(each, SubgroupParity)]
    max_size = max(_MAX_SAMPLE_SIZE // dataset.pattern_count, _MIN_PATTERN_SIZE, *min_sizes)
    generator = np.random.default_rng(0)
    rows, weights = subsample_patterns(
        dataset, [*columns.numbers, *columns.features], max_size, generator
    )
    frame = dataset.frame.iloc[rows]
    options = BindOptions(
        measures=spec.measures,
        weight=_WEIGHT_COLUMN,
        actions=problem.action_space.actions,
        share=dataset.sampling_fraction * len(rows) / dataset.sample_counts.sum(),
        is_subsample=True,
        allow_missing=dataset.allow_missing,
    )

    def solve_replicate(multipliers: Floats) -> _Replicate:
        data = frame.assign(**{_WEIGHT_COLUMN: weights * multipliers})
        if isinstance(family, ModelFitting):
            reweighted = bind_decision(spec.decision, data, options)
            replicate_family = family.bind_replicate(reweighted.dataset, rows)
            replicate_context = SolveContext(replicate_family, context.backend)
        else:
            reweighted, replicate_context = bind_spec(spec, data, context.backend, options)
        rule = _find_rule(specs, reweighted, replicate_context)
        return _Replicate(reweighted, ContrastModel(reweighted, requirements), rule)

    estimates: list[Floats] = []
    errors: Floats | None = None
    for _ in range(_PAIR_COUNT):
        deviations = generator.choice([-_AMPLITUDE, _AMPLITUDE], len(rows))
        with suppress(DataError, HeuristicSearchError, SolverError, TimeLimit):
            first, second = solve_replicate(1 + deviations), solve_replicate(1 - deviations)
            if errors is None:
                evaluator = first.create_evaluator(first.rule)
                errors = first.model.estimate_errors(evaluator, first.rule.uses, 2.0).standard_error
            estimates.append(_compute_optimism(first, second) + _compute_optimism(second, first))
    if errors is None or len(estimates) < 2:
        return SelectionBias(_DEFAULT_BIAS)
    # The replicates' total noise has the variance 1 + d^2, of which only d^2 is observed. Their
    # errors have the same factor, so it appears once for the bias and once for its unit.
    factor = (1 + _AMPLITUDE**2) / _AMPLITUDE**2 / 4
    ratios = factor * np.array(estimates) / np.where(errors > 0, errors, np.inf)
    return SelectionBias(ratios.mean(axis=0), ratios.var(axis=0, ddof=1) / len(ratios))


def _find_rule(specs: Sequence[Spec], problem: Problem, context: SolveContext) -> Rule:
    for spec in specs:
        # A mixture fits the noise as a deterministic rule does, and needs no branching.
        compiler = Compiler(problem, context, spec.require, randomize=True)
        model = replace(compiler.set_objective(spec.objective, spec.sign), is_final=False)
        with suppress(HeuristicSearchError):
            if isinstance(policy := context.family.solve_model(model, context).policy, Rule):
                return policy
    raise HeuristicSearchError("the bootstrap replicate has no feasible rule.")


def _compute_optimism(own: _Replicate, other: _Replicate) -> Floats:
    """Return each contrast of `own.rule` under the other weights, less that under its own."""
    in_sample, out_of_sample = (
        each.model.compute_values(each.create_evaluator(own.rule)) for each in (own, other)
    )
    return out_of_sample - in_sample
