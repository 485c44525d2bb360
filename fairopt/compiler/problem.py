"""The `Problem` protocol, which gives measures their meaning on a dataset, and its abilities."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from scipy import sparse

from fairopt._util.arrays import Floats
from fairopt.compiler.action_space import ActionSpace
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.family import RuleFamily
from fairopt.compiler.linear_form import GroupedLinearForm, Scope
from fairopt.data.dataset import Conditions, Dataset, Grouping
from fairopt.data.splitting import HoldoutSplit
from fairopt.errors import SpecError
from fairopt.rules.lottery import Lottery
from fairopt.solvers.program import Program
from fairopt.spec.atoms import LinearStatistic
from fairopt.spec.constraints import DrawConstraint, RuleConstraint
from fairopt.spec.measures import Measure, Welfare
from fairopt.spec.spec import Spec


class Problem(Protocol):
    """A decision bound to a dataset. It holds no solver state.

    `split` is set if `dataset` is only the part of the input that is held out from fitting.
    """

    dataset: Dataset
    action_space: ActionSpace
    split: HoldoutSplit | None
    notes: Sequence[str]

    def compile_atom(self, atom: LinearStatistic, scope: Scope) -> GroupedLinearForm:
        """Return the coefficients of `atom`. Equal arguments give the same object."""

    def evaluate_atom(self, atom: LinearStatistic, scope: Scope, sums: ActionSums) -> Floats:
        """Return the value of `atom` in each group, NaN where it is undefined.

        This verifies solutions, so it must share no coefficients with `compile_atom`.
        """

    def create_family(self, spec: Spec) -> RuleFamily:
        """Return the family of policies to search for `spec`."""


@runtime_checkable
class SpecValidation(Protocol):
    def validate_spec(self, spec: Spec) -> Sequence[str]:
        """Raise an error if `spec` has no meaning on these data, and return notes on it."""


@runtime_checkable
class FilterValidation(Protocol):
    def validate_conditions(self, conditions: Conditions) -> None:
        """Replace the check that every value in a filter occurs in the data."""


@runtime_checkable
class WelfareWeighting(Protocol):
    def get_welfare_weights(self, objective: Welfare, groups: Grouping) -> Floats:
        """Return each group's entitlement in a leximin or Nash objective."""


@runtime_checkable
class ParetoEfficiency(Protocol):
    """A problem whose incumbent, after a timeout, is improved by maximizing `total_measure`.

    No entry of `utility_measure` decreases in that step.
    """

    utility_measure: Measure
    total_measure: Measure

    def complete_outcome(self, lottery: Lottery) -> Lottery:
        """Return a Pareto improvement on the one outcome of `lottery`, without a solver."""


@runtime_checkable
class StagedObjectives(Protocol):
    def list_objective_stages(self, objective: Measure) -> Sequence[Measure] | None:
        """Return the linear measures that optimizing `objective` maximizes in turn, if any."""


@runtime_checkable
class DrawConstraints(Protocol):
    """A problem that defines clauses on one outcome, such as the stability of a matching."""

    def compile_draw_constraint(self, clause: DrawConstraint, program: Program, name: str) -> None:
        """Restrict `program` to the outcomes that satisfy `clause`, in rows named `name`."""

    def list_violations(self, clause: DrawConstraint, sums: ActionSums) -> list[str]:
        """Return a label for each violation in one outcome, sharing no rows with compilation."""


@runtime_checkable
class RuleConstraints(Protocol):
    def list_violations(self, clause: RuleConstraint, sums: ActionSums) -> list[str]:
        """Return a label for each violation in any draw of a rule."""


@runtime_checkable
class ClusteredSampling(Protocol):
    """A problem whose independent samples are clusters of rows, such as queries."""

    def has_replicates(self, columns: Sequence[str]) -> bool:
        """Return whether a group of `columns` can span several clusters."""

    def compute_cluster_errors(self, form: GroupedLinearForm, sums: ActionSums) -> Floats:
        """Return the standard error of `form` in each group."""


@runtime_checkable
class EfficiencyObjective(Protocol):
    def get_efficiency_objective(self, spec: Spec) -> Measure | None:
        """Return a measure to maximize among the optima of `spec`, if some may be dominated."""


@runtime_checkable
class DrawEvaluation(Protocol):
    def evaluate_draws(
        self, atom: LinearStatistic, scope: Scope, lottery: Lottery
    ) -> tuple[sparse.csr_array, Floats]:
        """Return `evaluate_atom` for each draw of `lottery`, as a row per draw plus an offset."""


@runtime_checkable
class LossRanges(Protocol):
    def compute_extreme_losses(self, name: str) -> Floats:
        """Return each action's loss against the lowest possible label, and against the highest."""


def require_draw_constraints(problem: Problem, clause: DrawConstraint) -> DrawConstraints:
    if not isinstance(problem, DrawConstraints):
        raise SpecError(
            f"'{clause}' is a requirement of an Assignment, and this decision is not one."
        )
    return problem


def require_rule_constraints(problem: Problem, clause: RuleConstraint) -> RuleConstraints:
    if not isinstance(problem, RuleConstraints):
        raise SpecError(f"'{clause}' is a requirement of a Ranking, and this decision is not one.")
    return problem


def get_input_dataset(problem: Problem) -> Dataset:
    """Return all the input rows, including those that were used for fitting."""
    return problem.dataset if problem.split is None else problem.split.dataset
