"""The family of all rules on a dataset, with variables for each distinct point."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats, Ints
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.data.dataset import Dataset
from fairopt.data.pairwise_distances import extract_points, require_point_limit
from fairopt.families.individual.rule import LipschitzRule, LookupRule
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program
from fairopt.spec.individual_fairness import Distance

_PROBABILITY_TOLERANCE = 1e-11


class IndividualFamily:
    """The first variables are each point's probabilities of every action but the last.

    Rows are one point if they agree in the features of `distances` and in `visible_columns`.
    """

    def __init__(
        self,
        dataset: Dataset,
        action_space: ActionSpace,
        distances: Sequence[Distance],
        visible_columns: Sequence[Floats] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self._dataset, self._action_space, self._notes = dataset, action_space, notes
        self.distances = distances
        keys = np.column_stack([*(extract_points(dataset, d) for d in distances), *visible_columns])
        self.points, self._first_rows, inverse = np.unique(
            keys, axis=0, return_index=True, return_inverse=True
        )
        self._row_points: Ints = inverse.ravel()
        require_point_limit(len(self.points))
        shape = (len(self.points), action_space.size - 1)
        self._variables = np.arange(shape[0] * shape[1]).reshape(shape)

    def create_program(self) -> Program:
        program, index = Program(), self._dataset.frame.index[self._first_rows]
        actions, upper = self._action_space.actions[:-1], np.ones(self._variables.shape)
        for action, column in self._action_space.eligibility.items():
            upper[:, action] = self._dataset.get_boolean_column(column)[self._first_rows]

        def get_labels() -> list[str]:
            return [f"{label} gets {action}" for label in index for action in actions]

        program.add_variables(
            "chance", upper.size, 0, upper.ravel(), integer=True, labels=get_labels
        )
        if len(actions) > 1:
            program.add_rows("one action", Affine.from_variables(self._variables), upper=1)
        return program

    def express_probability(self, action_mask: Floats, rows: Ints) -> Affine:
        variables, last = self._variables[self._row_points[rows]], float(action_mask[-1])
        return Affine.from_variables(variables, action_mask[:-1] - last) + last

    def express_linear_form(self, form: GroupedLinearForm) -> Affine:
        dataset = self._dataset
        values = np.zeros((dataset.row_count, self._action_space.size))
        for feature, coefficients in form.terms.items():
            weights = dataset.get_weighted_values(feature)
            by_pattern = form.expand_to_patterns(coefficients) * form.factor[:, None]
            values += by_pattern[dataset.pattern_codes] * np.c_[1.0 if weights is None else weights]
        rows = np.flatnonzero(values.any(axis=1))
        variables, values = self._variables[self._row_points[rows]], values[rows]
        by_row = Affine.from_variables(variables, values[:, :-1] - values[:, -1:]) + values[:, -1]
        return by_row.sum_by(form.groups.row_groups[rows], form.groups.size)

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        return model.program.relax_integrality() if model.randomize else model.program

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        context.add_notes(self._notes)
        return model.solve_linearized(partial(self._solve_linear_model, context), context.deadline)

    def _solve_linear_model(self, context: SolveContext, model: CompiledModel) -> SearchResult:
        program = self.build_compact_formulation(model)
        result = context.backend.solve_program(program)
        if result.values is None:
            return SearchResult(result)
        values = program.round_integers(result.values)[self._variables]
        distributions = np.column_stack([values, 1 - values.sum(axis=1)])
        distributions[distributions < _PROBABILITY_TOLERANCE] = 0
        distributions /= distributions.sum(axis=1, keepdims=True)
        return SearchResult(result, self.build_rule(distributions))

    def build_rule(self, distributions: Floats) -> Rule:
        """Return a rule for the rows of the dataset, given each point's action distribution."""
        features = tuple(dict.fromkeys(name for each in self.distances for name in each.features))
        columns = {name: self._dataset.get_numeric_column(name) for name in features}
        rows = pd.DataFrame(columns, self._dataset.frame.index)
        probabilities = ActionProbabilities(self._row_points, distributions)
        return LookupRule(self._action_space.actions, features, rows, probabilities)


class LipschitzFamily(IndividualFamily):
    """For two actions under one metric, where the solution extends to new rows."""

    def build_rule(self, distributions: Floats) -> Rule:
        actions = self._action_space.actions
        return LipschitzRule(actions, self.distances[0], self.points, distributions[:, 1])
