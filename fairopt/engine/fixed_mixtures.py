"""The family of mixtures of a few given rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.compiler.problem import Problem
from fairopt.rules.mixture import MixtureRule
from fairopt.rules.rule import Rule
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program

_WEIGHT_TOLERANCE = 1e-12


class FixedMixtureFamily:
    """Its optimum is no bound on other rules, so its results have none."""

    def __init__(self, problem: Problem, rules: Sequence[Rule]) -> None:
        dataset = problem.dataset
        self._rules = rules
        self._sums = [ActionSums(dataset, rule.compute_probabilities(dataset)) for rule in rules]

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        """The last variables of the program are the weights of the rules."""
        program, is_integer = model.program.copy(), not model.randomize
        weights = program.add_variables("weight", len(self._rules), 0, 1, integer=is_integer)
        program.add_rows("one rule", Affine.from_variables(weights).sum_entries(), 1, 1)
        values = np.column_stack(
            [
                np.concatenate([form.evaluate_sums(s.sum_by_action) for form in model.linear_forms])
                for s in self._sums
            ]
        )
        program.add_linking_rows(
            model.linking_variables, np.zeros(len(values)), sparse.csc_array(values), weights
        )
        return program

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        search = model.solve_linearized(
            partial(self._solve_linear_model, context), context.deadline
        )
        return replace(search, result=replace(search.result, bound=np.inf, proved_level_count=0))

    def _solve_linear_model(self, context: SolveContext, model: CompiledModel) -> SearchResult:
        program = self.build_compact_formulation(model)
        result = context.backend.solve_program(program)
        if result.values is None:
            return SearchResult(result)
        weights = program.round_integers(result.values)[-len(self._rules) :]
        used = np.flatnonzero(weights > _WEIGHT_TOLERANCE).tolist()
        return SearchResult(result, build_mixture([self._rules[i] for i in used], weights[used]))


def build_mixture(rules: Sequence[Rule], weights: Floats) -> Rule:
    uses = tuple(dict.fromkeys(name for rule in rules for name in rule.uses))
    mixture = MixtureRule(rules[0].actions, uses, tuple(rules), weights / weights.sum())
    return rules[0] if len(rules) == 1 else mixture
