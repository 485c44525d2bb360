"""The per-agent measures that only a division has: payments and maximin shares."""

from functools import cached_property
from typing import override

import numpy as np

from fairopt._util.arrays import Bools, Floats
from fairopt._util.messages import Parameter
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.decisions.division.instance import DivisionInstance
from fairopt.decisions.division.maximin_shares import MaximinShares, apply_fraction
from fairopt.errors import SpecError
from fairopt.families.allocations.agent_measures import AgentMeasures
from fairopt.solvers.affine import Affine
from fairopt.spec.atoms import PerEntityMeasure

_PAYMENT_MEASURES = ("utility", "weighted_utility", "payment", "envy", "shortfall")


class DivisionAgentMeasures(AgentMeasures):
    instance: DivisionInstance

    @cached_property
    def maximin_shares(self) -> MaximinShares:
        return MaximinShares(self.instance)

    @override
    def visit_measure(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor
    ) -> tuple[Affine, Bools]:
        instance, has_payments = self.instance, self.instance.parameters.has_payments
        defined = np.ones(len(instance.agents), dtype=bool)
        if has_payments and measure.name not in _PAYMENT_MEASURES:
            raise SpecError(
                f"{measure} is not defined with payments. Use envy_free() or proportional()."
            )
        if measure.name == "payment":
            if not has_payments:
                raise SpecError(
                    t"this division has no payments. Give it {Parameter('rent')} or subsidy=True."
                )
            money = np.eye(instance.shape[1])[-1] * np.ones((len(defined), 1))
            return -self._compute_bundle_values(visitor, money), defined
        if measure.name == "maximin shortfall":
            utility = self._compute_bundle_values(visitor, instance.values)
            return -utility + self._compute_required_shares(measure, visitor, utility), defined
        return super().visit_measure(measure, visitor)

    def _compute_required_shares(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor, utility: Affine
    ) -> Floats:
        """In an evaluation, an upper bound that `utility` meets replaces an unproved share."""
        shares, backend = self.maximin_shares, visitor.backend
        is_required: Bools | bool = True
        if isinstance(visitor, RuleEvaluator):
            is_required = shares.find_agents_below(utility.constant, measure.fraction, backend)
        elif shares.substituted_bound is not None:
            lower, upper = shares.estimate_bounds(backend)
            bound = lower if shares.substituted_bound == "lower" else upper
            return apply_fraction(bound, measure.fraction)
        return apply_fraction(shares.compute_bounds(backend, is_required)[1], measure.fraction)
