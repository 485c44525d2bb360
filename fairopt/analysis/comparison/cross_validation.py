"""Evaluates the optimal rules of a comparison on held-out rows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_list, format_number
from fairopt._util.messages import Note
from fairopt.analysis.comparison.default_definitions import BASELINE, HELD_OUT, INTERVAL_COLUMNS
from fairopt.analysis.comparison.gap_estimation import (
    GroupSample,
    compute_gap_interval,
    compute_quantile,
    estimate_gap,
)
from fairopt.analysis.comparison.parity_values import (
    FoldValues,
    ParityReader,
    is_ratio_parity,
    is_uniform_parity,
    pool_folds,
)
from fairopt.analysis.comparison.runner import ComparisonRunner, Failure, is_timed_out
from fairopt.api.evaluation import evaluate_leniently
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import UndefinedMeasureError
from fairopt.compiler.problem import Problem
from fairopt.data.dataframe_adapters import is_lazy
from fairopt.data.dataset import SAMPLE_COUNT, Dataset
from fairopt.data.splitting import iterate_cluster_folds, iterate_folds
from fairopt.engine.adaptive_binning import aggregate_for_rules
from fairopt.engine.binding import bind_policy
from fairopt.engine.generalization.sampling_error import (
    compute_group_errors,
    estimate_sampling_margin,
)
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import DataError, Infeasible, SolverError, TimeLimit
from fairopt.reporting.notes import describe_constant_rule
from fairopt.rules.rule import Rule
from fairopt.spec.atoms import LinearStatistic, RatioMeasure
from fairopt.spec.constraints import LimitConstraint, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.decision import BindOptions
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import collect_required_columns

type _Optima = Mapping[str, VerifiedResult | Failure]

_SMOOTH_CURVATURES = (Curvature.LINEAR, Curvature.RATIO)


@dataclass(frozen=True)
class ValidationScores:
    """`scores` has a row per rule: its objective, its gap under each definition, and intervals."""

    scores: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True)
class _FoldScores:
    """One rule's objective, its values under each parity, and its other definitions' values."""

    objective: float
    parities: Mapping[object, FoldValues]
    other_values: Mapping[str, float]


def evaluate_on_test(
    runner: ComparisonRunner,
    optima: _Optima,
    test: object,
    options: BindOptions,
    population_size: float,
) -> ValidationScores:
    """Measure each rule in `optima` on `test`, with totals scaled to `population_size`."""
    evaluators = _create_evaluators(runner, optima, test, options, population_size)
    problem, notes, rows = evaluators[BASELINE].problem, list[str](), {}
    reader, test_size = ParityReader(problem, runner.named), problem.dataset.sample_counts.sum()
    if problem.dataset.sampling_fraction != 1:
        text = f"Held-out totals are scaled from {test_size:,.0f} people to {population_size:,.0f}."
        notes.append(Note("held_out_totals_scaled", text))
    for name, evaluator in evaluators.items():
        gaps = {n: evaluate_leniently(evaluator, each).value for n, each in runner.named.items()}
        values = reader.read_values(evaluator)
        samples = [
            sample
            for key in reader.keys.get(name, ())
            if key in values
            for sample in reader.build_samples(evaluator, key, values[key])
        ]
        objective = _evaluate_objective(runner, evaluator)
        rows[name] = _build_row(runner, name, evaluator, objective, gaps, samples)
    return ValidationScores(_build_table(runner, rows), notes)


def run_cross_validation(
    runner: ComparisonRunner, optima: _Optima, dataset: Dataset, folds: int
) -> ValidationScores:
    """Solve the rows of `optima` again without each fold of `dataset`, and pool their scores."""
    names = collect_required_columns(runner.spec.decision, runner.measures).names
    has_totals = any(map(_has_total, runner.measures))
    test_options = BindOptions(
        count=SAMPLE_COUNT, weight=dataset.weight, allow_missing=dataset.allow_missing
    )
    options = replace(test_options, is_subsample=True)
    population_size = float(dataset.sample_counts.sum())
    uses = runner.spec.decision.get_cell_columns()
    solved = {name: row for name, row in optima.items() if isinstance(row, VerifiedResult)}
    timed_out = {name for name, row in solved.items() if is_timed_out(row)}
    fold_scores = {name: list[_FoldScores]() for name in solved}
    # A constant rule cannot overfit, so each fold evaluates it without solving again.
    constants = {
        name: row
        for name, row in solved.items()
        if name != BASELINE and describe_constant_rule(runner.spec, row.policy, row.evaluator)
    }
    notes, excluded_share = list[str](), 0.0
    splits = iterate_folds(dataset, names, folds, has_totals)
    if (cluster := runner.spec.decision.get_cluster_column()) is not None:
        splits = iterate_cluster_folds(dataset, names, folds, has_totals, cluster)
    for train, test in splits:
        if runner.deadline.expired:
            timed_out.update(solved)
        if BASELINE in timed_out:
            break
        known = _filter_known_cells(test, train, uses)
        excluded_share += 1 - known[SAMPLE_COUNT].sum() / test[SAMPLE_COUNT].sum()
        try:
            problem, context = runner.bind_problem(train, options)
            reused = _rebind_rules(constants, problem)
            pending = [name for name in solved if name not in {BASELINE, *timed_out, *reused}]
            fold_optima = (
                runner.solve_definitions(problem, context, train, options, pending) | reused
            )
            timed_out.update(name for name, row in fold_optima.items() if is_timed_out(row))
            evaluators = _create_evaluators(
                runner, fold_optima, known, test_options, population_size
            )
            for name, scores in _score_fold(runner, fold_optima, evaluators).items():
                fold_scores[name].append(scores)
        except TimeLimit:
            timed_out.add(BASELINE)
        except (DataError, Infeasible, SolverError) as error:
            notes.append(
                Note("fold_failed", t"A fold is left out of the held-out figures: {error}")
            )
    notes = list(dict.fromkeys(notes))[: None if fold_scores[BASELINE] else 1]
    if timed_out:
        # The standard errors are those of all the rows, so they do not hold for fewer folds.
        omitted = [name for name in solved if name in timed_out or BASELINE in timed_out]
        fold_scores = {name: each for name, each in fold_scores.items() if name not in omitted}
        subject = format_list(omitted) if fold_scores else "any definition"
        message = (
            t"Cross-validation timed out, so there are no held-out figures for {subject}. Raise "
            t"the time limit."
        )
        notes.append(Note("held_out_timeout", message))
    if excluded_share and any(fold_scores.values()):
        percent = format_number(100 * excluded_share / folds, 2)
        text = (
            f"The held-out figures leave out {percent}% of people, whose group was in no other "
            "fold."
        )
        notes.append(Note("held_out_rows_excluded", text))
    get_reader = _cache_readers(runner)
    rows = {}
    for name, fold_list in fold_scores.items():
        if fold_list:
            evaluator = solved[name].evaluator
            reader = get_reader(evaluator.problem)
            rows[name] = _pool_scores(runner, name, evaluator, fold_list, reader)
    return ValidationScores(_build_table(runner, rows), notes)


def _cache_readers(runner: ComparisonRunner) -> Callable[..., ParityReader]:
    """Return a function that creates one reader for each problem."""
    return cache(partial(ParityReader, definitions=runner.named))


def _rebind_rules(
    rows: Mapping[str, VerifiedResult], problem: Problem
) -> dict[str, VerifiedResult]:
    """Return those of `rows` that have the actions of `problem`, with evaluators on it."""
    return {
        name: replace(
            row,
            evaluator=RuleEvaluator(
                problem, row.policy.compute_probabilities(problem.dataset), strict=False
            ),
        )
        for name, row in rows.items()
        if row.evaluator.problem.action_space.actions == problem.action_space.actions
    }


def _create_evaluators(
    runner: ComparisonRunner, optima: _Optima, test: object, options: BindOptions, size: float
) -> dict[str, RuleEvaluator]:
    """Return an evaluator of each rule on `test`, whose totals are scaled to `size` people."""
    spec, measures = runner.spec, runner.measures
    rules = {
        name: row.policy
        for name, row in optima.items()
        if isinstance(row, VerifiedResult) and isinstance(row.policy, Rule)
    }
    uses = [name for rule in rules.values() for name in rule.uses]
    if is_lazy(test):
        source = test, options.count, options.weight
        test = aggregate_for_rules(rules.values(), spec.decision, measures, source)
        options = replace(options, count=SAMPLE_COUNT)
    options, actions = replace(options, measures=measures), rules[BASELINE].actions
    problem = bind_policy(spec, test, options, actions, uses)
    if any(map(_has_total, measures)):
        share = float(problem.dataset.sample_counts.sum()) / size
        problem = bind_policy(spec, test, replace(options, share=share), actions, uses)
    return {
        name: RuleEvaluator(problem, rule.compute_probabilities(problem.dataset), strict=False)
        for name, rule in rules.items()
    }


def _score_fold(
    runner: ComparisonRunner, optima: _Optima, evaluators: Mapping[str, RuleEvaluator]
) -> dict[str, _FoldScores]:
    get_reader, scores = _cache_readers(runner), {}
    others = {name: each for name, each in runner.named.items() if not is_uniform_parity(each)}
    for name, evaluator in evaluators.items():
        optimum = optima[name]
        assert isinstance(optimum, VerifiedResult)
        training, test = (
            get_reader(each.problem).read_values(each) for each in (optimum.evaluator, evaluator)
        )
        scores[name] = _FoldScores(
            _evaluate_objective(runner, evaluator),
            {key: FoldValues(training[key], test[key]) for key in training.keys() & test.keys()},
            {n: evaluate_leniently(evaluator, each).value for n, each in others.items()},
        )
    return scores


def _pool_scores(
    runner: ComparisonRunner,
    name: str,
    evaluator: RuleEvaluator,
    folds: Sequence[_FoldScores],
    reader: ParityReader,
) -> list[float]:
    """Return the row `name`. `evaluator` is for its rule on all rows, and gives standard errors."""
    samples: dict[object, list[GroupSample]] = {}
    for key, values in reader.read_values(evaluator).items():
        parts = [fold.parities[key] for fold in folds if key in fold.parities]
        if parts:
            samples[key] = reader.build_samples(evaluator, key, *pool_folds(values.groups, parts))
    gaps = {n: _compute_mean([f.other_values[n] for f in folds]) for n in folds[0].other_values}
    own_samples = list[GroupSample]()
    for definition, keys in reader.keys.items():
        compared = [sample for key in keys for sample in samples.get(key, ())]
        is_ratio = is_ratio_parity(runner.named[definition])
        gaps[definition] = estimate_gap(compared, is_ratio) if compared else np.nan
        own_samples = compared if definition == name else own_samples
    objective = _compute_mean([fold.objective for fold in folds])
    return _build_row(runner, name, evaluator, objective, gaps, own_samples)


def _build_row(
    runner: ComparisonRunner,
    name: str,
    evaluator: RuleEvaluator,
    objective: float,
    gaps: dict[str, float],
    samples: Sequence[GroupSample],
) -> list[float]:
    """Add intervals for `objective` and for the definition `name`, which compares `samples`."""
    margin, low, high = np.nan, np.nan, np.nan
    if runner.spec.objective.curvature in _SMOOTH_CURVATURES and np.isfinite(objective):
        errors = compute_group_errors(runner.spec.objective, evaluator)
        margin = compute_quantile() * errors[0]
    if samples:
        low, high = compute_gap_interval(samples, is_ratio_parity(runner.named[name]))
        gaps[name] = float(np.clip(gaps[name], low, high))
    elif np.isfinite(gaps.get(name, np.nan)) and _is_smooth_limit(runner.named[name]):
        gap_margin = estimate_sampling_margin(runner.named[name], evaluator)
        low, high = gaps[name] - gap_margin, gaps[name] + gap_margin
    values = [objective, *(gaps.get(definition, np.nan) for definition in runner.named)]
    return [*values, objective - margin, objective + margin, low, high]


def _build_table(runner: ComparisonRunner, rows: Mapping[str, list[float]]) -> pd.DataFrame:
    columns = [HELD_OUT, *(f"{HELD_OUT} {name}" for name in runner.named), *INTERVAL_COLUMNS]
    return pd.DataFrame(list(rows.values()), list(rows), columns, dtype=float)


def _evaluate_objective(runner: ComparisonRunner, evaluator: RuleEvaluator) -> float:
    with suppress(UndefinedMeasureError):
        return float(evaluator.visit_defined(runner.spec.objective)[0].value.constant[0])
    return np.nan


def _compute_mean(values: Sequence[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan


def _is_smooth_limit(requirement: Requirement) -> bool:
    return all(
        isinstance(clause, LimitConstraint) and clause.measure.curvature in _SMOOTH_CURVATURES
        for clause in requirement.clauses
    )


def _filter_known_cells(
    test: pd.DataFrame, train: pd.DataFrame, uses: tuple[str, ...]
) -> pd.DataFrame:
    return test.merge(train[list(uses)].drop_duplicates()) if uses else test


def _has_total(measure: Measure) -> bool:
    if isinstance(measure, LinearStatistic):
        return measure.per is None
    return not isinstance(measure, RatioMeasure) and any(map(_has_total, measure.children))
