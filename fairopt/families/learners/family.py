"""The family of mixtures of thresholds on models that are refitted with costs from the duals."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt._util.messages import Note, Parameter
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.problem import Problem
from fairopt.data.dataset import Dataset, Feature
from fairopt.data.splitting import HoldoutSplit, split_holdout
from fairopt.errors import DataError, HeuristicSearchError, SpecError
from fairopt.families.learners.cost_sensitive_oracle import CostSensitiveOracle, FittedModel
from fairopt.families.learners.rule import LearnedRule, compute_scores
from fairopt.families.learners.search import (
    LearnerPricingProblem,
    ModelThresholds,
    solve_learner_mixture,
)
from fairopt.families.learners.smoothing import SmoothedCandidates, smooth_candidates
from fairopt.families.thresholds.candidates import ThresholdCandidates, build_threshold_candidates
from fairopt.families.thresholds.coefficients import build_threshold_coefficients
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import Program, SolveResult, Status

_FITTING_TIMEOUT_NOTE = Note(
    "time_limit",
    t"Fitting was stopped because another fit would exceed the time limit. Raise "
    t"{Parameter('time_limit')} to fit more models.",
)


@dataclass(frozen=True)
class LearnerSettings:
    """`estimator` learns `label` from `features`, on all rows but a share `holdout`."""

    estimator: Any
    features: tuple[str, ...]
    label: str
    holdout: float

    def split_dataset(self, dataset: Dataset) -> HoldoutSplit:
        return split_holdout(dataset, [*self.features, self.label], self.holdout)


class LearnerFamily(ABC):
    """Models are fitted on `training`, and the program is about the problem's held-out rows."""

    def __init__(self, problem: Problem, settings: LearnerSettings) -> None:
        self.dataset, self._actions = problem.dataset, problem.action_space.actions
        self.training = problem.dataset if problem.split is None else problem.split.training
        self._settings = settings
        self._models: list[FittedModel] = []
        self._scores: list[Floats] = []
        self._pools: dict[object, tuple[list[ThresholdCandidates], list[ModelThresholds]]] = {}
        self._fit_seconds = 0.0  # the duration of the last fit
        self._previous_scaling: dict[GroupedLinearForm, Floats] = {}
        self.is_frozen, self._bandwidth = False, 0.0

    @abstractmethod
    def get_training_labels(self) -> Any: ...

    @abstractmethod
    def fit_initial_model(self) -> FittedModel | None:
        """Return the model that the user would fit without requirements."""

    @abstractmethod
    def fit_priced_model(
        self, gains: Floats, model: CompiledModel, duals: Floats
    ) -> FittedModel | None:
        """`gains[level, row]` is the Lagrangian value of moving a row up from that action."""

    def build_candidates(
        self, scores: Floats, features: tuple[Feature, ...], for_mixtures: bool
    ) -> ThresholdCandidates:
        cells = self.dataset.get_grouping(())
        return build_threshold_candidates(cells, scores, features, for_mixtures)

    def freeze_models(self, bandwidth: float = 0.0) -> Self:
        frozen = copy(self)
        frozen.is_frozen, frozen._bandwidth = True, bandwidth
        frozen._models, frozen._scores = list(self._models), list(self._scores)
        frozen._pools = {
            key: (list(candidate_sets), list(columns))
            for key, (candidate_sets, columns) in self._pools.items()
            if bandwidth == self._bandwidth
        }
        return frozen

    def bind_replicate(self, dataset: Dataset, rows: Ints) -> Self:
        replicate = self.freeze_models(self._bandwidth)
        replicate.dataset, replicate._pools = dataset, {}
        replicate._scores = [scores[rows] for scores in self._scores]
        return replicate

    def get_training_weights(self, feature: Feature = ()) -> Floats:
        weights = self.training.get_weighted_values(feature)
        return np.ones(self.training.row_count) if weights is None else weights

    @cached_property
    def oracle(self) -> CostSensitiveOracle:
        estimator, features = self._settings.estimator, self._settings.features
        labels = self.get_training_labels()
        return CostSensitiveOracle(estimator, features, self.training.frame, labels)

    def _describe_holdout(self) -> Note:
        if not self._settings.holdout:
            return Note(
                "no_holdout",
                "With holdout=0, models were fitted on the very rows that these figures describe. "
                "A flexible model can be far less fair on new rows: use solution.check.",
            )
        return Note(
            "holdout",
            f"Models were fitted on {self.training.row_count:,} people. The requirements hold, and "
            f"these figures are measured, on the other {self.dataset.row_count:,}: see "
            "solution.holdout.",
        )

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        if context.backend.solver is not None:
            raise SpecError(
                t"a learner's rules are searched with HiGHS only. Leave out {Parameter('solver')}."
            )
        if not self.is_frozen:
            context.add_notes([self._describe_holdout()])
        return model.solve_linearized(partial(self._solve_linear_model, context), context.deadline)

    def _solve_linear_model(self, context: SolveContext, model: CompiledModel) -> SearchResult:
        deadline, oracle, randomize = context.deadline, self.oracle, model.randomize
        if deadline.expired:
            return SearchResult(SolveResult(Status.LIMIT_REACHED))
        level_count, bandwidth = len(self._actions) - 1, self._bandwidth
        features, offset, coefficients = build_threshold_coefficients(
            model, self.dataset, len(self._actions)
        )
        candidate_sets, columns = self._pools.setdefault((features, randomize), ([], []))
        subproblem = LearnerPricingProblem(
            candidate_sets, level_count, model.linking_variables, offset, coefficients
        )

        def add_model(fit_model: Callable[[], FittedModel | None] | None) -> None:
            if fit_model is not None:
                self._add_fitted_model(fit_model, deadline)
            for scores in self._scores[len(candidate_sets) :]:
                built = self.build_candidates(scores, features, randomize and not bandwidth)
                candidate_sets.append(smooth_candidates(built, bandwidth) if bandwidth else built)
            deadline.stage = "mixing the fitted models"

        def refit_model(duals: Floats) -> None:
            if deadline.remaining < self._fit_seconds:  # a running fit cannot be cancelled
                context.add_notes([_FITTING_TIMEOUT_NOTE])
                return
            # The split is stratified by pattern, so the holdout's duals apply to the training rows.
            by_pattern = (coefficients @ duals).reshape(level_count, len(features), -1)
            gains = np.zeros((level_count, self.training.row_count))
            for index, feature in enumerate(features):
                weights = self.get_training_weights(feature)
                gains += by_pattern[:, index, self.training.pattern_codes] * weights
            add_model(partial(self.fit_priced_model, gains, model, duals))

        add_model(None if self._models else self.fit_initial_model)
        if not candidate_sets:
            raise DataError(f"{self._settings.label!r} never varies in the rows left for fitting.")
        # A solve that is repeated in finer units needs no new models.
        previous, self._previous_scaling = self._previous_scaling, dict(context.scaling)
        is_repeat = any(previous.get(form) is not unit for form, unit in context.scaling.items())
        best = solve_learner_mixture(
            model.program,
            subproblem,
            columns,
            None if self.is_frozen or is_repeat or deadline.expired else refit_model,
            # The thresholds of a first fit that overran the deadline are still optimized.
            deadline.create_grace_period() if deadline.expired else deadline,
            randomize,
        )
        if best.weights is not None:
            columns.extend(best.columns)
            rule = self._build_rule(candidate_sets, best.columns, best.weights)
            return SearchResult(best.result, rule)
        if best.result.status is Status.LIMIT_REACHED:
            return SearchResult(best.result)
        hint = "" if randomize else t"; or leave out {Parameter('randomize', False)}"
        raise HeuristicSearchError(
            t"no rule that meets the requirements was found in {len(candidate_sets)} fits of "
            t"{oracle.name}, though one may exist. Loosen them, add features, or use a more "
            t"flexible learner{hint}."
        )

    def _add_fitted_model(
        self, fit_model: Callable[[], FittedModel | None], deadline: Deadline
    ) -> None:
        oracle, start_seconds = self.oracle, deadline.elapsed
        deadline.stage = f"fitting {oracle.name} number {len(self._models) + 1}"
        deadline.report_progress()
        if (fitted := fit_model()) is not None:
            self._scores += compute_scores(oracle.preprocessor, (fitted,), self.dataset.frame)
            self._models.append(fitted)
            self._fit_seconds = deadline.elapsed - start_seconds

    def _build_rule(
        self,
        candidate_sets: list[ThresholdCandidates],
        columns: Sequence[ModelThresholds],
        weights: Floats,
    ) -> LearnedRule:
        components: defaultdict[tuple[int, tuple[float, ...]], float] = defaultdict(float)
        for (index, chosen), weight in zip(columns, weights.tolist(), strict=True):
            candidates, rows = candidate_sets[index], np.array([chosen])
            if isinstance(candidates, SmoothedCandidates):
                rows = candidates.components[list(chosen)].T
                candidates = candidates.base
            for row in rows:
                components[index, tuple(candidates.get_thresholds(row))] += weight / len(rows)
        used = sorted({index for index, _ in components})
        return LearnedRule(
            self._actions,
            self.oracle.preprocessor,
            tuple(self._models[index] for index in used),
            tuple(used.index(index) for index, _ in components),
            np.array([thresholds for _, thresholds in components]),
            np.array(list(components.values())),
            len(self._models),
        )

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        raise SpecError(
            "a learner's rules cannot be listed in one program. Fit it yourself, and export a spec "
            "that reads its predictions from a column."
        )
