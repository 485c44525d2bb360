"""A small decision with its own problem, family and rule, defined outside the package.

Each site has one probability with which its shipments are inspected, and an inspection recovers
the shipment's `value`. docs/contributing.md walks through this file.
"""

from dataclasses import dataclass

import numpy as np

import fairopt as fo
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.base_problem import BaseProblem, create_dataset, require_rows
from fairopt.compiler.compiled_model import SearchResult
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.solvers.affine import Affine
from fairopt.solvers.program import Program
from fairopt.spec.atoms import ActionSelector
from fairopt.spec.decision import Decision
from fairopt.spec.required_columns import RequiredColumns

ACTIONS = ("pass", "inspect")


@dataclass(frozen=True)
class Inspection(Decision):
    site: str
    value: str

    def get_required_columns(self):
        return RequiredColumns(numbers=(self.value,), categories=(self.site,))

    def bind_data(self, data, options):
        return InspectionProblem(create_dataset(require_rows(data), options, [self.site]), self)


class InspectionProblem(BaseProblem):
    """Adds `total_value` to the rates, counts and totals that `BaseProblem` defines."""

    def __init__(self, dataset, decision):
        super().__init__(dataset, ActionSpace(ACTIONS, positive=("inspect",)))
        self.decision = decision

    def compile_term(self, term, atom, scope):
        if term.action is ActionSelector.VALUED:
            return {(self.decision.value,): np.array([[0.0, 1.0]])}
        return super().compile_term(term, atom, scope)

    def evaluate_term(self, term, atom, scope, sums):
        if term.action is ActionSelector.VALUED:
            return sums.sum_by_action((self.decision.value,))[:, ACTIONS.index("inspect")]
        return super().evaluate_term(term, atom, scope, sums)

    def create_family(self, spec):
        return SiteRateFamily(self.dataset, self.decision.site)


class SiteRateFamily:
    """The first variables of a program are the sites' probabilities of inspection."""

    def __init__(self, dataset, site):
        self.dataset, self.sites = dataset, dataset.get_grouping([site])

    def create_program(self):
        program = Program()
        program.add_variables("rate", self.sites.size, 0, 1, integer=True)
        return program

    def express_linear_form(self, form):
        total = Affine.from_constants(np.zeros(self.dataset.pattern_count))
        for feature, ((if_passed, if_inspected),) in form.terms.items():
            sums = self.dataset.get_totals(feature) * form.factor
            slopes = (if_inspected - if_passed) * sums
            total += Affine.from_variables(self.sites.pattern_groups, slopes) + if_passed * sums
        return total.sum_by(form.groups.pattern_groups, form.groups.size)

    def build_compact_formulation(self, model):
        return model.program.relax_integrality() if model.randomize else model.program

    def solve_model(self, model, context):
        def solve_linear_model(linear_model):
            program = self.build_compact_formulation(linear_model)
            result = context.backend.solve_program(program)
            if result.values is None:
                return SearchResult(result)
            rates = program.round_integers(result.values)[: self.sites.size].clip(0, 1)
            keys = [key for (key,) in self.sites.keys]
            rule = SiteRateRule(self.sites.columns, dict(zip(keys, rates, strict=True)))
            return SearchResult(result, rule)

        return model.solve_linearized(solve_linear_model, context.deadline)


@dataclass(frozen=True, eq=False, repr=False)
class SiteRateRule(fo.Rule):
    uses: tuple[str, ...]
    rates: dict
    actions: tuple[str, ...] = ACTIONS

    def compute_probabilities(self, dataset):
        sites = dataset.get_grouping(self.uses)
        rates = np.array([self.rates[key] for (key,) in sites.keys])
        return ActionProbabilities(sites.row_groups, np.column_stack([1 - rates, rates]))

    def describe_lines(self):
        return [f"{site}: inspect with probability {rate:.3g}" for site, rate in self.rates.items()]

    def encode_record(self):
        raise fo.SpecError("a SiteRateRule has no record tag, so it cannot be saved.")
