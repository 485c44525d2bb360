"""Reduces a binary classification with dual values to cost-sensitive fits."""

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.decisions.classification.problem import ClassificationProblem
from fairopt.families.learners.cost_sensitive_oracle import FittedModel
from fairopt.families.learners.family import LearnerFamily, LearnerSettings


class ClassifierFamily(LearnerFamily):
    def __init__(self, problem: ClassificationProblem, settings: LearnerSettings) -> None:
        super().__init__(problem, settings)
        self._label_codes = problem.label_codes

    def get_training_labels(self) -> Ints:
        labels: Ints = self._label_codes.clip(0)[self.training.pattern_codes]
        return labels

    def fit_initial_model(self) -> FittedModel | None:
        signs = np.where(self._label_codes < 0, 0, 2 * self._label_codes - 1)[
            self.training.pattern_codes
        ]
        return self.oracle.fit_classification(signs * self.get_training_weights())

    def fit_priced_model(
        self, gains: Floats, model: CompiledModel, duals: Floats
    ) -> FittedModel | None:
        return self.oracle.fit_classification(gains)
