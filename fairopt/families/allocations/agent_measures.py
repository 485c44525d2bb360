"""The per-agent measures of an allocation, as affine expressions or evaluated constants."""

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints
from fairopt._util.size_limits import MAX_PAIR_TERMS
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.errors import DataError
from fairopt.families.allocations import envy
from fairopt.families.allocations.bundles import BundleTable
from fairopt.solvers.affine import Affine
from fairopt.spec.atoms import PerEntityMeasure


class AgentMeasures:
    def __init__(self, instance: BundleTable) -> None:
        self.instance = instance
        self._all_agents = np.arange(len(instance.agents))
        self._total_values: Floats = np.vecdot(instance.values, instance.supply)

    def get_scale(self, measure: PerEntityMeasure) -> Floats:
        instance = self.instance
        if measure.name == "satisfaction":
            return np.ones(len(instance.agents))
        total: Floats = (np.abs(instance.values) * instance.unit).sum(axis=1)
        return total / instance.entitlement if measure.name == "weighted_utility" else total

    def visit_measure(
        self, measure: PerEntityMeasure, visitor: ExpressionVisitor
    ) -> tuple[Affine, Bools]:
        """Return `measure` for each agent, and a mask of where it is defined."""
        instance, name, agent_count = self.instance, measure.name, len(self.instance.agents)
        defined = np.ones(agent_count, dtype=bool)
        utility = self._compute_bundle_values(visitor, instance.values)
        share = self._total_values * instance.entitlement / agent_count
        match name:
            case "utility":
                return utility, defined
            case "weighted_utility":
                return utility * (1 / instance.entitlement), defined
            case "shortfall":
                return -utility + share, defined
            case "satisfaction":
                defined = np.abs(self._total_values) > 1e-12 * np.abs(instance.values).sum(axis=1)
                denominator = np.where(defined, self._total_values * instance.entitlement, np.inf)
                return utility * (1 / denominator), defined
        # Evaluating envy under equal capacities is a matrix product, with a term per pair only.
        is_product = (
            name == "envy"
            and isinstance(visitor, RuleEvaluator)
            and (instance.capacity[:, 1] == instance.capacity[0, 1]).all()
        )
        if agent_count * (agent_count if is_product else instance.values.size) > MAX_PAIR_TERMS:
            raise DataError(
                f"{measure} compares every pair of {agent_count:,} agents over "
                f"{instance.values.shape[1]:,} items, which is past the limit of "
                f"{MAX_PAIR_TERMS:,} terms. Use proportional() instead."
            )
        if name == "deviation":
            return self._compute_deviation(visitor, self.get_scale(measure)), defined
        up_to = name.removeprefix("envy").removeprefix(" up to ") or None
        if isinstance(visitor, Compiler):
            return envy.compile_envy(instance, up_to, visitor, self.get_scale(measure)), defined
        assert isinstance(visitor, RuleEvaluator)
        values = envy.evaluate_envy(
            instance, up_to, instance.tabulate_shares(visitor.get_action_totals())
        )
        return Affine.from_constants(values), defined

    def _compute_bundle_values(
        self, visitor: ExpressionVisitor, values: Floats, pairs: tuple[Ints, Ints] | None = None
    ) -> Affine:
        """Return the value of each bundle under the matching row of `values`.

        `pairs` are the agents whose slots those rows follow, and the holders of the bundles. By
        default, each agent holds its own.
        """
        cells = self.instance.find_cells(*(pairs or (self._all_agents, self._all_agents)))
        if isinstance(visitor, RuleEvaluator):
            shares = self.instance.tabulate_shares(visitor.get_action_totals())
            return Affine.from_constants((shares.ravel()[cells] * values).sum(axis=1))
        return self.instance.express_cells(cells, values)

    def _compute_deviation(self, visitor: ExpressionVisitor, scale: Floats) -> Affine:
        instance, agent_count = self.instance, len(self.instance.agents)
        agent, holder = np.divmod(np.tile(np.arange(agent_count**2), 2), agent_count)
        share = self._total_values[agent] * instance.entitlement[holder] / agent_count
        deviation = (
            self._compute_bundle_values(visitor, instance.values[agent], (agent, holder)) - share
        ) * np.repeat([1.0, -1.0], agent_count**2)
        return visitor.compute_maximum("deviation", deviation, agent, scale)
