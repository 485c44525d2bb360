"""Reduces a regression with dual values to least-squares, logistic or cost-sensitive fits."""

import numpy as np

from fairopt._util.arrays import Floats
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.data.dataset import Feature
from fairopt.decisions.regression.problem import TARGET, RegressionProblem
from fairopt.errors import SpecError
from fairopt.families.learners.cost_sensitive_oracle import FittedModel
from fairopt.families.learners.family import LearnerFamily, LearnerSettings
from fairopt.families.thresholds.candidates import ThresholdCandidates
from fairopt.spec.standard_measures import LOSSES

_CANDIDATES_PER_MODEL = 100
_CLASSIFIED_LEVEL_COUNT = 12


class RegressorFamily(LearnerFamily):
    def __init__(
        self,
        problem: RegressionProblem,
        settings: LearnerSettings,
        reduction: str | None,
        min_cell: int,
    ) -> None:
        super().__init__(problem, settings)
        self._problem, self._reduction, self._min_cell = problem, reduction, min_cell
        low, span = problem.get_range()
        self._outputs = (problem.grid - low) / span

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        is_classifier = self.oracle.is_classifier
        if self._reduction == ("least squares" if is_classifier else "logistic"):
            raise SpecError(
                f"reduction={self._reduction!r} needs a "
                f"{'regressor' if is_classifier else 'classifier'}, which {self.oracle.name} is "
                "not. Change the learner, or leave out reduction=."
            )
        if not self.is_frozen:
            self._problem.validate_loss_groups(self._min_cell, model)
        return super().solve_model(model, context)

    def get_training_labels(self) -> Floats:
        return self.training.get_numeric_column(self._problem.target)

    def fit_initial_model(self) -> FittedModel | None:
        targets, weights = self.training.get_numeric_column(TARGET), self.get_training_weights()
        weights = (
            weights
            * self.training.match_complete([self._problem.target])[self.training.pattern_codes]
        )
        if self._reduction != "cost-sensitive":
            return self.oracle.fit_regression(targets, weights)
        losses = (self._outputs[:, None] - targets) ** 2
        return self._fit_level_classifier(-np.diff(losses, axis=0) * weights)

    def fit_priced_model(
        self, gains: Floats, model: CompiledModel, duals: Floats
    ) -> FittedModel | None:
        if self._reduction == "cost-sensitive":
            return self._fit_level_classifier(gains)
        loss_weights, has_only_losses, start = np.zeros(self.dataset.pattern_count), True, 0
        for form, variables in model.linear_forms.items():
            form_duals, start = duals[start : start + len(variables)], start + len(variables)
            if form.name in LOSSES:
                loss_weights -= form_duals[form.groups.pattern_groups] * form.factor
            else:
                has_only_losses &= not form_duals.any()
        weights = np.maximum(loss_weights, 0)[self.training.pattern_codes]
        weights *= self.get_training_weights()
        if has_only_losses:
            return self.oracle.fit_regression(self.training.get_numeric_column(TARGET), weights)
        values = np.cumulative_sum(gains, axis=0, include_initial=True)
        weights = weights if weights.any() else np.ptp(values, axis=0)
        return self.oracle.fit_regression(self._outputs[values.argmax(axis=0)], weights)

    def _fit_level_classifier(self, gains: Floats) -> FittedModel | None:
        """Classify whether the output reaches each of a few levels; each one copies the rows."""
        count = _CLASSIFIED_LEVEL_COUNT
        starts = np.unique(np.arange(count) * len(gains) // count)
        midpoints = (self._outputs[starts] + self._outputs[np.append(starts[1:], len(gains))]) / 2
        return self.oracle.fit_classification(np.add.reduceat(gains, starts), 4 * midpoints - 2)

    def build_candidates(
        self, scores: Floats, features: tuple[Feature, ...], for_mixtures: bool
    ) -> ThresholdCandidates:
        """Keep evenly spaced candidates, and those that round a prediction to the grid."""
        candidates = super().build_candidates(scores, features, for_mixtures=False)
        is_kept = np.zeros(len(candidates), dtype=bool)
        is_kept[np.linspace(0, len(candidates) - 1, _CANDIDATES_PER_MODEL).astype(np.intp)] = True
        midpoints = (self._outputs[1:] + self._outputs[:-1]) / 2
        is_kept[np.searchsorted(-candidates.scores, -midpoints, side="right") - 1] = True
        return candidates.select_candidates(is_kept)
